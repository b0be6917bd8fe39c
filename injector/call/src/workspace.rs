//! Workspaces. The GPU does not use them, but a program can still tell: one that is too short is
//! an error, and on success the first entry holds the best length.

use gpu_offload_common::table::Kind;
use gpu_offload_common::{Family, Shape};

use crate::{Call, Number, Provider};

/// What the program's own library answers to a call's workspace query.
#[derive(Clone, Debug, Default)]
pub struct WorkspaceAnswer(pub(crate) Vec<(&'static str, Number)>);

impl Call {
    /// Asks `provider` for the best workspaces. Gives `None` unless the call's are surely long
    /// enough, and then the library should judge the call. A routine with none asks nothing.
    pub fn check_workspace(&self, provider: Provider) -> Option<WorkspaceAnswer> {
        let answer = self.query(provider)?;
        let long_enough = |&(name, best): &(&str, Number)| {
            let given = self.view(name).rows() as f64;
            let best = if best.re >= 1.0 {
                best.re
            } else {
                f64::INFINITY
            };
            given >= best.min(least(&self.shape, name)).max(1.0)
        };
        answer.0.iter().all(long_enough).then_some(answer)
    }

    pub(crate) fn query(&self, provider: Provider) -> Option<WorkspaceAnswer> {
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
        provider.call(&query);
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

/// A length that LAPACK's documentation says is enough, or infinity where it gives no simple one.
fn least(shape: &Shape, name: &str) -> f64 {
    let (m, n, k) = (shape.m as f64, shape.n as f64, shape.k as f64);
    let (long, short) = (m.max(n), m.min(n));
    let by_type = |real: f64, complex: f64| {
        if shape.routine.precision.is_complex() {
            complex
        } else {
            real
        }
    };
    let vectors = shape.flag("jobz") == b'V';
    let divide_and_conquer = 1.0 + 5.0 * n + 2.0 * n * n;
    match (shape.routine.family, name) {
        (Family::Getri | Family::Geqrf | Family::Orgqr, _) => n,
        (Family::Ormqr, _) if shape.flag("side") == b'L' => n,
        (Family::Ormqr, _) => m,
        (Family::Gels, _) => short + short.max(k),
        (Family::Syev | Family::Sygv, _) => by_type(3.0 * n - 1.0, 2.0 * n - 1.0),
        (Family::Syevd | Family::Sygvd, "work") if vectors => {
            by_type(divide_and_conquer + n, 2.0 * n + n * n)
        }
        (Family::Syevd | Family::Sygvd, "work") => by_type(2.0 * n + 1.0, n + 1.0),
        (Family::Syevd | Family::Sygvd, "rwork") if vectors => divide_and_conquer,
        (Family::Syevd | Family::Sygvd, "rwork") => n,
        (Family::Syevd | Family::Sygvd, _) if vectors => 3.0 + 5.0 * n,
        (Family::Syevd | Family::Sygvd, _) => 1.0,
        (Family::Syevr, "work") => by_type(26.0 * n, 2.0 * n),
        (Family::Syevr, "rwork") => 24.0 * n,
        (Family::Syevr, _) => 10.0 * n,
        (Family::Syevx | Family::Sygvx, _) => by_type(8.0 * n, 2.0 * n),
        (Family::Gesvd, _) => by_type((3.0 * short + long).max(5.0 * short), 2.0 * short + long),
        (Family::Gesdd, _) => match shape.flag("jobz") {
            b'N' => by_type(3.0 * short + long.max(7.0 * short), 2.0 * short + long),
            b'O' => by_type(
                3.0 * short + long.max(5.0 * short * short + 4.0 * short),
                2.0 * short * (short + 1.0) + long,
            ),
            _ => by_type(
                4.0 * short * short + 7.0 * short + long,
                short * (short + 3.0) + long,
            ),
        },
        (Family::Geev | Family::Geevx, _) if shape.vectors() => by_type(4.0 * n, 2.0 * n),
        (Family::Geev | Family::Geevx, _) => by_type(3.0 * n, 2.0 * n),
        _ => f64::INFINITY,
    }
}
