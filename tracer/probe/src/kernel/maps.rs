//! The kernel program's maps, as types that are safe to use from any thread.

use std::borrow::Borrow;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use aya::Pod;
use aya::maps::{HashMap, Map, MapData, RingBuf};
use gpu_offload_ebpf::{Control, Event, Followed, Globals, Key, Layout, Notice, Tally, Thread};

/// A type that the kernel program shares.
///
/// # Safety
///
/// It must have no padding, and be valid with any bits.
pub unsafe trait Plain: 'static {}

macro_rules! plain {
    ($($type:ty),+) => {
        // SAFETY: `gpu_offload_ebpf` promises this of its structures, and `Word` is an integer.
        $(unsafe impl Plain for $type {})+
    };
}
plain!(
    u8,
    u32,
    u64,
    Event,
    Followed,
    Key,
    Layout,
    Notice,
    Tally,
    Thread,
    Control<Word>,
    Globals<Word>
);

/// Lets aya take a type of another crate.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Bits<T>(pub T);

// SAFETY: `Plain` asks for the same.
unsafe impl<T: Plain + Copy> Pod for Bits<T> {}

/// A word that the kernel program reads and writes at any time.
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::SeqCst);
    }

    /// Gives a counter's value, and has it begin again.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Ordering::SeqCst)
    }
}

pub fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::CgroupArray(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

/// Maps an array into memory for the rest of the process's life.
///
/// # Safety
///
/// It must have at least `len` values of type `T`, which must consist of [`Word`]s.
pub unsafe fn share<T: Plain + Sync>(map: &Map, len: usize) -> io::Result<&'static [T]> {
    let fd = descriptor(map)
        .ok_or(io::ErrorKind::InvalidInput)?
        .as_raw_fd();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: this makes a new mapping, and so disturbs no other.
    let address = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            len * size_of::<T>(),
            access,
            libc::MAP_SHARED,
            fd,
            0,
        )
    };
    if address == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is page-aligned and never unmapped, and the caller vouches for its type.
    Ok(unsafe { std::slice::from_raw_parts(address.cast(), len) })
}

/// A hash map. Entries come and go at any time, so a missing one is no error.
pub struct Table<K, V>(HashMap<MapData, Bits<K>, Bits<V>>);

impl<K: Plain + Copy, V: Plain + Copy> Table<K, V> {
    pub fn new(map: Map) -> io::Result<Self> {
        HashMap::try_from(map).map(Self).map_err(io::Error::other)
    }

    pub fn get(&self, key: K) -> Option<V> {
        self.0.get(&Bits(key), 0).ok().map(|value| value.0)
    }

    /// A key can come twice if another is removed meanwhile.
    pub fn keys(&self) -> Vec<K> {
        const MOST: usize = 1 << 16;
        self.0
            .keys()
            .map_while(Result::ok)
            .map(|key| key.0)
            .take(MOST)
            .collect()
    }

    /// Gives whether there was room.
    pub fn insert(&mut self, key: K, value: V) -> bool {
        self.0.insert(Bits(key), Bits(value), 0).is_ok()
    }

    /// Gives whether there was an entry to replace.
    pub fn replace(&mut self, key: K, value: V) -> bool {
        self.0
            .insert(Bits(key), Bits(value), aya_obj::generated::BPF_EXIST.into())
            .is_ok()
    }

    pub fn remove(&mut self, key: K) {
        let _ = self.0.remove(&Bits(key));
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        aya::maps::IterableMap::map(&self.0).fd().as_fd()
    }
}

/// The next message of a ring buffer that carries only `T`.
pub fn receive<T: Plain + Copy>(ring: &mut RingBuf<impl Borrow<MapData>>) -> Option<T> {
    let item = ring.next()?;
    let bytes = item.get(..size_of::<T>())?;
    // SAFETY: there are enough bytes, and any are a valid `T`.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}
