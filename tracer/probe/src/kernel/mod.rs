//! Loading the kernel program.

pub mod breakpoints;
mod btf;
pub mod cost;
pub mod layout;
pub mod links;
pub mod maps;
pub mod scope;
pub mod syscalls;

use std::error::Error;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use aya::maps::{Array, Map, MapData, RingBuf};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{
    PerfEvent, Program, ProgramType, RawTracePoint, RawTracePointRunOptions, TestRun, UProbe,
};
use aya::sys::{BpfHelper, is_helper_supported};
use aya::{Ebpf, EbpfLoader};
use gpu_offload_common::Problem;
use gpu_offload_ebpf::{
    Control, Followed, Globals, Key, MAX_LAYOUTS, MAX_SLOTS, Offsets, Site, Tally, Thread,
};
use gpu_offload_procfs::{capability, process};

use self::breakpoints::{Breakpoints, LEAST_QUOTA};
use self::btf::Btf;
use self::layout::Convention;
use self::links::{Linker, Method};
use self::maps::{Bits, Table, Word, share};
use crate::tuning::Tuning;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/program"));

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

type Failure = Box<dyn Error>;

/// How the program is loaded.
pub struct Settings {
    pub tuning: Tuning,
    /// The size of the ring buffer of calls.
    pub buffer_size: u32,
    /// Whether the multi link is not even tried.
    pub perf_links: bool,
    pub verbose: bool,
}

/// The loaded program, with what the session itself uses.
pub struct Kernel {
    ebpf: Ebpf,
    pub linker: Arc<Linker>,
    pub globals: &'static Globals<Word>,
    pub controls: &'static [Control<Word>],
    pub followed: Table<u32, Followed>,
    pub threads: Table<u32, Thread>,
    pub tallies: Table<Key, Tally>,
    /// Whether a thread can wait in the kernel program to be paused.
    pub can_wait: bool,
}

impl Kernel {
    /// Loads the program and tries a probe. No other process is touched yet.
    pub fn load(options: &Settings) -> Result<Self, Problem> {
        check_machine()?;
        check_privileges()?;
        let offsets = read_offsets()?;
        Self::try_load(options, offsets)
            .map_err(|error| problem("cannot load the kernel program", &*error))
    }

    fn try_load(options: &Settings, offsets: [u64; OFFSETS.len()]) -> Result<Self, Failure> {
        let can_wait =
            is_helper_supported(ProgramType::KProbe, BpfHelper::BPF_FUNC_loop).unwrap_or(false);
        let log_level = if options.verbose { u8::MAX } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(aya::VerifierLogLevel::STATS)
            .override_global("CAN_WAIT", &u8::from(can_wait), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", options.buffer_size)
            .map_max_entries("TALLIES", options.tuning.sums)
            .load(OBJECT)?;
        // SAFETY: these are the types and sizes with which the kernel program declares the maps.
        let (globals, controls): (&Globals<Word>, &[Control<Word>]) = unsafe {
            (
                &share(map(&ebpf, "GLOBALS")?, 1)?[0],
                share(map(&ebpf, "CONTROLS")?, MAX_SLOTS as usize)?,
            )
        };
        for ((_, word), offset) in OFFSETS.iter().zip(offsets) {
            word(&globals.offsets).set(offset);
        }
        globals.wake_bytes.set(u64::from(options.buffer_size / 4));
        globals.summed_below_ns.set(options.tuning.summed_below_ns);
        globals.epoch_shift.set(options.tuning.epoch_shift.into());
        let mut layouts = Array::try_from(ebpf.map_mut("LAYOUTS").ok_or("no layouts")?)?;
        for convention in (0..MAX_LAYOUTS).filter_map(Convention::from_number) {
            layouts.set(convention.number().into(), Bits(convention.layout()), 0)?;
        }
        let introduce: &mut RawTracePoint = program(&mut ebpf, "introduce")?.try_into()?;
        introduce.load()?;
        introduce.test_run(RawTracePointRunOptions::new())?;

        let multi =
            (!options.perf_links).then(|| syscalls::load_for_multi_link(OBJECT, &ebpf, "probe"));
        let mut tallies = Table::new(take(&mut ebpf, "TALLIES")?)?;
        let mut try_linker = |method, program| {
            let linker = Linker::new(method, program);
            let costs = cost::measure(
                &linker,
                &controls[usize::from(cost::OWN_SLOT)],
                &mut tallies,
            )?;
            io::Result::Ok((linker, costs))
        };
        let (linker, costs) = match multi.map(|program| try_linker(Method::Multi, program?)) {
            Some(Ok(working)) => working,
            failed => {
                if let Some(Err(error)) = failed {
                    log::info!("no multi link, so perf links are used: {error}");
                }
                let probe: &mut UProbe = program(&mut ebpf, "probe")?.try_into()?;
                probe.load()?;
                let source = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?
                    .trim()
                    .parse()?;
                try_linker(
                    Method::Perf(source),
                    probe.fd()?.as_fd().try_clone_to_owned()?,
                )?
            }
        };
        log::info!("a probed call costs {} + {} ns", costs[0], costs[1]);
        globals
            .cost_ns
            .iter()
            .zip(costs)
            .for_each(|(word, cost)| word.set(cost));
        for name in TRACEPOINTS.map(|(name, _)| name) {
            <&mut RawTracePoint>::try_from(program(&mut ebpf, name)?)?.load()?;
        }
        <&mut PerfEvent>::try_from(program(&mut ebpf, "sample")?)?.load()?;
        Ok(Self {
            linker,
            globals,
            controls,
            followed: Table::new(take(&mut ebpf, "FOLLOWED")?)?,
            threads: Table::new(take(&mut ebpf, "THREADS")?)?,
            tallies,
            can_wait,
            ebpf,
        })
    }

    /// Begins to watch for forks, new programs and exits of followed processes.
    pub fn watch_processes(&mut self) -> Result<(), Problem> {
        let mut attach = |(name, tracepoint)| -> Result<(), Failure> {
            <&mut RawTracePoint>::try_from(program(&mut self.ebpf, name)?)?.attach(tracepoint)?;
            Ok(())
        };
        TRACEPOINTS
            .into_iter()
            .try_for_each(&mut attach)
            .map_err(|error| problem("cannot attach to tracepoints", &*error))
    }

    /// Begins to sample where followed processes spend their CPU time.
    pub fn sample_cpus(&mut self, period_ns: u64) -> Result<(), Problem> {
        let mut attach = || -> Result<(), Failure> {
            let sampler: &mut PerfEvent = program(&mut self.ebpf, "sample")?.try_into()?;
            for cpu in aya::util::online_cpus().map_err(|(_, error)| error)? {
                let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
                sampler.attach(
                    clock,
                    PerfEventScope::AllProcessesOneCpu { cpu },
                    SamplePolicy::Period(period_ns),
                    false,
                )?;
            }
            Ok(())
        };
        attach().map_err(|error| problem("cannot sample the CPUs", &*error))
    }

    /// Sets breakpoints at addresses in one thread. Their quota is the number of calls, at two hits each,
    /// that cost the thread `allowance_ns`.
    ///
    /// Their program is loaded, and their cost measured, when they are first needed.
    pub fn set_breakpoints(
        &mut self,
        tid: u32,
        sites: &[(u64, Site)],
        allowance_ns: u64,
    ) -> Result<Breakpoints, Failure> {
        let handler: &mut PerfEvent = program(&mut self.ebpf, "breakpoint")?.try_into()?;
        if handler.fd().is_err() {
            handler.load()?;
        }
        let (program, hit_ns) = (handler.fd()?.as_fd(), &self.globals.breakpoint_ns);
        if hit_ns.get() == 0 {
            hit_ns.set(cost::measure_breakpoint(&self.linker, program)?);
            log::info!("a breakpoint costs {} ns a hit", hit_ns.get());
        }
        let quota = (allowance_ns / (2 * hit_ns.get())).max(LEAST_QUOTA);
        Ok(Breakpoints::set(program, tid, sites, quota)?)
    }

    /// Hands over one of the maps that other threads use.
    pub fn take<T>(
        &mut self,
        name: &str,
        convert: impl FnOnce(Map) -> io::Result<T>,
    ) -> Result<T, Problem> {
        let taken = take(&mut self.ebpf, name).and_then(|map| Ok(convert(map)?));
        taken.map_err(|error| problem("cannot open a map", &*error))
    }

    pub fn take_ring(&mut self, name: &str) -> Result<RingBuf<MapData>, Problem> {
        self.take(name, |map| RingBuf::try_from(map).map_err(io::Error::other))
    }

    /// The kernel program's diagnostics, which go to the logger when flushed.
    pub fn take_log(&mut self) -> Option<aya_log::EbpfLogger<&'static dyn log::Log>> {
        aya_log::EbpfLogger::init(&mut self.ebpf).ok()
    }
}

const TRACEPOINTS: [(&str, &str); 3] = [
    ("on_fork", "sched_process_fork"),
    ("on_exec", "sched_process_exec"),
    ("on_exit", "sched_process_exit"),
];

type OffsetWord = fn(&Offsets<Word>) -> &Word;

const OFFSETS: [(&str, OffsetWord); 15] = [
    ("task_struct.thread_pid", |at| &at.task_thread_pid),
    ("task_struct.group_leader", |at| &at.task_group_leader),
    ("task_struct.signal", |at| &at.task_signal),
    ("task_struct.mm", |at| &at.task_mm),
    ("task_struct.se.sum_exec_runtime", |at| &at.task_runtime),
    ("pid.level", |at| &at.pid_level),
    ("pid.numbers", |at| &at.pid_numbers),
    ("signal_struct.live", |at| &at.signal_live),
    ("signal_struct.sum_sched_runtime", |at| &at.signal_runtime),
    ("mm_struct.exec_vm", |at| &at.mm_exec_vm),
    ("mm_struct.uprobes_state.xol_area", |at| &at.mm_step_area),
    ("mm_struct.exe_file", |at| &at.mm_exe_file),
    ("file.f_inode", |at| &at.file_inode),
    ("inode.i_ino", |at| &at.inode_number),
    ("inode.i_size", |at| &at.inode_size),
];

fn map<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a Map, Failure> {
    ebpf.map(name)
        .ok_or_else(|| format!("no map {name}").into())
}

fn take(ebpf: &mut Ebpf, name: &str) -> Result<Map, Failure> {
    ebpf.take_map(name)
        .ok_or_else(|| format!("no map {name}").into())
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut Program, Failure> {
    ebpf.program_mut(name)
        .ok_or_else(|| format!("no program {name}").into())
}

const WITHOUT_PROBES: &str =
    "or use `gpu-offload measure COMMAND`, which needs neither root nor probes";

pub fn check_machine() -> Result<(), Problem> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Problem::new(
            "the tracer runs on x86-64 only",
            format!("trace on such a machine, {WITHOUT_PROBES}"),
        ));
    }
    if !process::is_proc_ours() {
        return Err(Problem::new(
            "/proc is not that of this PID namespace",
            "mount it: mount -t proc proc /proc",
        ));
    }
    Ok(())
}

pub fn check_privileges() -> Result<(), Problem> {
    use capability::{BPF, PERFMON, SYS_ADMIN, has};
    if has(SYS_ADMIN) || (has(BPF) && has(PERFMON)) {
        return Ok(());
    }
    Err(Problem::new(
        "no permission to load probes: that takes root, or CAP_BPF and CAP_PERFMON",
        format!("run it with sudo, {WITHOUT_PROBES}"),
    ))
}

pub fn read_offsets() -> Result<[u64; OFFSETS.len()], Problem> {
    let lacking = |cause| {
        Problem::new(
            cause,
            format!("use a kernel built with CONFIG_DEBUG_INFO_BTF, {WITHOUT_PROBES}"),
        )
    };
    let bytes = fs::read(KERNEL_BTF)
        .map_err(|error| lacking(format!("cannot read {KERNEL_BTF}: {error}")))?;
    let btf = Btf::parse(&bytes).ok_or_else(|| lacking(format!("{KERNEL_BTF} is malformed")))?;
    let mut offsets = [0; OFFSETS.len()];
    for ((path, _), offset) in OFFSETS.iter().zip(&mut offsets) {
        *offset = btf
            .offset(path)
            .ok_or_else(|| lacking(format!("{KERNEL_BTF} does not describe {path}")))?;
    }
    Ok(offsets)
}

/// The error's deepest cause. The rest, such as a verifier's log, goes to `--verbose`.
fn problem(what: &str, error: &(dyn Error + 'static)) -> Problem {
    error
        .to_string()
        .lines()
        .for_each(|line| log::info!("{line}"));
    let root = std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error);
    let cure = match root
        .downcast_ref::<io::Error>()
        .and_then(io::Error::raw_os_error)
    {
        Some(libc::EPERM) => {
            "run it with sudo on the host, with kernel lockdown below `confidentiality`"
        }
        // Debian's and Ubuntu's kernels answer so where perf_event_paranoid is above 2.
        Some(libc::EACCES) if !capability::has(capability::SYS_ADMIN) => {
            "give it CAP_SYS_ADMIN, or set kernel.perf_event_paranoid to 2"
        }
        Some(libc::ENOMEM | libc::EMFILE) => "free some memory and raise the limit on open files",
        _ => "use Linux 5.15 or later with uprobes (--verbose says more)",
    };
    let cause = root.to_string();
    Problem::new(
        format!("{what}: {}", cause.lines().next().unwrap_or_default()),
        format!("{cure}, {WITHOUT_PROBES}"),
    )
}
