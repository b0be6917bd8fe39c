//! A table as DataFusion sees it.
//!
//! Its plan is a list of hosts' files in memory, under a node that reads them. Ballista knows how to
//! share such a list among executors, so the same plan runs on a cluster.

mod read;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile::{Profile, Source};
use gpu_offload_estimate::{Appraiser, Gpu, MinSpeedup};
use serde::{Deserialize, Serialize};

use crate::host_files::HostFiles;
use crate::period::Period;
use crate::store::Root;
use crate::tables::{Appraisers, Table};
pub use read::{ReadExec, Reading};

/// All that a table's rows depend on, besides the files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub root: Root,
    pub period: Period,
    /// The ranking is for the first.
    pub gpus: Vec<GpuKind>,
    pub gpu_per_rank: bool,
    pub level: u8,
    pub min_speedup: MinSpeedup,
    /// What was wrong with the files that this process has skipped.
    #[serde(skip)]
    pub skipped: Mutex<BTreeSet<String>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GpuKind {
    pub profile: Profile,
    #[serde(with = "SourceFields")]
    pub source: Source,
}

impl GpuKind {
    pub fn describe(&self) -> Gpu {
        Gpu::new(&self.profile, &self.source)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Source")]
enum SourceFields {
    Calibration(PathBuf),
    BuiltIn,
    Microbenchmark,
    File(PathBuf),
}

impl Question {
    fn appraisers(&self) -> Appraisers {
        let level = Level::new(self.level).unwrap_or_default();
        let kind = |it: &GpuKind| {
            (
                it.describe().name.into(),
                Appraiser::new(&it.profile, &it.source, level, self.min_speedup),
            )
        };
        Appraisers {
            kinds: self.gpus.iter().map(kind).collect(),
            gpu_per_rank: self.gpu_per_rank,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Scan {
    pub table: Table,
    pub question: Arc<Question>,
    pub hosts: Arc<Vec<HostFiles>>,
}

#[async_trait]
impl TableProvider for Scan {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::new(Schema::new(
            [Field::new("files", DataType::Utf8, false)].to_vec(),
        ));
        let count = session.config().target_partitions();
        let mut partitions = vec![Vec::new(); count.min(self.hosts.len()).max(1)];
        for (files, turn) in self.hosts.iter().zip((0..partitions.len()).cycle()) {
            let text = serde_json::to_string(files).map_err(external)?;
            let column = Arc::new(StringArray::from(vec![text]));
            partitions[turn].push(RecordBatch::try_new(Arc::clone(&schema), vec![column])?);
        }
        let reading = Reading {
            table: self.table,
            question: Arc::clone(&self.question),
            projection: projection.cloned(),
        };
        let hosts = MemorySourceConfig::try_new_exec(&partitions, schema, None)?;
        Ok(Arc::new(ReadExec::new(reading, hosts)?))
    }
}

pub fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
