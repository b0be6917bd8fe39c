//! A DataFusion session on a store, in this process or on a cluster.

use std::sync::{Arc, PoisonError};

use clap::Args;
use datafusion::arrow::array::AsArray;
use datafusion::error::DataFusionError;
use datafusion::execution::context::SQLOptions;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use gpu_offload_common::Problem;
use gpu_offload_common::card::Card;
use gpu_offload_common::policy::Level;
use gpu_offload_common::profile;
use gpu_offload_estimate::MinSpeedup;

use crate::host_files;
use crate::period::{Period, parse_instant};
use crate::scan::{GpuKind, Question, Scan};
use crate::store::{Root, Store};
use crate::tables::Table;

/// What to read, and where to do the work.
#[derive(Args)]
pub struct Scope {
    /// A folder of traces, or s3://BUCKET/PREFIX
    #[arg(value_name = "DIR_OR_URL")]
    pub root: String,
    /// Only calls that began at or after this UTC date (2026-03-01), time or age (7d)
    #[arg(long, value_name = "WHEN", value_parser = parse_instant)]
    since: Option<i64>,
    /// Only calls that began before it
    #[arg(long, value_name = "WHEN", value_parser = parse_instant)]
    until: Option<i64>,
    /// A built-in profile or a profile's file. Repeat it, or use commas, to compare GPUs; `all` stands for every
    /// built-in one [default: this machine's calibration, else a built-in one]
    #[arg(long, value_name = "NAME")]
    gpu: Vec<String>,
    /// Give each rank of a parallel job a GPU of its own, where those of a host would share one
    #[arg(long)]
    gpu_per_rank: bool,
    /// From 1 (only sure, large wins) to 10 (borderline calls too)
    #[arg(long, value_name = "N", default_value_t)]
    level: Level,
    /// The speed-up below which a gain is marginal
    #[arg(long, value_name = "TIMES", default_value_t)]
    min_speedup: MinSpeedup,
    /// Run on the Ballista cluster of this scheduler, such as df://127.0.0.1:50050
    #[arg(long, value_name = "URL")]
    scheduler: Option<String>,
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    credential: crate::cluster::CredentialOption,
}

pub struct Engine {
    pub question: Arc<Question>,
    /// The store as the user named it, and how many of its files a query opens.
    opened: (String, usize),
    context: SessionContext,
    scheduler: Option<String>,
}

impl Engine {
    pub async fn open(scope: &Scope, tables: &[Table]) -> Result<Self, Problem> {
        let period = Period::new(scope.since, scope.until)?;
        let mut profiles = profile::all_named(&scope.gpu)?;
        if profiles.is_empty() {
            profiles.push(profile::for_this_machine(&Card::installed())?);
        }
        let root = Root::parse(&scope.root)?;
        // In the default dialect `user` is a function, not a column.
        let config = SessionConfig::new()
            .with_information_schema(true)
            .set_str("datafusion.sql_parser.dialect", "duckdb");
        let context = match &scope.scheduler {
            None => SessionContext::new_with_config(config),
            #[cfg(feature = "cluster")]
            Some(url) => crate::cluster::connect(url, &scope.credential, config).await?,
            #[cfg(not(feature = "cluster"))]
            Some(_) => {
                return Err(Problem::new(
                    "this gpu-offload-fleet was built without Ballista",
                    "leave out --scheduler, or build it with the feature `cluster`",
                ));
            }
        };

        let store = Store::open(&root)?;
        let names = store.list(period).await?;
        if names.is_empty() {
            let cause = format!("{} holds no .parquet file", scope.root);
            let cure = "name the folder or prefix that the agents write to";
            return Err(Problem::new(cause, cure));
        }
        let hosts = Arc::new(host_files::sort(&store, names, period).await?);
        let engine = Self {
            question: Arc::new(Question {
                root,
                period,
                gpus: profiles
                    .into_iter()
                    .map(|(profile, source)| GpuKind { profile, source })
                    .collect(),
                gpu_per_rank: scope.gpu_per_rank,
                level: scope.level.get(),
                min_speedup: scope.min_speedup,
                skipped: Default::default(),
            }),
            opened: (
                scope.root.clone(),
                hosts.iter().flat_map(|it| &it.days).map(Vec::len).sum(),
            ),
            context,
            scheduler: scope.scheduler.clone(),
        };
        for &table in tables {
            let scan = Scan {
                table,
                question: Arc::clone(&engine.question),
                hosts: Arc::clone(&hosts),
            };
            let registered = engine.context.register_table(table.name(), Arc::new(scan));
            registered.map_err(|error| engine.explain(&error))?;
        }
        Ok(engine)
    }

    /// Plans a query, which may only read.
    pub async fn plan(&self, query: &str) -> Result<DataFrame, Problem> {
        let read_only = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        let planned = self.context.sql_with_options(query, read_only).await;
        planned.map_err(|error| {
            Problem::new(
                format!("cannot run this query: {}", one_line(&error)),
                "give one SELECT on calls, processes, jobs or files; `describe calls` lists the columns",
            )
        })
    }

    /// What was wrong with the files that queries have skipped. Executors have no way to tell that
    /// beside a query's rows, so on a cluster this reads every file again.
    pub async fn skipped(&self) -> Result<Vec<String>, Problem> {
        if self.scheduler.is_none() {
            let skipped = self.question.skipped.lock();
            let skipped = skipped.unwrap_or_else(PoisonError::into_inner);
            return Ok(skipped.iter().cloned().collect());
        }
        let query = "select problem from files where problem <> '' order by problem";
        let batches = self.plan(query).await?.collect().await;
        let batches = batches.map_err(|error| self.explain(&error))?;
        let problems = batches
            .iter()
            .flat_map(|it| it.column(0).as_string::<i32>());
        Ok(problems.flatten().map(str::to_owned).collect())
    }

    /// It is an error if the files that had these problems are all that there were.
    pub fn check_any_read<'a>(
        &self,
        mut problems: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<(), Problem> {
        let (root, files) = &self.opened;
        match (problems.len() == *files, problems.next()) {
            (true, Some(first)) => Err(Problem::new(
                format!("no trace in {root} can be read: {first}"),
                "check the permissions, and give whole files made by gpu-offload-trace or gpu-offload measure",
            )),
            _ => Ok(()),
        }
    }

    /// The problem behind a query that failed as it ran.
    pub fn explain(&self, error: &DataFusionError) -> Problem {
        if let DataFusionError::External(inner) = error.find_root()
            && let Some(problem) = inner.downcast_ref::<Problem>()
        {
            return problem.clone();
        }
        let why = one_line(error);
        match &self.scheduler {
            None => Problem::new(format!("the query failed: {why}"), "correct the query"),
            Some(url) => Problem::new(
                format!("the query failed on {url}: {why}"),
                "check that the cluster is of this release, and that its executors can read the \
                 traces; or leave out --scheduler",
            ),
        }
    }
}

fn one_line(error: &DataFusionError) -> String {
    let text = error.find_root().strip_backtrace();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
