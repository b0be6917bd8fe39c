//! Whether calls are routed, which `attach` and `detach` change from outside.

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;

use gpu_offload_common::policy;
use gpu_offload_protocol::control::{State, Status};
use gpu_offload_protocol::{SERVER_FILE, Shared, ShimConfig};
use gpu_offload_router::{Process, Setup, setup};

use crate::{known, origin};

/// What `attach`, `detach` and `status` look at.
#[unsafe(export_name = "gpu_offload_status")]
pub static STATUS: Status = Status::dormant();

/// Takes on settings, and then a state.
pub fn configure(config: ShimConfig, shared: Option<Shared>, state: State) {
    let least = if config.count_all {
        0.0
    } else {
        policy::LEAST_OPS
    };
    known::LEAST_OPS.store(least as u64, SeqCst);
    let json = serde_json::to_vec(&config).unwrap_or_default().leak();
    STATUS.config[0].store(json.as_ptr().expose_provenance() as u64, SeqCst);
    STATUS.config[1].store(json.len() as u64, SeqCst);
    let server = origin::shim().with_file_name(SERVER_FILE);
    let setup = Setup::install(config, shared, origin::identity(), server);
    setup.ledgers().for_each(|ledger| ledger.loaded.set(1));
    let ledger = setup.ledgers().next().map_or(ptr::null(), ptr::from_ref);
    STATUS
        .ledger
        .store(ledger.expose_provenance() as u64, SeqCst);
    STATUS.state.store(state as u64, SeqCst);
}

/// Whether the process is routed. An attachment also ends for those of its processes that `detach` cannot
/// find, such as orphans.
pub fn is_on() -> bool {
    let has_lapsed =
        || setup().config.is_attached && setup().ledger().is_none_or(|it| it.closed.get() != 0);
    STATUS.state() == State::On && !has_lapsed()
}

/// Runs `route` if calls are routed, and keeps `detach` waiting meanwhile.
pub fn while_on<T>(route: impl FnOnce() -> T) -> Option<T> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            if STATUS.busy_threads.fetch_sub(1, SeqCst) == 1 && !is_on() {
                Process::release();
            }
        }
    }
    STATUS.busy_threads.fetch_add(1, SeqCst);
    let _leave = Leave;
    is_on().then(route)
}
