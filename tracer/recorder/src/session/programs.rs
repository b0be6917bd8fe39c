//! Learning which programs use no BLAS, so that the kernel program can leave them unwatched.

use std::collections::HashMap;

use gpu_offload_ebpf::MAX_PLAIN;
use gpu_offload_probe::kernel::maps::Table;

/// The runs without BLAS after which a program is plain, if it cannot load code and if it can.
const RUNS: [u32; 2] = [2, 32];
/// Less code than any real BLAS library has, so a run that has one outgrows the least by more.
const SLACK_PAGES: u64 = 48;

#[derive(Default)]
struct Record {
    uses_blas: bool,
    runs: u32,
    /// The least and the most code that a run has had.
    code_pages: Option<(u64, u64)>,
}

pub struct Programs {
    records: HashMap<u64, Record>,
    /// Without a limit on overhead there is none, and every program is watched.
    plain: Option<Table<u64, u64>>,
    /// Only CPU samples show that an unwatched process has loaded more code.
    has_samples: bool,
}

impl Programs {
    pub fn new(plain: Option<Table<u64, u64>>, has_samples: bool) -> Self {
        Self {
            records: HashMap::new(),
            plain,
            has_samples,
        }
    }

    /// Takes note of a run all of whose code was seen, and was not BLAS.
    pub fn saw_none(&mut self, program: u64, code_pages: u64, loads_code: bool) {
        if loads_code && !self.has_samples {
            return;
        }
        let record = self.record(program);
        record.runs = record.runs.saturating_add(1);
        let (least, most) = record.code_pages.get_or_insert((code_pages, code_pages));
        (*least, *most) = (code_pages.min(*least), code_pages.max(*most));
        // An interpreter's largest run can well have more code than another that has BLAS.
        let usual_pages = if loads_code {
            (*least + SLACK_PAGES).min(*most)
        } else {
            *most
        };
        let is_plain = !record.uses_blas && record.runs >= RUNS[usize::from(loads_code)];
        if let Some(plain) = self.plain.as_mut().filter(|_| is_plain) {
            plain.insert(program, usual_pages);
        }
    }

    pub fn saw_blas(&mut self, program: u64) {
        if !std::mem::replace(&mut self.record(program).uses_blas, true)
            && let Some(plain) = &mut self.plain
        {
            plain.remove(program);
        }
    }

    fn record(&mut self, program: u64) -> &mut Record {
        if self.records.len() == MAX_PLAIN as usize && !self.records.contains_key(&program) {
            for (program, _) in self.records.drain() {
                self.plain
                    .iter_mut()
                    .for_each(|plain| plain.remove(program));
            }
        }
        self.records.entry(program).or_default()
    }
}
