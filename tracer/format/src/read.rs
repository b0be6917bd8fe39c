//! Reading a trace.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use gpu_offload_common::policy::Reuse;
use gpu_offload_common::{Problem, Routine, Shape};
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::FileReader;
use serde::Deserialize;

use crate::columns::Column;
use crate::decode::{Batch, Table};
use crate::fault::{Fault, guarded};
use crate::recover::{Processes, Recovered, recover};
use crate::{CREATOR, Call, Cut, FOOTER_KEY, Reach, Summary, VERSION, container};

/// An open trace. Its rows are streamed, so memory does not grow with their number.
pub struct Reader {
    /// What messages call it.
    name: String,
    table: Table,
    summary: Summary,
    processes: Processes,
    is_rewritten: bool,
    mixes_hosts: bool,
}

impl Reader {
    /// Opens a trace, also one that another tool has filtered and rewritten.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        Self::open_at_most(path, u64::MAX)
    }

    /// The same, but a trace of more than `most_rows` rows is refused before any of them is read.
    pub fn open_at_most(path: &Path, most_rows: u64) -> Result<Self, Problem> {
        /// Up to this size, reading a file at once is quicker than reading its pages one by one.
        const SMALL_BYTES: u64 = 1 << 20;
        let name = path.display().to_string();
        guarded(&name, || {
            // Before opening, which would block on a pipe.
            let file = match path.metadata().map_err(Fault::Unreadable)? {
                it if !it.is_file() => return Err(Fault::NotRegular),
                it if it.len() <= SMALL_BYTES => {
                    let bytes = Bytes::from(std::fs::read(path).map_err(Fault::Unreadable)?);
                    container::open(|| Ok(bytes.clone()))?
                }
                _ => {
                    let file = File::open(path).map_err(Fault::Unreadable)?;
                    container::open(|| file.try_clone().map_err(Fault::Unreadable))?
                }
            };
            Self::new(&name, file, most_rows)
        })
    }

    /// The same for a trace in memory, which messages call `name`.
    pub fn from_bytes(name: &str, bytes: &Bytes, most_rows: u64) -> Result<Self, Problem> {
        guarded(name, || {
            Self::new(name, container::open(|| Ok(bytes.clone()))?, most_rows)
        })
    }

    fn new(name: &str, file: Box<dyn FileReader>, most_rows: u64) -> Result<Self, Fault> {
        let about = file.metadata().file_metadata();
        // Without the footer nothing says that the recorder was cut short.
        let mut summary = stored_summary(about)?.unwrap_or(Summary {
            complete: true,
            is_rebuilt: true,
            ..Summary::default()
        });
        let is_ours = about.created_by().is_some_and(|it| it.starts_with(CREATOR));
        let is_rewritten = summary.is_rebuilt || !is_ours;
        let table = Table::new(file)?;
        check_columns(&table)?;
        if table.rows() > most_rows {
            return Err(Fault::TooManyRows);
        }
        let Recovered {
            processes,
            mixes_hosts,
        } = match is_rewritten {
            true => recover(&table, &mut summary)?,
            false => Recovered::nothing(&summary),
        };
        Ok(Self {
            name: name.into(),
            table,
            summary,
            processes,
            is_rewritten,
            mixes_hosts,
        })
    }

    /// The run as a whole. It lists the process and the library of every row.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// Whether another tool has rewritten it, and so may have dropped rows.
    pub fn is_rewritten(&self) -> bool {
        self.is_rewritten
    }

    /// Whether another tool has merged the traces of several hosts into it.
    pub fn mixes_hosts(&self) -> bool {
        self.mixes_hosts
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.table.rows()
    }

    /// Hands `each` the rows in the file's order, which is roughly that of the calls' ends. Gives
    /// the number of rows passed over because this release does not know their routine.
    pub fn for_each(&mut self, mut each: impl FnMut(&Call)) -> Result<u64, Problem> {
        let mut columns = Column::ALL[..=Column::Error as usize].to_vec();
        columns.extend([
            Column::ProcessStart,
            Column::Batch,
            Column::RepeatsA,
            Column::RepeatsB,
        ]);
        let mut meanings = Meanings::default();
        let mut unknown = 0;
        guarded(&self.name, || {
            self.table.scan(&columns, |batch| {
                meanings.learn(batch, &self.summary);
                for row in 0..batch.rows {
                    let process = self
                        .processes
                        .find(batch, row)?
                        .ok_or(Fault::Value(Column::Pid))?;
                    match meanings.call(batch, row, process)? {
                        Some(call) => each(&call),
                        None => unknown += 1,
                    }
                }
                Ok(())
            })
        })?;
        Ok(unknown)
    }
}

/// What the values of the text columns mean, by their numbers.
#[derive(Default)]
struct Meanings {
    routines: Vec<Option<Routine>>,
    flags: Vec<[u8; 4]>,
    libraries: Vec<Option<u32>>,
    reaches: Vec<Option<Reach>>,
    cuts: Vec<Cut>,
}

impl Meanings {
    fn learn(&mut self, batch: &Batch, summary: &Summary) {
        fn extend<T>(known: &mut Vec<T>, texts: &[String], meaning: impl Fn(&str) -> T) {
            known.extend(texts[known.len()..].iter().map(|text| meaning(text)));
        }
        extend(
            &mut self.routines,
            batch.texts(Column::Routine),
            Routine::from_name,
        );
        extend(&mut self.flags, batch.texts(Column::Flags), |text| {
            std::array::from_fn(|i| text.as_bytes().get(i).map_or(0, u8::to_ascii_uppercase))
        });
        extend(&mut self.libraries, batch.texts(Column::Library), |path| {
            summary
                .libraries
                .iter()
                .position(|library| library.path == path)
                .map(|i| i as u32)
        });
        extend(&mut self.reaches, batch.texts(Column::Reach), |key| {
            (!key.is_empty()).then(|| Reach::from_key(key).unwrap_or(Reach::Other))
        });
        extend(&mut self.cuts, batch.texts(Column::Cut), |key| {
            Cut::from_key(key).unwrap_or(Cut::None)
        });
    }

    #[inline]
    fn call(&self, batch: &Batch, row: usize, process: u32) -> Result<Option<Call>, Fault> {
        let number = |column| batch.text_number(column, row);
        let Some(routine) = self.routines[number(Column::Routine)] else {
            return Ok(None);
        };
        let size = |column| match batch.or_zero(column, row)? {
            size @ ..=Shape::MAX_SIZE => Ok(size),
            _ => Err(Fault::Value(column)),
        };
        let repeats = |column| size(column).map(|it| it.min(Reuse::MOST_TRACED.into()) as u8);
        let weight = batch.float(Column::Weight, row).unwrap_or(1.0);
        if !(weight.is_finite() && weight >= 0.0) {
            return Err(Fault::Value(Column::Weight));
        }
        let reach = match (
            self.reaches[number(Column::Reach)],
            batch.optional::<u8>(Column::Preloadable, row)?,
        ) {
            (Some(reach), _) => reach,
            (None, Some(0)) => Reach::Other,
            (None, _) => Reach::Preload,
        };
        Ok(Some(Call {
            start_ns: batch.required(Column::Start, row)?,
            duration_ns: batch.required(Column::Duration, row)?,
            count: batch.required(Column::Count, row)?,
            process,
            tid: batch.required(Column::Tid, row)?,
            shape: Shape {
                routine,
                flags: self.flags[number(Column::Flags)],
                m: size(Column::M)?,
                n: size(Column::N)?,
                k: size(Column::K)?,
                batch: size(Column::Batch)?,
            },
            repeats: [repeats(Column::RepeatsA)?, repeats(Column::RepeatsB)?],
            depth: batch.required(Column::Depth, row)?,
            library: self.libraries[number(Column::Library)]
                .ok_or(Fault::Value(Column::Library))?,
            reach,
            cut: self.cuts[number(Column::Cut)],
            weight,
            error_ns: batch.or_zero(Column::Error, row)?,
        }))
    }
}

fn stored_summary(file: &FileMetaData) -> Result<Option<Summary>, Fault> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    let mut pairs = file.key_value_metadata().into_iter().flatten();
    let pair = pairs.find(|pair| pair.key == FOOTER_KEY);
    let Some(json) = pair.and_then(|pair| pair.value.as_deref()) else {
        return Ok(None);
    };
    let damaged = |error| Fault::damaged(format_args!("its summary cannot be read: {error}"));
    let Versioned { format_version } = serde_json::from_str(json).map_err(damaged)?;
    if format_version > VERSION.into() {
        return Err(Fault::Newer(format_version));
    }
    serde_json::from_str(json).map(Some).map_err(damaged)
}

fn check_columns(table: &Table) -> Result<(), Fault> {
    let missing = Column::REQUIRED.iter().filter(|&&it| !table.has(it));
    let missing: Vec<_> = missing.map(|column| column.name()).collect();
    match missing.len() {
        0 => Ok(()),
        all if all == Column::REQUIRED.len() => Err(Fault::NotATrace),
        _ => Err(Fault::Lacks(missing.join(", ").into())),
    }
}
