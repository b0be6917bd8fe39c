//! Checksums for the files that we write, since the parquet crate writes none.
//!
//! A key in the footer lists the CRC-32 of each row group. That of the footer is in its `created_by`,
//! which any tool that rewrites the file replaces, and covers all that comes before.

use parquet::file::metadata::{KeyValue, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;

use crate::CREATOR;
use crate::fault::Fault;

const GROUPS_KEY: &str = "gpu_offload_crc32";
const LABEL: &str = " (build crc32-";

/// The footer's entry for the checksums of its row groups.
pub(crate) fn groups_entry(checksums: impl Iterator<Item = u32>) -> KeyValue {
    let words = Vec::from_iter(checksums.map(|checksum| format!("{checksum:08x}")));
    KeyValue::new(GROUPS_KEY.into(), words.join(" "))
}

/// A footer with its checksum. `encode` makes one from its `created_by`.
pub(crate) fn footer<E>(encode: impl FnOnce(String) -> Result<Vec<u8>, E>) -> Result<Vec<u8>, E> {
    let version = env!("CARGO_PKG_VERSION");
    let creator = |checksum: u32| format!("{CREATOR} version {version}{LABEL}{checksum:08x})");
    let blank = creator(0);
    let mut footer = encode(blank.clone())?;
    if let Some(at) = memchr::memmem::rfind(&footer, blank.as_bytes()) {
        let creator = creator(crc32fast::hash(&footer[..at]));
        footer[at..][..creator.len()].copy_from_slice(creator.as_bytes());
    }
    Ok(footer)
}

/// Verifies a file's checksums, unless it has none or another tool has rewritten it.
pub(crate) fn verify(
    file: &impl ChunkReader,
    footer: &[u8],
    metadata: &ParquetMetaData,
) -> Result<(), Fault> {
    let about = metadata.file_metadata();
    // It is looked for in the bytes, since damage can end the parsed footer before it.
    let at = memchr::memmem::rfind(footer, format!("{CREATOR} version ").as_bytes());
    let is_ours = about.created_by().is_none_or(|it| it.starts_with(CREATOR));
    let Some((covered, rest)) = at.filter(|_| is_ours).map(|at| footer.split_at(at)) else {
        return Ok(());
    };
    let Some(label) = memchr::memmem::find(rest, LABEL.as_bytes()) else {
        return Ok(());
    };
    let expected = format!("{LABEL}{:08x})", crc32fast::hash(covered));
    if !rest[label..].starts_with(expected.as_bytes()) {
        return Err(Fault::damaged("its footer does not match its checksum"));
    }
    let groups = metadata.row_groups().iter();
    let found: Result<Vec<_>, _> = groups.map(|group| of_group(file, group)).collect();
    let entry = groups_entry(found?.into_iter());
    match about.key_value_metadata() {
        Some(entries) if entries.contains(&entry) => Ok(()),
        _ => Err(Fault::damaged("its rows do not match their checksums")),
    }
}

fn of_group(file: &impl ChunkReader, group: &RowGroupMetaData) -> Result<u32, Fault> {
    let start = group.file_offset().unwrap_or(0) as u64;
    let bytes = file.get_bytes(start, group.compressed_size() as usize)?;
    Ok(crc32fast::hash(&bytes))
}
