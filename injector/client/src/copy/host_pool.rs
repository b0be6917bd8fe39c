//! Pooled host memory, for saved inputs. Fresh pages cost as much as the
//! copy into them, so they are kept between calls, but only until the kernel has a use for them.

use std::sync::{Arc, Mutex};

use gpu_offload_call::Mapping;
use gpu_offload_common::Reason;

use crate::lock;

const SMALLEST_MAPPING: usize = 4096;
/// A mapping serves a request only if it is at most this many times as long. Otherwise a small
/// input would take the one that the next large one needs.
const MOST_OVERSIZE: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct HostPool(Arc<Mutex<Stock>>);

#[derive(Debug, Default)]
struct Stock {
    /// A call needs at most three at once.
    spare: Vec<Mapping>,
    /// Those that are spare too, but whose pages the kernel has not been offered yet.
    unreleased: Vec<Mapping>,
    bytes_in_use: usize,
}

/// A mapping that goes back to its pool.
pub struct Spare(HostPool, Option<Mapping>);

impl HostPool {
    /// At least `bytes` of memory, holding anything, if the job can spare that.
    pub fn take(&self, bytes: usize) -> Result<Spare, Reason> {
        if bytes == 0 {
            return Ok(Spare(self.clone(), None));
        }
        let mut stock = lock(&self.0);
        stock.release();
        stock.spare.sort_by_key(Mapping::bytes);
        let suits = |it: &Mapping| {
            (bytes..=bytes.max(SMALLEST_MAPPING).saturating_mul(MOST_OVERSIZE))
                .contains(&it.bytes())
        };
        let mapping = match stock.spare.iter().position(suits) {
            Some(index) => stock.spare.remove(index),
            None => {
                stock
                    .spare
                    .retain(|it| it.bytes() > bytes || it.bytes() < bytes / MOST_OVERSIZE);
                Mapping::reserve(bytes).ok_or(Reason::HostMemory)?
            }
        };
        let mapping = mapping
            .claim(bytes, stock.bytes_in_use)
            .ok_or(Reason::HostMemory)?;
        stock.bytes_in_use += mapping.bytes();
        Ok(Spare(self.clone(), Some(mapping)))
    }

    pub fn spare_bytes(&self) -> usize {
        let stock = lock(&self.0);
        stock
            .spare
            .iter()
            .chain(&stock.unreleased)
            .map(Mapping::bytes)
            .sum()
    }

    pub fn needs_release(&self) -> bool {
        !lock(&self.0).unreleased.is_empty()
    }

    /// Lets the kernel take the pages of what has come back. That takes a tenth as long as filling them.
    pub fn release(&self) {
        lock(&self.0).release();
    }

    pub fn trim(&self) {
        let mut stock = lock(&self.0);
        (stock.spare, stock.unreleased) = Default::default();
    }
}

impl Stock {
    fn release(&mut self) {
        self.spare
            .extend(self.unreleased.drain(..).filter_map(Mapping::release));
    }
}

impl Spare {
    pub fn address(&mut self) -> *mut u8 {
        self.1
            .as_mut()
            .map_or(std::ptr::dangling_mut(), Mapping::address)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        if let Some(mapping) = self.1.take() {
            let mut stock = lock(&self.0.0);
            stock.bytes_in_use -= mapping.bytes();
            stock.unreleased.push(mapping);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_reused() {
        let pool = HostPool::default();
        let first = pool.take(3 << 20).unwrap().address();
        assert_eq!(pool.take(1 << 20).unwrap().address(), first);
    }

    #[test]
    fn a_small_input_leaves_a_large_mapping_to_the_next() {
        let pool = HostPool::default();
        let first = pool.take(8 << 20).unwrap().address();
        let _small = pool.take(100).unwrap();
        assert_eq!(pool.take(8 << 20).unwrap().address(), first);
    }
}
