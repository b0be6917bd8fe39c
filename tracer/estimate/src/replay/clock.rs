//! Turns traced time into predicted time, for threads that overlap and share one GPU.
//!
//! A thread that computes between its calls keeps its gaps and gains only what its own calls
//! save. A thread that starts, or that wakes from waiting, does so when the threads that ran
//! before it have got as far as they had in the trace. The GPU serves one call at a time, in the
//! traced order.

/// A stretch of time, in seconds.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    start: f64,
    end: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Lane {
    /// Its latest call, as traced and as predicted.
    traced: Span,
    predicted: Span,
    /// Until when, in the trace, it is known to be running.
    running_until: f64,
    running: bool,
}

impl Lane {
    /// When the thread will be where it was at the traced time `at`.
    fn position(&self, at: f64) -> f64 {
        let Self {
            traced, predicted, ..
        } = self;
        if at >= traced.end {
            return predicted.end + (at - traced.end);
        }
        let done = (at - traced.start) / (traced.end - traced.start);
        predicted.start + done * (predicted.end - predicted.start)
    }
}

/// The predicted timeline. Calls must come in the order of their traced starts.
pub struct Clock {
    lanes: Vec<Lane>,
    running: Vec<usize>,
    /// When the last of the threads that have stopped did so, as traced and as predicted.
    stopped_traced: f64,
    stopped_predicted: f64,
    gpu_free: f64,
}

impl Clock {
    /// A clock that agrees with the trace at `start`.
    pub fn new(threads: usize, start: f64) -> Self {
        Self {
            lanes: vec![Lane::default(); threads],
            running: Vec::new(),
            stopped_traced: start,
            stopped_predicted: start,
            gpu_free: start,
        }
    }

    /// When the program as a whole will be where it was at the traced time `at`.
    pub fn position(&mut self, at: f64) -> f64 {
        let mut slowest = None::<f64>;
        self.running.retain(|&thread| {
            let lane = &mut self.lanes[thread];
            lane.running = lane.running_until > at;
            if lane.running {
                let position = lane.position(at);
                slowest = Some(slowest.map_or(position, |other| other.max(position)));
            } else {
                self.stopped_traced = self.stopped_traced.max(lane.traced.end);
                self.stopped_predicted = self.stopped_predicted.max(lane.predicted.end);
            }
            lane.running
        });
        match slowest {
            Some(position) => position.max(self.stopped_predicted),
            None => self.stopped_predicted + (at - self.stopped_traced).max(0.0),
        }
    }

    /// When a thread makes the call that it made at `start`. After a gap of more than `patience`
    /// it is taken to have waited for the others.
    #[inline]
    pub fn arrival(&mut self, thread: usize, start: f64, patience: f64) -> f64 {
        let lane = &self.lanes[thread];
        if lane.running && start - lane.traced.end <= patience {
            return lane.predicted.end + (start - lane.traced.end).max(0.0);
        }
        let arrival = self.position(start);
        if !std::mem::replace(&mut self.lanes[thread].running, true) {
            self.running.push(thread);
        }
        arrival
    }

    /// When the GPU finishes `seconds` of work that is ready for it at `ready`.
    #[inline]
    pub fn use_gpu(&mut self, ready: f64, seconds: f64) -> f64 {
        self.gpu_free = self.gpu_free.max(ready) + seconds;
        self.gpu_free
    }

    /// Records a thread's call as (start, end), and until when the thread is known to run on.
    #[inline]
    pub fn record(&mut self, thread: usize, traced: (f64, f64), predicted: (f64, f64), until: f64) {
        let span = |(start, end)| Span { start, end };
        let lane = &mut self.lanes[thread];
        (lane.traced, lane.predicted) = (span(traced), span(predicted));
        lane.running_until = until.max(traced.1);
    }
}
