//! The driver. Computing is done at once. A copy of pinned memory is put off until its stream is
//! waited for, or an event after it has been asked for twice, which shows up a buffer that is used too soon.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CString, c_char};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::control::CONTROL;
use crate::faults::Library;
use crate::{export, memory};

const INVALID_DEVICE: u32 = 101;
const NO_DEVICE: u32 = 100;
const NOT_READY: u32 = 600;
const HOST_MEMORY: u32 = 1;

const DEVICE_UNAVAILABLE: u32 = 46;

/// The length of each pinned stretch, by its address.
static PINNED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
static HANDLES: AtomicUsize = AtomicUsize::new(1);
static STREAMS: Mutex<BTreeMap<usize, VecDeque<Queued>>> = Mutex::new(BTreeMap::new());
/// How many threads have pushed the context.
static VISITORS: Mutex<usize> = Mutex::new(0);

enum Queued {
    Copy(Box<dyn FnOnce()>),
    Event { handle: usize, was_asked: bool },
}

// SAFETY: a copy holds only addresses.
unsafe impl Send for Queued {}

fn submit(stream: usize, (host, bytes): (*const u8, usize), copy: impl FnOnce() + 'static) {
    let last = PINNED
        .lock()
        .unwrap()
        .range(..=host.addr())
        .next_back()
        .map(|(start, length)| start + length);
    let Some(end) = last.filter(|&end| host.addr() < end) else {
        return copy();
    };
    assert!(
        host.addr() + bytes <= end,
        "a copy runs past its pinned memory"
    );
    queue(stream, Queued::Copy(Box::new(copy)));
}

fn queue(stream: usize, item: Queued) {
    STREAMS
        .lock()
        .unwrap()
        .entry(stream)
        .or_default()
        .push_back(item);
}

fn carry_out(queue: &mut VecDeque<Queued>, count: usize) {
    for item in queue.drain(..count) {
        if let Queued::Copy(copy) = item {
            copy();
        }
    }
}

fn has_passed(event: usize) -> bool {
    for queue in STREAMS.lock().unwrap().values_mut() {
        for place in 0..queue.len() {
            if let Queued::Event { handle, was_asked } = &mut queue[place]
                && *handle == event
            {
                return std::mem::replace(was_asked, true)
                    .then(|| carry_out(queue, place + 1))
                    .is_some();
            }
        }
    }
    true
}

/// The cards' numbers on the machine, as `CUDA_VISIBLE_DEVICES` shows them.
fn visible() -> Vec<usize> {
    let count = crate::number("CARDS").unwrap_or(1);
    match std::env::var("CUDA_VISIBLE_DEVICES") {
        Ok(list) => list
            .split(',')
            .map_while(|it| it.parse().ok().filter(|&card| card < count))
            .collect(),
        Err(_) => (0..count).collect(),
    }
}

/// Makes a context, unless another process has one on a card in exclusive-process mode.
fn retain(card: usize) -> u32 {
    if let Some(path) = crate::variable("EXCLUSIVE") {
        let file = std::fs::File::create(path).expect("a file to lock");
        if file.try_lock().is_err() {
            return DEVICE_UNAVAILABLE;
        }
        std::mem::forget(file);
    }
    CONTROL.contexts[card].fetch_add(1, SeqCst);
    CONTROL.owner.store(std::process::id().into(), SeqCst);
    0
}

/// One end of a `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
struct End {
    origin: [usize; 2],
    memory_type: u32,
    host: *mut u8,
    device: u64,
    array: usize,
    pitch: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Copy2d {
    source: End,
    target: End,
    width: usize,
    height: usize,
}

impl End {
    fn row(&self, row: usize, width: usize) -> *mut u8 {
        assert!(self.pitch >= width && self.origin == [0, 0]);
        let offset = row * self.pitch;
        if self.memory_type == HOST_MEMORY {
            self.host.wrapping_add(offset)
        } else {
            memory::host(self.device + offset as u64, width)
        }
    }
}

/// # Safety
/// `target` has room for `room` bytes.
unsafe fn write_text(target: *mut c_char, room: i32, text: String) {
    let text = CString::new(text).unwrap();
    assert!(text.count_bytes() < room as usize);
    // SAFETY: the caller's promise.
    unsafe { libc::strcpy(target, text.as_ptr()) };
}

export!(Driver, "cuInit", fn(_: u32) { if visible().is_empty() { NO_DEVICE } else { 0 } });
export!(Driver, "cuDriverGetVersion", fn(version: *mut i32) { *version = 1000 * crate::number("DRIVER").unwrap_or(13) as i32 });
export!(Driver, "cuDeviceGetAttribute", fn(value: *mut i32, attribute: u32, _: i32) {
    const EXCLUSIVE_PROCESS: i32 = 3;
    let capability = crate::number("CAPABILITY").unwrap_or(90) as i32;
    *value = match attribute {
        20 => crate::variable("EXCLUSIVE").map_or(0, |_| EXCLUSIVE_PROCESS),
        75 => capability / 10,
        76 => capability % 10,
        _ => unimplemented!("attribute {attribute}"),
    };
});
export!(Driver, "cuDeviceGetCount", fn(count: *mut i32) { *count = visible().len() as i32 });
export!(Driver, "cuDeviceGet", fn(device: *mut i32, ordinal: i32) {
    visible().get(ordinal as usize).map(|&card| *device = card as i32).map_or(INVALID_DEVICE, |()| 0)
});
export!(Driver, "cuDeviceGetName", fn(name: *mut c_char, room: i32, _: i32) {
    write_text(name, room, crate::variable("NAME").unwrap_or("Fake CUDA".into()));
});
export!(Driver, "cuDeviceGetPCIBusId", fn(name: *mut c_char, room: i32, card: i32) { write_text(name, room, format!("0000:{card:02x}:00.0")) });
export!(Driver, "cuDevicePrimaryCtxSetFlags_v2", fn(_: i32, _: u32) {});
export!(Driver, "cuDevicePrimaryCtxRetain", fn(context: *mut usize, card: i32) {
    *context = 1;
    retain(card as usize)
});
export!(Driver, "cuCtxSetCurrent", fn(_: usize) {});
export!(Driver, "cuCtxPushCurrent_v2", fn(_: usize) { *VISITORS.lock().unwrap() += 1 });
export!(Driver, "cuCtxPopCurrent_v2", fn(_: *mut usize) {
    let mut visitors = VISITORS.lock().unwrap();
    *visitors -= 1;
    if *visitors == 0 {
        memory::spoil();
    }
});
export!(Driver, "cuStreamCreate", fn(stream: *mut usize, _: u32) { *stream = HANDLES.fetch_add(1, SeqCst) });
export!(Driver, "cuStreamSynchronize", fn(stream: usize) {
    if let Some(queue) = STREAMS.lock().unwrap().get_mut(&stream) {
        carry_out(queue, queue.len());
    }
});
export!(Driver, "cuEventCreate", fn(event: *mut usize, _: u32) { *event = HANDLES.fetch_add(1, SeqCst) });
export!(Driver, "cuEventRecord", fn(handle: usize, stream: usize) { queue(stream, Queued::Event { handle, was_asked: false }) });
export!(Driver, "cuEventQuery", fn(event: usize) { if has_passed(event) { 0 } else { NOT_READY } });
export!(Driver, "cuMemGetInfo_v2", fn(free: *mut usize, total: *mut usize) {
    (*free, *total) = (memory::left(), memory::total());
});
export!(Driver, "cuMemAlloc_v2", fn(address: *mut u64, bytes: usize) {
    memory::allocate(bytes).map(|block| *address = block).map_or(Library::Driver.out_of_memory(), |()| 0)
});
export!(Driver, "cuMemFree_v2", fn(address: u64) { memory::free(address) });
export!(Driver, "cuMemHostRegister_v2", fn(start: usize, bytes: usize, _: u32) {
    PINNED.lock().unwrap().insert(start, bytes);
    CONTROL.pinned.fetch_add(bytes as u64, SeqCst);
});
export!(Driver, "cuMemHostUnregister", fn(start: usize) {
    CONTROL.pinned.fetch_sub(PINNED.lock().unwrap().remove(&start).expect("pinned memory") as u64, SeqCst);
});
export!(Driver, "cuMemsetD8Async", fn(address: u64, byte: u8, bytes: usize, _: usize) {
    memory::host(address, bytes).write_bytes(byte, bytes);
});
export!(Driver, "cuMemcpyHtoDAsync_v2", fn(target: u64, source: *const u8, bytes: usize, stream: usize) {
    submit(stream, (source, bytes), move || memory::host(target, bytes).copy_from(source, bytes));
});
export!(Driver, "cuMemcpyDtoHAsync_v2", fn(target: *mut u8, source: u64, bytes: usize, stream: usize) {
    submit(stream, (target, bytes), move || target.copy_from(memory::host(source, bytes), bytes));
});
export!(Driver, "cuMemcpy2DAsync_v2", fn(copy: &Copy2d, stream: usize) {
    let copy = *copy;
    submit(stream, (copy.source.host, copy.width * copy.height), move || for row in 0..copy.height {
        copy.target.row(row, copy.width).copy_from(copy.source.row(row, copy.width), copy.width);
    });
});
