//! A copy of a device matrix in the server's own memory, for the few steps that suit a CPU better.

use std::thread;

use gpu_offload_call::{Mapping, View};
use gpu_offload_common::Reason;
use gpu_offload_cuda::{Direction, Matrix, Result, Stream};

pub struct HostMatrix {
    /// It must not outlive this.
    pub view: View,
    _memory: Mapping,
}

impl HostMatrix {
    /// What `device` holds once the work on `stream` has ended.
    pub fn fetch(stream: Stream, device: &Matrix) -> Result<Self> {
        let (rows, cols, number) = (device.rows(), device.cols(), device.number());
        let mut memory = Mapping::new(rows * cols * number.bytes()).ok_or(Reason::HostMemory)?;
        // SAFETY: the memory is that large, and is kept beside the view.
        let view = unsafe { View::packed(memory.address(), rows, cols, number) };
        let mut host = Self {
            view,
            _memory: memory,
        };
        host.copy(stream, Direction::Down, device).map(|()| host)
    }

    /// Puts it back.
    pub fn send(mut self, stream: Stream, device: &Matrix) -> Result<()> {
        self.copy(stream, Direction::Up, device)
    }

    fn copy(&mut self, stream: Stream, direction: Direction, device: &Matrix) -> Result<()> {
        // SAFETY: the view is all of our own memory.
        let bytes =
            unsafe { std::slice::from_raw_parts_mut(self.view.at(0, 0), self.view.bytes()) };
        stream.copy(direction, bytes, device.rectangle())
    }
}

/// Does `work` for each index below `count` on all cores, and gives its results in order.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(16);
    let (width, work) = (count.div_ceil(threads).max(1), &work);
    let share = |first: usize| move || Vec::from_iter((first..count.min(first + width)).map(work));
    thread::scope(|scope| {
        let start = |first| {
            (
                first,
                thread::Builder::new().spawn_scoped(scope, share(first)),
            )
        };
        let others = Vec::from_iter((width..count).step_by(width).map(start));
        let mut results = share(0)();
        for (first, other) in others {
            results.extend(other.map_or_else(
                |_| share(first)(),
                |it| it.join().expect("a share of the work"),
            ));
        }
        results
    })
}
