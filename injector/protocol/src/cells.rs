//! Values that many processes update at once. Any bit pattern is valid, and zeroes mean empty.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

/// A whole number.
#[derive(Default)]
#[repr(transparent)]
pub struct Count(AtomicU64);

impl Count {
    /// Its value.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Replaces it.
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to it, and returns what it was.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed)
    }

    /// Replaces it if it is `old`, and says whether it was.
    pub fn exchange(&self, old: u64, new: u64) -> bool {
        self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    }

    /// Raises it to at least `value`.
    pub fn raise(&self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }
}

/// A time, which may be negative.
#[repr(transparent)]
pub struct Seconds(Count);

impl Seconds {
    /// Its value.
    pub fn get(&self) -> f64 {
        self.0.get() as i64 as f64 / 1e9
    }

    /// Adds to it.
    pub fn add(&self, seconds: f64) {
        self.0.add((seconds * 1e9) as i64 as u64);
    }
}

/// Up to `N` bytes of text.
#[repr(transparent)]
pub struct Text<const N: usize>([AtomicU8; N]);

impl<const N: usize> Text<N> {
    /// Its value.
    pub fn get(&self) -> String {
        let bytes = self.0.iter().map(|byte| byte.load(Relaxed));
        String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into()
    }

    /// The same, or `None` if it is empty.
    pub fn get_if_set(&self) -> Option<String> {
        Some(self.get()).filter(|text| !text.is_empty())
    }

    /// Sets it to as much of `text` as fits, unless it has been set before.
    pub fn set_once(&self, text: &str) {
        let mut pairs = self.0.iter().zip(text.bytes());
        let claim =
            |(cell, byte): (&AtomicU8, u8)| cell.compare_exchange(0, byte, Relaxed, Relaxed);
        if pairs.next().is_some_and(|first| claim(first).is_ok()) {
            pairs.for_each(|(cell, byte)| cell.store(byte, Relaxed));
        }
    }
}

/// A list of up to `N` entries that only grows.
#[repr(C)]
pub struct Table<T, const N: usize> {
    claimed: Count,
    entries: [T; N],
}

impl<T, const N: usize> Table<T, N> {
    /// A new entry and its position, if there is room.
    pub fn claim(&self) -> Option<(usize, &T)> {
        let position = self.claimed.add(1) as usize;
        Some((position, self.entries.get(position)?))
    }

    /// The entries so far.
    pub fn entries(&self) -> &[T] {
        &self.entries[..N.min(self.claimed.get() as usize)]
    }
}
