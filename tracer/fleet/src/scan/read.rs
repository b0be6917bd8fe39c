//! The plan's node that turns hosts' files into a table's rows.

use std::fmt;
use std::sync::{Arc, PoisonError};

use datafusion::arrow::array::AsArray;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{Question, external};
use crate::host_files::HostFiles;
use crate::store::Store;
use crate::tables::{Out, Table, Tabulator};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub table: Table,
    pub question: Arc<Question>,
    /// The places of the columns that are wanted, if not all are.
    pub projection: Option<Vec<usize>>,
}

#[derive(Debug)]
pub struct ReadExec {
    pub reading: Reading,
    hosts: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl ReadExec {
    pub fn new(reading: Reading, hosts: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let schema = reading.table.schema();
        let schema = datafusion::common::project_schema(&schema, reading.projection.as_ref())?;
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(hosts.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            reading,
            hosts,
            properties: Arc::new(properties),
        })
    }
}

impl Reading {
    /// Blocks. It ends early, with an error that nobody sees, once `is_wanted` is false.
    fn run(
        &self,
        mut hosts: SendableRecordBatchStream,
        out: Out,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        let (question, runtime) = (&*self.question, Handle::current());
        let store = Store::open(&question.root).map_err(external)?;
        let appraisers = question.appraisers();
        let mut tabulator = Tabulator::new(self.table, question.period, &appraisers, out);
        while let Some(batch) = runtime.block_on(hosts.next()) {
            for text in batch?.column(0).as_string::<i32>().iter().flatten() {
                let HostFiles { days } = serde_json::from_str(text).map_err(external)?;
                let mut files = store.fetch(days.concat());
                for (number, names) in (1..).zip(&days) {
                    let mut day = files.by_ref().take(names.len());
                    while let Some(file) = runtime.block_on(day.next()) {
                        if !is_wanted() {
                            return Err(exec_datafusion_err!("the query has ended"));
                        }
                        if let Some(problem) = tabulator.add(&file.map_err(external)?)? {
                            let skipped = question.skipped.lock();
                            skipped
                                .unwrap_or_else(PoisonError::into_inner)
                                .insert(problem);
                        }
                    }
                    tabulator.end_day(number == days.len())?;
                }
            }
        }
        tabulator.flush()
    }
}

impl ExecutionPlan for ReadExec {
    fn name(&self) -> &'static str {
        "ReadExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.hosts]
    }

    /// The hosts are shared out already.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [hosts] = children.as_slice() else {
            return internal_err!("ReadExec has one input");
        };
        Ok(Arc::new(Self::new(
            self.reading.clone(),
            Arc::clone(hosts),
        )?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let hosts = self.hosts.execute(partition, context)?;
        let (reading, schema) = (self.reading.clone(), self.schema());
        let mut builder = RecordBatchReceiverStream::builder(self.schema(), 4);
        let sender = builder.tx();
        builder.spawn_blocking(move || {
            let send = &|batch| {
                let sent = sender.blocking_send(Ok(batch));
                sent.map_err(|_| exec_datafusion_err!("the query has ended"))
            };
            reading.run(hosts, Out { schema, send }, || !sender.is_closed())
        });
        Ok(builder.build())
    }
}

impl DisplayAs for ReadExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ReadExec: {}", self.reading.table.name())
    }
}
