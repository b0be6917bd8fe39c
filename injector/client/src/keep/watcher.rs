//! Watching pages for writes. Only a page that is shown to be protected still counts as unchanged.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64};

use super::obstacle::{self, Obstacle};
use super::userfaultfd::{self, PAGE, PageState};

/// Runs of pages, in rising order.
pub type Runs = Vec<(Range<usize>, PageState)>;

/// The process's userfaultfd, which is opened when first needed. One thread at a time uses it.
#[derive(Default)]
pub struct Watcher {
    descriptor: AtomicI32,
    /// By which it is known, since the program may have closed it and reused its number.
    inode: AtomicU64,
}

impl Watcher {
    /// Whether memory could be watched just now.
    pub fn check(&self) -> Result<(), Obstacle> {
        obstacle::check_kernel()?;
        self.check_process()
    }

    /// Protects nearly all of some pages. Gives those, and what they were like until now.
    ///
    /// After a failure, some pages that were written may look unchanged.
    pub fn protect(&self, pages: &Range<usize>) -> Result<(Range<usize>, Runs), Obstacle> {
        let (mappings, descriptor) = (obstacle::private_mappings(pages)?, self.open()?);
        // Whole mappings are registered, since `mremap` fails on one that has been split.
        for mapping in &mappings {
            let is_new =
                userfaultfd::scan(&(mapping.start..mapping.start + PAGE), false)?.is_empty();
            userfaultfd::register(descriptor, mapping)?;
            // Before Linux 6.13, pages that `mremap` has moved keep their mark, even once written.
            if is_new {
                userfaultfd::unprotect(descriptor, mapping)?;
            }
        }
        let watched =
            pages.start.max(mappings[0].start)..pages.end.min(mappings[mappings.len() - 1].end);
        let runs = userfaultfd::scan(&watched, true)?;
        for (absent, _) in runs.iter().filter(|it| it.1 == PageState::Absent) {
            userfaultfd::populate(absent);
            userfaultfd::scan(absent, true)?;
        }
        // Only now, since what is pinned from here on counts as written.
        self.check_process()
            .inspect_err(|_| self.release(&self.scan(&watched)))?;
        Ok((watched, runs))
    }

    /// Those of some pages that are ours to watch. If that cannot be told, there are none.
    pub fn scan(&self, pages: &Range<usize>) -> Runs {
        let (Some(descriptor), Ok(runs)) = (self.descriptor(), userfaultfd::scan(pages, false))
        else {
            return Vec::new();
        };
        // The program may have mapped the addresses anew, and be protecting them itself.
        let mut stretches = runs.chunk_by(|one, next| one.0.end == next.0.start);
        let is_ours = stretches.all(|it| {
            userfaultfd::register(descriptor, &(it[0].0.start..it[it.len() - 1].0.end)).is_ok()
        });
        if is_ours { runs } else { Vec::new() }
    }

    /// Lets pages that a scan has just found be written at full speed again.
    pub fn release(&self, runs: &Runs) {
        let Some(descriptor) = self.descriptor() else {
            return;
        };
        for (pages, _) in runs.iter().filter(|it| it.1 == PageState::Unchanged) {
            // If this fails, each page only takes one fault more.
            let _ = userfaultfd::unprotect(descriptor, pages);
        }
    }

    /// For the child of a fork, where the descriptor stands for the parent's memory. It takes no lock.
    pub fn close(&self) {
        if let Some(descriptor) = self.descriptor() {
            // SAFETY: it is ours, and is not used again.
            unsafe { libc::close(descriptor.as_raw_fd()) };
        }
    }

    fn check_process(&self) -> Result<(), Obstacle> {
        obstacle::check_process(self.descriptor().map(|it| it.as_raw_fd()))
    }

    fn open(&self) -> Result<BorrowedFd<'_>, Obstacle> {
        if self.descriptor().is_none() {
            obstacle::check_kernel()?;
            // A program that has closed a standard stream expects its next file to take that number.
            let descriptor = rustix::io::fcntl_dupfd_cloexec(userfaultfd::open()?, 3)
                .map_err(std::io::Error::from)?;
            self.inode
                .store(identity(descriptor.as_raw_fd()).unwrap_or(0), SeqCst);
            self.descriptor.store(descriptor.into_raw_fd(), SeqCst);
        }
        self.descriptor()
            .ok_or(Obstacle::Refused(std::io::ErrorKind::NotFound))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let number = self.descriptor.load(SeqCst);
        // SAFETY: it has just been seen to be open. Another file would refuse our requests.
        (number != 0 && identity(number) == Some(self.inode.load(SeqCst)))
            .then(|| unsafe { BorrowedFd::borrow_raw(number) })
    }
}

/// Stands for the file that a descriptor has open. Each userfaultfd has an inode of its own.
fn identity(descriptor: i32) -> Option<u64> {
    // SAFETY: a descriptor that is not open only makes the call fail.
    let facts = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(descriptor) }).ok()?;
    Some(facts.st_ino ^ facts.st_dev << 32)
}
