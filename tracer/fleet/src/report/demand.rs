//! How many GPUs are held at once.

/// The microseconds at which a job takes a GPU and gives it back.
pub type Hold = (i64, i64);

/// Each change, in order, with the number of GPUs that are held after it. A GPU that is given back
/// can be taken at the same instant.
fn levels(holds: &[Hold]) -> impl Iterator<Item = (i64, u64)> {
    let changes = |&(from, until): &Hold| [(from, true), (until.max(from + 1), false)];
    let mut changes: Vec<_> = holds.iter().flat_map(changes).collect();
    changes.sort_unstable();
    changes.into_iter().scan(0, |held, (at, taken)| {
        *held = if taken { *held + 1 } else { *held - 1 };
        Some((at, *held))
    })
}

pub fn peak(holds: &[Hold]) -> u64 {
    levels(holds).map(|(_, held)| held).max().unwrap_or(0)
}

/// The peak in each of `steps` equal parts of `span`.
pub fn peaks(holds: &[Hold], (start, stop): (i64, i64), steps: usize) -> Vec<u64> {
    let length = (stop - start).max(1) as f64;
    let step = |at: i64| (((at - start) as f64 / length * steps as f64) as usize).min(steps - 1);
    let mut peaks = vec![0; steps];
    let mut last = (start, 0);
    for (at, held) in levels(holds) {
        if at > last.0 {
            for peak in &mut peaks[step(last.0)..=step(at - 1)] {
                *peak = last.1.max(*peak);
            }
        }
        last = (at, held);
    }
    peaks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peaks_are_those_found_by_looking_at_every_instant() {
        let mut random = crate::testing::Random(0);
        let mut below = |bound| random.below(bound) as i64;
        for count in 0..200 {
            let hold = |_| {
                let from = below(48);
                (from, from + 1 + below(16))
            };
            let holds: Vec<Hold> = (0..count % 20).map(hold).collect();
            let held = |at| holds.iter().filter(|it| (it.0..it.1).contains(&at)).count() as u64;
            let most = |from, until| (from..until).map(held).max().unwrap();
            assert_eq!(peak(&holds), most(0, 64));
            let expected: Vec<_> = (0..8).map(|step| most(8 * step, 8 * step + 8)).collect();
            assert_eq!(peaks(&holds, (0, 64), 8), expected);
        }
    }
}
