//! The matrices that a GPU keeps between calls.
//!
//! They never take more of the card than they leave free, and go, least recently used first, when a
//! call or another program needs the room.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gpu_offload_call::Part;
use gpu_offload_cuda::{Matrix, Result, Stock, lock};
use gpu_offload_protocol::server::{BANDS, KEPT_FOR, Key, Tag};

/// How often it looks whether other programs have filled the card.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Cache {
    stock: Stock,
    state: Mutex<State>,
}

struct State {
    /// With their last use, the latest last.
    entries: Vec<(Key, Resident, Instant)>,
    looked: Instant,
}

/// A copy of a client's matrix, with no padding. Calls read it side by side.
#[derive(Clone)]
pub struct Resident {
    pub matrix: Matrix,
    /// The entries that it has. The others hold anything.
    pub part: Part,
    /// The version that each band was sent at.
    pub versions: Vec<u32>,
}

impl Cache {
    pub fn new(stock: Stock) -> Self {
        let (entries, looked) = (Vec::new(), Instant::now());
        Self {
            stock,
            state: Mutex::new(State { entries, looked }),
        }
    }

    /// A matrix, which counts as used.
    pub fn get(&self, key: Key) -> Option<Resident> {
        let entries = &mut lock(&self.state).entries;
        let (_, resident, _) = entries.remove(entries.iter().position(|it| it.0 == key)?);
        entries.push((key, resident.clone(), Instant::now()));
        Some(resident)
    }

    /// Whether it has a tag's matrix, and most of that is unchanged.
    pub fn is_current(&self, tag: &Tag) -> bool {
        self.get(tag.key).is_some_and(|it| {
            let stale = it
                .versions
                .iter()
                .zip(&tag.versions)
                .filter(|(sent, now)| sent < now);
            stale.count() <= BANDS / 16
        })
    }

    /// Keeps a matrix that no stream is writing.
    pub fn insert(&self, key: Key, resident: Resident) {
        resident.matrix.detach();
        let entries = &mut lock(&self.state).entries;
        entries.retain(|it| it.0 != key);
        entries.push((key, resident, Instant::now()));
    }

    pub fn forget(&self, keys: &[Key]) {
        lock(&self.state).entries.retain(|it| !keys.contains(&it.0));
    }

    /// Frees all device memory that no call is using.
    pub fn clear(&self) {
        lock(&self.state).entries.clear();
        self.stock.trim();
    }

    /// Makes room for a call that allocates `call_bytes`, and says whether `new_bytes` more may be kept.
    pub fn make_room(&self, call_bytes: usize, new_bytes: usize) -> Result<bool> {
        let State { entries, looked } = &mut *lock(&self.state);
        let is_due = looked.elapsed() > LOOK_EVERY;
        if new_bytes == 0
            && (entries.is_empty() || (!is_due && call_bytes <= self.stock.spare_bytes()))
        {
            return Ok(false);
        }
        *looked = Instant::now();
        let mut kept: usize = entries.iter().map(|it| it.1.matrix.bytes()).sum();
        let room = kept + self.stock.available_bytes()?;
        // Blocks are rounded up, and CUDA's libraries allocate too.
        let fits = |kept: usize| 2 * kept <= room && kept + call_bytes / 4 * 5 <= room;
        let may_keep = new_bytes <= room && fits(new_bytes);
        kept += if may_keep { new_bytes } else { 0 };
        let before = entries.len();
        entries.retain(|(_, resident, used)| {
            let stays = fits(kept) && used.elapsed() < KEPT_FOR;
            kept -= if stays { 0 } else { resident.matrix.bytes() };
            stays
        });
        if entries.len() < before {
            self.stock.trim();
        }
        Ok(may_keep)
    }
}
