//! The trace: a Parquet file with a row for each [`Call`] and a [`Summary`] in its footer.
//!
//! Tools that rewrite a Parquet file drop its footer, so each row repeats what an estimate needs
//! of the summary, and the [`Reader`] rebuilds it from there. `docs/trace-format.md` lists the
//! columns.

#![forbid(unsafe_code)]

mod call;
mod cells;
mod checksum;
mod columns;
mod container;
mod decode;
mod duplicates;
mod encode;
mod fault;
mod read;
mod recover;
mod sampled;
mod summary;
mod tail;
mod write;

pub use call::{Call, Cut, Reach};
pub use duplicates::Duplicates;
pub use read::Reader;
pub use sampled::{Activity, CallSite, Cpu, Work, WorkKind};
pub use summary::{Library, Lost, Process, Source, Summary, host_folder};
pub use write::Writer;

/// The version of the format that is written, and the newest that is read.
pub const VERSION: u32 = 1;

/// The footer's key for the summary.
const FOOTER_KEY: &str = "gpu_offload";
/// How the footer's `created_by` begins in a file that no other tool has rewritten.
const CREATOR: &str = "gpu-offload";
