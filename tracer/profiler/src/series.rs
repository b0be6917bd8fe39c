//! One thread's samples of one kind.

/// A stretch of a thread's time.
#[derive(Clone, Copy)]
pub struct Sample<T> {
    pub time_ns: u64,
    /// The time that it stands for.
    pub weight_ns: u64,
    pub what: T,
    /// The library of the call that it fell in, if any.
    pub call: Option<u32>,
    /// For a sample of the main thread's Python line: how many threads with no such samples were in calls.
    pub native_workers: u16,
}

/// In the order of time.
pub struct Series<T> {
    pub samples: Vec<Sample<T>>,
    /// How many have been offered.
    offered: u64,
}

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self {
            samples: Vec::new(),
            offered: 0,
        }
    }
}

impl<T> Series<T> {
    /// Keeps one in `stride`.
    pub fn offer(&mut self, stride: u64, time_ns: u64, weight_ns: u64, what: T) {
        self.offered += 1;
        // The system's clock can be set back.
        let is_in_order = self.samples.last().is_none_or(|it| it.time_ns <= time_ns);
        if self.offered.is_multiple_of(stride) && is_in_order {
            self.samples.push(Sample {
                time_ns,
                weight_ns: weight_ns * stride,
                what,
                call: None,
                native_workers: 0,
            });
        }
    }

    /// Drops every other sample, as if the stride had been twice as long.
    pub fn thin(&mut self) {
        // Series of one sample must not all keep it, nor all lose it.
        let mut is_kept = self
            .samples
            .first()
            .is_some_and(|it| it.time_ns.count_ones() % 2 == 0);
        self.samples.retain_mut(|sample| {
            (sample.weight_ns, is_kept) = (2 * sample.weight_ns, !is_kept);
            is_kept
        });
        self.samples.shrink_to_fit();
    }

    /// Marks those that fell in a call of `library`.
    pub fn mark(&mut self, start_ns: u64, end_ns: u64, library: u32) {
        self.between(start_ns, end_ns)
            .for_each(|it| it.call = Some(library));
    }

    pub fn between(&mut self, start_ns: u64, end_ns: u64) -> impl Iterator<Item = &mut Sample<T>> {
        let first = self.samples.partition_point(|it| it.time_ns < start_ns);
        self.samples[first..]
            .iter_mut()
            .take_while(move |it| it.time_ns <= end_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::Series;

    #[test]
    fn thinning_keeps_the_time_inside_and_outside_calls() {
        let (mut series, mut stride) = (Series::default(), 1);
        for time_ns in 0..100_000 {
            series.offer(stride, time_ns, 1, ());
            if series.samples.len() > 1000 {
                series.thin();
                stride *= 2;
            }
        }
        series.mark(10_000, 40_000, 0);
        for (call, expected_ns) in [(Some(0), 30_000), (None, 70_000)] {
            let chosen = series.samples.iter().filter(|it| it.call == call);
            assert!(
                chosen
                    .map(|it| it.weight_ns)
                    .sum::<u64>()
                    .abs_diff(expected_ns)
                    <= 2 * stride
            );
        }
    }
}
