//! Turns traced time into predicted time, for threads that overlap and share GPUs.
//!
//! A thread that computes between its calls keeps its gaps and gains only what its own calls
//! save. A thread that starts, or that wakes from waiting, does so when the threads that ran
//! before it have got as far as they had in the trace. A GPU serves one call at a time.
//!
//! Who runs and who waits depends on the trace alone, so one clock serves `N` scenarios at once.

use std::array::from_fn;

use super::queue::Queue;
use crate::workload::{Call, Workload};

/// A stretch of time, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Span<T> {
    pub start: T,
    pub end: T,
}

#[derive(Clone, Copy, Debug)]
struct Lane<const N: usize> {
    /// Its latest call, as traced and as predicted.
    traced: Span<f64>,
    predicted: Span<[f64; N]>,
    /// Until when, in the trace, it is known to be running.
    running_until: f64,
    running: bool,
}

impl<const N: usize> Lane<N> {
    /// When the thread will be where it was at the traced time `at`.
    #[inline]
    fn position(&self, at: f64) -> [f64; N] {
        let (traced, Span { start, end }) = (self.traced, &self.predicted);
        if at >= traced.end {
            return from_fn(|i| end[i] + (at - traced.end));
        }
        let done = (at - traced.start) / (traced.end - traced.start);
        from_fn(|i| start[i] + done * (end[i] - start[i]))
    }
}

/// The predicted timelines. Calls must come in the order of their traced starts.
pub struct Clock<'a, const N: usize> {
    workload: &'a Workload,
    /// Looking at every other thread after every gap would be slow, and tiny gaps hide no wait.
    least_wait: f64,
    lanes: Vec<Lane<N>>,
    running: Vec<usize>,
    /// When the last of the threads that have stopped did so, as traced and as predicted.
    stopped_traced: f64,
    stopped_predicted: [f64; N],
    /// By GPU: when it is busy, and how many threads share it.
    gpus: Vec<([Queue; N], usize)>,
    longest_on_gpu: [f64; N],
}

impl<'a, const N: usize> Clock<'a, N> {
    /// A clock that agrees with the trace at its start.
    pub fn new(workload: &'a Workload) -> Self {
        let (threads, start) = (workload.threads.len(), workload.start_s);
        let mut gpus = vec![
            ([Queue::new(start); N], 0);
            workload
                .processes
                .iter()
                .map(|it| it.gpu + 1)
                .max()
                .unwrap_or(0)
        ];
        workload
            .threads
            .iter()
            .for_each(|it| gpus[workload.processes[it.process].gpu].1 += 1);
        let idle = Lane {
            traced: Span { start, end: start },
            predicted: Span {
                start: [start; N],
                end: [start; N],
            },
            running_until: start,
            running: false,
        };
        Self {
            workload,
            least_wait: workload.wall_s * threads as f64 * 1e-7,
            lanes: vec![idle; threads],
            running: Vec::new(),
            stopped_traced: start,
            stopped_predicted: [start; N],
            gpus,
            longest_on_gpu: [0.0; N],
        }
    }

    /// How long the run takes, once all its calls have been recorded.
    pub fn wall_s(&mut self) -> [f64; N] {
        // Weighted rows can add up to more than the trace lasted; what they gain shrinks to fit.
        let Workload {
            threads,
            wall_s,
            end_s,
            ..
        } = self.workload;
        let last_s = threads.iter().map(|it| it.last_s).fold(*end_s, f64::max);
        let laid_out_s = wall_s + (last_s - end_s);
        self.position(last_s)
            .map(|at_s| wall_s * (1.0 - (last_s - at_s) / laid_out_s).max(1e-6))
    }

    /// When the program as a whole will be where it was at the traced time `at`.
    fn position(&mut self, at: f64) -> [f64; N] {
        let mut slowest = [f64::NEG_INFINITY; N];
        self.running.retain(|&thread| {
            let lane = &mut self.lanes[thread];
            lane.running = lane.running_until > at;
            if lane.running {
                raise(&mut slowest, &lane.position(at));
            } else {
                self.stopped_traced = self.stopped_traced.max(lane.traced.end);
                raise(&mut self.stopped_predicted, &lane.predicted.end);
            }
            lane.running
        });
        if self.running.is_empty() {
            let since = (at - self.stopped_traced).max(0.0);
            return from_fn(|i| self.stopped_predicted[i] + since);
        }
        raise(&mut slowest, &self.stopped_predicted);
        slowest
    }

    /// When its thread makes a call. One that does not compute between calls waits for the others.
    #[inline]
    pub fn arrival(&mut self, call: &Call) -> [f64; N] {
        let (thread, start) = (call.thread as usize, call.start_s);
        let works = self.workload.threads[thread].works;
        let lane = &self.lanes[thread];
        if lane.running && (works || start - lane.traced.end <= self.least_wait) {
            let gap = (start - lane.traced.end).max(0.0);
            return from_fn(|i| lane.predicted.end[i] + gap);
        }
        let arrival = self.position(start);
        if !std::mem::replace(&mut self.lanes[thread].running, true) {
            self.running.push(thread);
        }
        arrival
    }

    /// How long `seconds` of work that is ready at `ready` would wait for the GPU of a scenario. The traced order
    /// can put more before it than the one call that each other thread may really have there.
    #[inline]
    pub fn wait_for_gpu(&self, gpu: usize, scenario: usize, ready: f64, seconds: f64) -> f64 {
        let (queues, threads) = &self.gpus[gpu];
        let most = (threads - 1) as f64 * self.longest_on_gpu[scenario];
        (queues[scenario].start(ready, seconds) - ready).min(most)
    }

    /// When the GPU of a scenario finishes `seconds` of work that is ready for it at `ready`.
    #[inline]
    pub fn use_gpu(&mut self, gpu: usize, scenario: usize, ready: f64, seconds: f64) -> f64 {
        self.longest_on_gpu[scenario] = later(self.longest_on_gpu[scenario], seconds);
        self.gpus[gpu].0[scenario].serve(ready, seconds)
    }

    /// Records when a call takes place.
    #[inline]
    pub fn record(&mut self, call: &Call, predicted: Span<[f64; N]>) {
        let (thread, lane) = (
            &self.workload.threads[call.thread as usize],
            &mut self.lanes[call.thread as usize],
        );
        let (start, end) = (call.start_s, call.end_s());
        (lane.traced, lane.predicted) = (Span { start, end }, predicted);
        lane.running_until = later(if thread.works { thread.last_s } else { start }, end);
    }
}

/// `f64::max` in one instruction, for times, which are never NaN.
#[inline]
pub fn later(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

#[inline]
fn raise<const N: usize>(times: &mut [f64; N], to: &[f64; N]) {
    for (time, &to) in times.iter_mut().zip(to) {
        *time = later(*time, to);
    }
}
