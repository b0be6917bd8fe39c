//! What a finished file is called. The name is given once, so a file that is delivered twice
//! replaces itself.

use gpu_offload_format::host_folder;
use jiff::Timestamp;

const SPOOLED: &str = ".ready";
const STORED: &str = ".parquet";
/// `20261225T083000Z-` and 16 hexadecimal digits.
const STEM_BYTES: usize = 33;

/// Names sort by the time at which their files begin.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    stem: String,
    host: String,
}

fn is_stem(text: &str) -> bool {
    let fits = |(byte, model): (u8, u8)| match model {
        b'0' => byte.is_ascii_hexdigit(),
        _ => byte == model,
    };
    let model = "00000000T000000Z-0000000000000000";
    text.len() == STEM_BYTES && text.bytes().zip(model.bytes()).all(fits)
}

/// Whether a file in the store is one of the agent's.
pub fn is_stored(file: &str) -> bool {
    file.strip_suffix(STORED).is_some_and(is_stem)
}

impl Name {
    pub fn new(host: &str, start_ns: i64) -> Self {
        let start = Timestamp::from_nanosecond(start_ns.into()).unwrap_or_default();
        let time = start.strftime("%Y%m%dT%H%M%SZ");
        Self {
            stem: format!("{time}-{:016x}", fastrand::u64(..)),
            host: host_folder(host),
        }
    }

    /// Not `.parquet`, so that no reader takes it for the copy in the store.
    pub fn spooled(&self) -> String {
        format!("{}.{}{SPOOLED}", self.stem, self.host)
    }

    /// The inverse of [`Name::spooled`].
    pub fn of_spooled(file: &str) -> Option<Self> {
        let (stem, host) = file.strip_suffix(SPOOLED)?.split_once('.')?;
        is_stem(stem).then(|| Self {
            stem: stem.to_owned(),
            host: host_folder(host),
        })
    }

    /// Its folder in the store, and its name there.
    pub fn stored(&self) -> (String, String) {
        let Self { stem, host } = self;
        let (year, month, day) = (&stem[..4], &stem[4..6], &stem[6..8]);
        (
            format!("date={year}-{month}-{day}/host={host}"),
            format!("{stem}{STORED}"),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_date_is_that_of_utc() {
        let (folder, file) = Name::new("n1.example", 1_709_251_199_999_999_999).stored();
        assert_eq!(folder, "date=2024-02-29/host=n1.example");
        assert!(file.starts_with("20240229T235959Z-"), "{file}");
        assert!(!is_stored("notes.parquet"));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(500))]

        #[test]
        fn any_name_comes_back_and_stays_in_its_folder(host in "[./a=\\PC]{1,9}", start_ns in 0..i64::MAX) {
            let name = Name::new(&host, start_ns);
            let (folder, file) = name.stored();
            prop_assert_eq!(Name::of_spooled(&name.spooled()), Some(name));
            prop_assert_eq!(folder.matches(['/', '=']).count(), 3);
            prop_assert!(is_stored(&file));
        }
    }
}
