//! Failures and delays on request.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use gpu_offload_call::{NumberType, View};

use crate::control::CONTROL;

const OUT_OF_MEMORY: u64 = 1;
const STICKY: u64 = 2;
const KILL: u64 = 3;
const STOP: u64 = 4;
const HANG: u64 = 5;

static STUCK: AtomicBool = AtomicBool::new(false);
static SLOW: OnceLock<Vec<(String, Duration)>> = OnceLock::new();
static HELD: OnceLock<Option<String>> = OnceLock::new();
static OWNER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy)]
pub enum Library {
    Driver,
    Blas,
    Solver,
}

impl Library {
    pub fn out_of_memory(self) -> u32 {
        [2, 3, 2][self as usize]
    }

    fn launch_failed(self) -> u32 {
        [719, 13, 6][self as usize]
    }
}

/// What a function's body gives: nothing, or a status.
pub trait Status {
    fn code(self) -> u32;
}

impl Status for () {
    fn code(self) -> u32 {
        0
    }
}

impl Status for u32 {
    fn code(self) -> u32 {
        self
    }
}

/// Runs one CUDA call, unless it is to fail.
pub fn step<S: Status>(library: Library, name: &str, body: impl FnOnce() -> S) -> u32 {
    read_environment();
    let mut delays = SLOW.get().into_iter().flatten();
    if let Some((_, delay)) = delays.find(|(slow, _)| slow == name) {
        let _turn = matches!(library, Library::Blas | Library::Solver).then(take_turn);
        pass_time(*delay);
    }
    if HELD.get_or_init(|| crate::variable("HOLD")).as_deref() == Some(name) {
        CONTROL.held.fetch_add(1, SeqCst);
        while CONTROL.is_released.load(SeqCst) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let me = std::process::id();
    let owner = OWNER
        .compare_exchange(0, me, SeqCst, SeqCst)
        .unwrap_or_else(|owner| owner);
    assert!(owner == 0 || owner == me, "CUDA was used in a forked child");
    if CONTROL.calls.fetch_add(1, SeqCst) + 1 == CONTROL.fail_at.load(SeqCst) {
        let failure = CONTROL.failure.load(SeqCst);
        match failure {
            KILL | STOP => {
                let signal = if failure == KILL {
                    libc::SIGKILL
                } else {
                    libc::SIGSTOP
                };
                // SAFETY: raise has no preconditions.
                unsafe { libc::raise(signal) };
            }
            HANG => loop {
                std::thread::park();
            },
            _ => STUCK.store(failure == STICKY, SeqCst),
        }
        return if failure == OUT_OF_MEMORY {
            library.out_of_memory()
        } else {
            library.launch_failed()
        };
    }
    if STUCK.load(SeqCst) {
        library.launch_failed()
    } else {
        body().code()
    }
}

/// Spoils an entry of the result called `name`, if tests ask for that. It is near the middle of
/// the diagonal, so that a check must reach past a matrix's first block to see it.
pub fn plant_wrong(name: &str, result: View) {
    static PLANTED: AtomicU64 = AtomicU64::new(0);
    let request = crate::variable("WRONG").unwrap_or_default();
    let (chosen, times) = request.split_once(':').unwrap_or((&request, ""));
    let times = times.parse().unwrap_or(u64::MAX);
    if ["1", name].contains(&chosen) && PLANTED.fetch_add(1, SeqCst) < times {
        let (row, col) = match result.cols() {
            1 => (result.rows() / 2, 0),
            cols => {
                let middle = result.rows().min(cols) / 2;
                (middle, middle)
            }
        };
        let right = result.get(row, col);
        let wrong = match result.number() {
            NumberType::Float(_) => right * 1.01 + 1.0,
            _ if right.re == (row + 1) as f64 => (result.rows() as f64).into(),
            _ => ((row + 1) as f64).into(),
        };
        result.set(row, col, wrong);
    }
}

/// Waits for other processes that share the device, until the file is dropped.
fn take_turn() -> Option<File> {
    let file = File::create(crate::variable("SHARED")?).expect("a file to lock");
    file.lock().expect("a lock");
    Some(file)
}

fn read_environment() {
    static READ: Once = Once::new();
    READ.call_once(|| {
        if let Some(size) = crate::number("HOST_MIB") {
            std::hint::black_box(vec![1_u8; size << 20].leak());
        }
        if let Some(requests) = crate::variable("SLOW") {
            let delay = |request: &str| {
                let (name, ms) = request.split_once(':').expect("a function and a delay");
                let delay = Duration::from_millis(ms.parse().expect("milliseconds"));
                (name.into(), delay)
            };
            SLOW.get_or_init(|| requests.split(',').map(delay).collect());
        }
    });
}

/// Moves the clock of `tests/programs/clock.c`, if that is loaded, and otherwise sleeps.
fn pass_time(delay: Duration) {
    // SAFETY: the name is a C string, and a function of that name has this signature.
    let advance: Option<extern "C" fn(f64)> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"advance_clock".as_ptr())) };
    match advance {
        Some(advance) => advance(delay.as_secs_f64()),
        None => std::thread::sleep(delay),
    }
}
