//! What `attach` and `detach` ask for, on a thread that they have borrowed where it holds no lock.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::{ptr, slice};

use gpu_offload_protocol::control::{Answer, Reply, Request, State};
use gpu_offload_protocol::{SHIM_FILE, Shared, ShimConfig};
use gpu_offload_router::{Process, host, setup};

use crate::modules::{self, Module};
use crate::switch::{self, STATUS};
use crate::{copy, exec, known, lifecycle, origin, redirect};

/// # Safety
/// `json` has `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_offload_request(json: *const u8, length: usize, reply: &Reply) {
    host::catch_panic(|| {
        // SAFETY: the caller's promise.
        let request = serde_json::from_slice(unsafe { slice::from_raw_parts(json, length) });
        let answer = host::catch_panic(|| match request {
            Ok(Request::Prepare(config)) => prepare(*config),
            Ok(Request::Release) => release(),
            Err(error) => Answer::Failed(error.to_string()),
        });
        let answer = answer.unwrap_or(Answer::Failed("the shim met a fault of its own".into()));
        reply
            .answer
            .set_once(&serde_json::to_string(&answer).unwrap_or_default());
        fence(SeqCst);
        reply.is_done.set(1);
        // If the asker has been killed, this ends, and the thread finds its own way back.
        let mut pause = libc::timeval {
            tv_sec: 0,
            tv_usec: 250_000,
        };
        let none = ptr::null_mut();
        // SAFETY: it is given no descriptors. Unlike other waits, it leaves the kernel's note of how to
        // restart the sleep that this thread was taken from.
        unsafe { libc::select(0, none, none, none, &mut pause) };
    });
}

fn prepare(mut config: ShimConfig) -> Answer {
    if switch::is_on() {
        return Answer::Busy;
    }
    let (mut shared, address) = match config
        .ledger
        .take()
        .and_then(|it| Some((Shared::open(&it)?, it)))
    {
        Some(found) => found,
        None => match Shared::create(0) {
            Ok(made) => made,
            Err(error) => return Answer::Failed(format!("it cannot have shared memory: {error}")),
        },
    };
    if STATUS.ledger.load(SeqCst) != 0
        && let Some(former) = setup().ledgers().next()
    {
        STATUS.state.store(State::Off as u64, SeqCst);
        // SAFETY: it has just been attached.
        shared = unsafe { shared.in_place_of(former) };
    }
    config.ledger = Some(address.clone());
    // These keep a fork of another thread from inheriting the loader's lock from this one.
    lifecycle::register_handlers();
    Process::release();
    exec::pass_on(&origin::shim().with_file_name(SHIM_FILE), &config);
    switch::configure(config, Some(shared), State::Off);
    match modules::while_none_is_unloaded(redirect::prepare) {
        Some(all) => {
            lifecycle::prepare_early_start();
            all.iter().for_each(copy::note_module);
            if all.iter().any(Module::is_cuda) {
                setup().note_use_of_cuda();
            }
            Answer::Prepared {
                ledger: address,
                has_blas: redirect::has_blas(),
            }
        }
        None => Answer::Busy,
    }
}

fn release() -> Answer {
    if STATUS.busy_threads.load(SeqCst) != 0 {
        return Answer::Busy;
    }
    known::LEAST_OPS.store(u64::MAX, SeqCst);
    Process::release();
    if STATUS.state() == State::Off {
        // SAFETY: the shim is off and no thread is past that check. Only a new set-up turns it on.
        unsafe { setup().end_recording() };
    }
    Answer::Released
}
