//! Stored verdicts stay readable, and a no lapses.

use gpu_offload_common::policy::Level;
use gpu_offload_common::verdict::{Circumstances, Verdict};

#[test]
fn a_no_of_version_1_holds_until_something_changes_and_a_yes_until_calibration() {
    let no: Verdict = serde_json::from_str(include_str!("data/verdict-v1.json")).unwrap();
    assert_eq!(
        (no.warm[0].as_str(), no.kernels[0].routine.as_str()),
        ("job.py", "dsyevd")
    );
    let yes = Verdict {
        pays: true,
        ..no.clone()
    };
    let holding = |change: fn(&mut Circumstances)| {
        let mut given = Circumstances {
            now: 1_790_000_200,
            newest_input: 1_790_000_100,
            calibration: Some("h100@1790000000".into()),
            level: Level::new(7).unwrap(),
        };
        change(&mut given);
        (no.holds(&given), yes.holds(&given))
    };
    assert_eq!(holding(|_| {}), (true, true));
    assert_eq!(holding(|it| it.now += 8 * 24 * 3600), (false, true));
    assert_eq!(holding(|it| it.newest_input += 1), (false, true));
    assert_eq!(
        holding(|it| it.level = Level::new(8).unwrap()),
        (false, true)
    );
    assert_eq!(
        holding(|it| it.calibration = Some("h100@1790000150".into())),
        (false, false)
    );
}
