//! Workspaces. The GPU does not use them, but a program can still tell: one that is too short is
//! an error, and on success the first entry holds the best length.

use gpu_offload_common::table::Kind;

use crate::{Call, Number};

/// What the program's own library answers to a call's workspace query.
#[derive(Clone, Debug, Default)]
pub struct WorkspaceAnswer(pub(crate) Vec<(&'static str, Number)>);

impl Call {
    /// Asks a library, which `make` calls, for the best workspaces. Gives `None` unless the call's are surely long
    /// enough, and then the library should judge the call. A routine with none asks nothing.
    pub fn check_workspace(&self, make: impl FnOnce(&Call)) -> Option<WorkspaceAnswer> {
        let answer = self.query(make)?;
        let long_enough = |&(name, best): &(&str, Number)| {
            let given = self.view(name).rows() as f64;
            let best = if best.re >= 1.0 {
                best.re
            } else {
                f64::INFINITY
            };
            given
                >= best
                    .min(self.find(name).1.sufficient_length(&self.shape))
                    .max(1.0)
        };
        answer.0.iter().all(long_enough).then_some(answer)
    }

    pub(crate) fn query(&self, make: impl FnOnce(&Call)) -> Option<WorkspaceAnswer> {
        if !self.has("lwork") {
            return Some(WorkspaceAnswer::default());
        }
        let mut query = *self;
        let mut cells = vec![0_u128; self.values.len()];
        let args = || self.shape.routine.args().enumerate();
        for ((index, arg), cell) in args().zip(&mut cells) {
            match arg.kind {
                Kind::Work(_) | Kind::Info => {
                    query.values[index].address = std::ptr::from_mut(cell).cast()
                }
                Kind::WorkLen => query.values[index].int = -1,
                _ => {}
            }
        }
        make(&query);
        let answers = args().filter_map(|(index, arg)| match arg.kind {
            Kind::Work(element) => Some((
                arg.name,
                self.number_type(element)
                    .decode(&cells[index].to_le_bytes()),
            )),
            _ => None,
        });
        (cells[self.find("info").0] == 0).then(|| WorkspaceAnswer(answers.collect()))
    }
}

impl WorkspaceAnswer {
    /// Leaves the best lengths in the workspaces of `call`, as LAPACK does on success.
    pub fn write(&self, call: &Call) {
        for &(name, best) in &self.0 {
            call.view(name).set(0, 0, best);
        }
    }
}
