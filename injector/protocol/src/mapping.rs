//! Making the shared memory, and finding it from another process.
//!
//! Neither part takes one of the command's descriptors, or leaves anything behind when the launcher
//! is killed. The ledger is a [`Segment`]. Recorded calls are too many to map at once, so they are in
//! an anonymous file that the launcher holds open and others reach through /proc.

use std::ffi::CString;
use std::fs::{self, File};
use std::ops::Deref;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, process};

use serde::{Deserialize, Serialize};

use crate::ledger::{Calls, Ledger};
use crate::segment::Segment;
use crate::window::{PAGE, Window};

/// How many rows are mapped together.
const WINDOW_ROWS: usize = 1024;
const WINDOW_BYTES: usize = (WINDOW_ROWS * size_of::<Calls>()).next_multiple_of(PAGE);

/// Where the shared memory is found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    segment: i32,
    /// The same segment's id means other memory in another IPC namespace, or on another host.
    created_ns: u64,
    /// A link to the file of rows, and what it points to. After the launcher's end, its id may be
    /// another process's.
    rows: Option<[PathBuf; 2]>,
}

impl Address {
    /// Frees the rows' memory. Closing the file would not, while a recorded process still maps a part of it.
    pub fn discard_rows(&self) {
        if let Some([link, _]) = &self.rows
            && let Ok(file) = File::options().write(true).open(link)
        {
            let hole = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            let length = file.metadata().map_or(0, |it| it.len());
            // SAFETY: it takes no pointers. The rows become zeros, for which they are valid.
            unsafe { libc::fallocate(file.as_raw_fd(), hole, 0, length.cast_signed()) };
        }
    }
}

/// The shared memory, which stays within reach for the life of the process.
#[derive(Clone, Copy)]
pub struct Shared {
    /// The counts.
    pub ledger: &'static Ledger,
    segment: Segment,
    /// The start of the file of rows, if there is one within reach, and how many it has room for.
    first: Option<&'static Window>,
    capacity: usize,
}

/// The rows that were used last, which stay mapped since the next is likely among them.
#[derive(Default)]
pub struct Cursor(Option<Arc<Window>>);

/// A row, which stays mapped for as long as this lives.
#[derive(Clone)]
pub struct Row {
    window: Arc<Window>,
    place: usize,
}

impl Deref for Row {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        // SAFETY: the window is aligned, lies within the file and has room for this place. A row is
        // only atomic integers, for which any contents and concurrent writes are valid.
        unsafe { &*self.window.start().cast::<Calls>().add(self.place) }
    }
}

impl Shared {
    /// New memory with room for `rows` recorded calls. Pages take space only once they are used.
    pub fn create(rows: usize) -> io::Result<(Self, Address)> {
        let (segment, created_ns) = (Segment::create(size_of::<Ledger>())?, crate::unix_ns());
        let (mut shared, mut links) = (Self::of(segment), None);
        shared.ledger.created_ns.set(created_ns);
        shared.ledger.creator.set(process::id().into());
        if rows > 0 {
            let file = anonymous_file(created_ns, rows.div_ceil(WINDOW_ROWS) * WINDOW_BYTES)?;
            shared.map_rows(&file)?;
            let process = fs::read_link("/proc/self").unwrap_or(process::id().to_string().into());
            let link = format!("/proc/{}/fd/{}", process.display(), file.into_raw_fd());
            links = Some([link.clone().into(), fs::read_link(link)?]);
        }
        Ok((
            shared,
            Address {
                segment: segment.id,
                created_ns,
                rows: links,
            },
        ))
    }

    /// The memory at an address, if it is still there and within reach.
    pub fn open(address: &Address) -> Option<Self> {
        let mut shared = Self::of(Segment::attach(address.segment, size_of::<Ledger>()).ok()?);
        if shared.ledger.created_ns.get() != address.created_ns {
            // SAFETY: nothing else refers to it.
            unsafe { shared.segment.detach() };
            return None;
        }
        if let Some([link, target]) = &address.rows
            && fs::read_link(link).is_ok_and(|it| it == *target)
            && let Ok(file) = File::options().read(true).write(true).open(link)
        {
            // Calls are counted as lost if this fails.
            let _ = shared.map_rows(&file);
        }
        Some(shared)
    }

    /// Moves it to where the `former` ledger is. A thread may still be about to count there, so that
    /// could never be unmapped, and a process that is attached again and again would collect them.
    ///
    /// # Safety
    /// No copy of this is in use.
    pub unsafe fn in_place_of(self, former: &'static Ledger) -> Self {
        // SAFETY: the caller's promise. Each ledger has pages of its own, and any contents are valid.
        let segment = unsafe { self.segment.replace(std::ptr::from_ref(former).addr()) };
        Self {
            first: self.first,
            capacity: self.capacity,
            ..Self::of(segment)
        }
    }

    /// Unmaps the start of the file of rows.
    ///
    /// # Safety
    /// It is called once, and no copy of this claims or reads a row afterwards.
    pub unsafe fn unmap_rows(self) {
        // SAFETY: the original is never dropped, and by the caller's promise its memory is not used.
        drop(self.first.map(|it| unsafe { std::ptr::read(it) }));
    }

    /// Whether any process but this one still has it.
    pub fn is_in_use_elsewhere(self) -> bool {
        self.segment.attachments() > 1
    }

    /// Whether the file of rows is within reach.
    pub fn has_rows(self) -> bool {
        self.first.is_some()
    }

    /// A new row, if there is room in the file and in this process's address space.
    pub fn claim_row(self, cursor: &mut Cursor) -> Option<Row> {
        let number = self.ledger.rows.add(1) as usize;
        (number < self.capacity).then(|| self.row(number, cursor).ok())?
    }

    /// The rows so far.
    pub fn rows(self) -> impl ExactSizeIterator<Item = io::Result<Row>> {
        let mut cursor = Cursor::default();
        let count = self.capacity.min(self.ledger.rows.get() as usize);
        (0..count).map(move |number| self.row(number, &mut cursor))
    }

    /// `number` is below the capacity.
    fn row(self, number: usize, cursor: &mut Cursor) -> io::Result<Row> {
        let offset = number / WINDOW_ROWS * WINDOW_BYTES;
        let window = match &cursor.0 {
            Some(last) if last.offset == offset => Arc::clone(last),
            last => {
                let before = last.as_deref().filter(|last| last.offset < offset);
                let window = before.or(self.first).ok_or(io::ErrorKind::NotFound)?;
                let window = window.further(offset, WINDOW_BYTES)?;
                Arc::clone(cursor.0.insert(Arc::new(window)))
            }
        };
        Ok(Row {
            window,
            place: number % WINDOW_ROWS,
        })
    }

    fn of(segment: Segment) -> Self {
        // SAFETY: the segment is aligned, has a ledger's size and stays attached. A ledger is only
        // atomic integers, for which any contents and concurrent writes are valid.
        let ledger = unsafe { &*(segment.start as *const Ledger) };
        Self {
            ledger,
            segment,
            first: None,
            capacity: 0,
        }
    }

    fn map_rows(&mut self, file: &File) -> io::Result<()> {
        let capacity = file.metadata()?.len() as usize / WINDOW_BYTES * WINDOW_ROWS;
        self.first = Some(Box::leak(Box::new(Window::new(file, PAGE)?)));
        self.capacity = capacity;
        Ok(())
    }
}

fn anonymous_file(number: u64, length: usize) -> io::Result<File> {
    let name = CString::new(format!("gpu-offload-{number}"))?;
    // SAFETY: the name is a C string, and a descriptor that is returned is new.
    let file = match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    // Past `ulimit -f` this must fail, not kill the process.
    // SAFETY: no handler is installed, and the former action is put back.
    unsafe {
        let former = libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let sized = file.set_len(length as u64);
        libc::signal(libc::SIGXFSZ, former);
        sized.map(|()| file)
    }
}

#[cfg(test)]
mod tests {
    use gpu_offload_common::{Routine, Shape};

    use super::*;

    #[test]
    fn a_second_mapping_sees_the_rows_of_the_first_however_far_apart() {
        const CAPACITY: usize = 64 * WINDOW_ROWS;
        let (first, address) = Shared::create(CAPACITY).unwrap();
        let routine = Routine::from_name("sgemm").unwrap();
        let shape = |number: usize| Shape::new(routine, b"NT", 1, number as u64, 1 << 35);
        let numbers = [0, WINDOW_ROWS - 1, WINDOW_ROWS, 30_000, CAPACITY - 1];
        let mut cursor = Cursor::default();
        let rows = numbers.map(|number| {
            first.ledger.rows.set(number as u64);
            first.claim_row(&mut cursor).unwrap()
        });
        assert!(first.claim_row(&mut cursor).is_none());
        // A row outlasts the cursor's moving on.
        for (row, number) in rows.iter().zip(numbers) {
            row.set_shape(&shape(number));
        }

        let rows = Shared::open(&address).unwrap().rows().enumerate();
        let seen = rows.filter_map(|(number, row)| Some((number, row.unwrap().shape()?)));
        assert!(seen.eq(numbers.map(|number| (number, shape(number)))));
    }

    #[test]
    fn memory_that_is_now_another_runs_is_left_alone() {
        let [(_, first), (_, second)] = [1, 1].map(|rows| Shared::create(rows).unwrap());
        let (segment, [[_, target], [link, _]]) = (
            second.segment,
            [&first, &second].map(|it| it.rows.clone().unwrap()),
        );
        assert!(
            Shared::open(&Address {
                segment,
                ..first.clone()
            })
            .is_none()
        );
        let rows = Some([link, target]);
        let shared = Shared::open(&Address { rows, ..first }).unwrap();
        assert!(shared.claim_row(&mut Cursor::default()).is_none());
    }
}
