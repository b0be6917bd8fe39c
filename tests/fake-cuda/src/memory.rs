//! The device's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use gpu_offload_call::{NumberType, View};
use gpu_offload_common::{Precision, Shape};

use crate::control::CONTROL;

/// Set in every device address, which makes it one that the processor refuses.
const TAG: u64 = 1 << 60;
/// In every byte of a number of any type, this makes a NaN.
const NAN: u8 = 0xff;

static BLOCKS: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());
/// The blocks that may no longer be all NaN.
static USED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub fn total() -> usize {
    crate::number("MEMORY").unwrap_or(4 << 30)
}

pub fn left() -> usize {
    total() - crate::number("TAKEN").unwrap_or(0) - BLOCKS.lock().unwrap().values().sum::<usize>()
}

pub fn allocate(bytes: usize) -> Option<u64> {
    if bytes > left() {
        return None;
    }
    // SAFETY: the block is filled within its size.
    let block = unsafe {
        let block = libc::aligned_alloc(256, bytes.next_multiple_of(256));
        block.as_ref()?;
        libc::memset(block, NAN.into(), bytes)
    };
    BLOCKS.lock().unwrap().insert(block as u64 | TAG, bytes);
    CONTROL.allocated.fetch_add(bytes as u64, SeqCst);
    Some(block as u64 | TAG)
}

pub fn free(address: u64) {
    let bytes = BLOCKS.lock().unwrap().remove(&address);
    let bytes = bytes.expect("freed memory that was not allocated");
    CONTROL.allocated.fetch_sub(bytes as u64, SeqCst);
    // SAFETY: it was in the table, so it came from `allocate`.
    unsafe { libc::free((address & !TAG) as *mut _) }
}

/// Fills memory with NaN, so that a call which relies on stale contents gives a wrong result. A large
/// block is spared, as it may be a matrix that is kept for the next call.
pub fn spoil() {
    let blocks = BLOCKS.lock().unwrap();
    let used = std::mem::take(&mut *USED.lock().unwrap());
    let used = used.iter().filter_map(|it| blocks.get_key_value(it));
    for (&address, &bytes) in used.filter(|it| *it.1 < Shape::LEAST_KEPT_BYTES) {
        // SAFETY: the table holds whole, live blocks.
        unsafe { ((address & !TAG) as *mut u8).write_bytes(NAN, bytes) }
    }
}

/// The host's address for `bytes` of device memory, which must lie within one allocation.
pub fn host(address: u64, bytes: usize) -> *mut u8 {
    let blocks = BLOCKS.lock().unwrap();
    let (start, size) = blocks
        .range(..=address)
        .next_back()
        .expect("not a device address");
    assert!(
        address + bytes as u64 <= start + *size as u64,
        "an access outside its allocation"
    );
    USED.lock().unwrap().insert(*start);
    (address & !TAG) as *mut u8
}

/// A matrix in device memory.
pub fn matrix(address: u64, (rows, cols): (i64, i64), ld: i64, number: NumberType) -> View {
    assert!(
        rows > 0 && cols > 0 && ld >= rows,
        "a matrix of {rows} by {cols} with a stride of {ld}"
    );
    let (rows, cols, ld) = (rows as usize, cols as usize, ld as usize);
    let start = host(address, ((cols - 1) * ld + rows) * number.bytes());
    // SAFETY: `host` has checked that the block, which is all that is used, is allocated.
    unsafe { View::packed(start, ld, cols, number) }.block(0..rows, 0..cols)
}

/// A matrix of floating-point numbers in device memory.
pub fn floats(precision: Precision, address: u64, (rows, cols): (i32, i32), ld: i32) -> View {
    matrix(
        address,
        (rows.into(), cols.into()),
        ld.into(),
        NumberType::Float(precision),
    )
}
