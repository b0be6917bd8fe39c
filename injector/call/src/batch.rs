//! Calls that are made of ordinary products. Of a batch, only the members have views.

use gpu_offload_common::table::Kind;
use gpu_offload_common::{Family, Routine, Shape};

use crate::{Call, View};

/// In the `int` of a batch's matrix: its address is that of a list of its members' addresses.
/// Otherwise that `int` is the distance between members, in entries.
pub(crate) const LISTED: i64 = -1;

impl Call {
    /// The products of a batch, or else the call itself.
    pub fn members(&self) -> impl Iterator<Item = Self> + Clone {
        let Shape { routine, batch, .. } = self.shape;
        let first = if routine.is_batch() {
            self.first_member()
        } else {
            *self
        };
        let matrices: Vec<_> = ["a", "b", "c"]
            .into_iter()
            .filter(|_| routine.is_batch())
            .map(|name| (first.find(name).0, self.values[self.find(name).0]))
            .collect();
        (0..if routine.is_batch() {
            batch as usize
        } else {
            1
        })
            .map(move |index| {
                let mut member = first;
                for &(place, all) in &matrices {
                    member.values[place].address = match all.int {
                        // SAFETY: a valid call has a list with an address for each member.
                        LISTED => unsafe {
                            all.address.cast::<*mut u8>().add(index).read_unaligned()
                        },
                        step => all.address.wrapping_add(
                            index
                                .wrapping_mul(step as usize)
                                .wrapping_mul(routine.precision.bytes()),
                        ),
                    };
                }
                member
            })
    }

    /// A `gemm` with this call's own arguments, whose addresses may be those of lists.
    pub(crate) fn first_member(&self) -> Self {
        let routine = Routine {
            family: Family::Gemm,
            ..self.shape.routine
        };
        let Shape { m, n, k, .. } = self.shape;
        let flags = ["transa", "transb"].map(|name| self.shape.flag(name));
        let mut member = Self::blank(Shape::new(routine, &flags, m, n, k), self.wide);
        for (arg, value) in routine.args().zip(&mut member.values) {
            if let Some(place) = self.shape.routine.position(arg.name) {
                *value = self.values[place];
            }
        }
        member
    }

    /// Notes with each of a batch's matrices how its members are found.
    pub(crate) fn locate_members(&mut self) {
        if !self.shape.routine.is_batch() {
            return;
        }
        let mut matrix = 0;
        for (index, arg) in self.shape.routine.args().enumerate() {
            match arg.kind {
                Kind::Matrix(_) => (matrix, self.values[index].int) = (index, LISTED),
                Kind::BatchStride => self.values[matrix].int = self.values[index].int,
                _ => {}
            }
        }
    }

    /// Whether each member is valid, and no stride is negative.
    pub(crate) fn is_valid_batch(&self) -> bool {
        let mut args = self.shape.routine.args().zip(&self.values);
        self.first_member().is_valid()
            && args.all(|(arg, value)| !matches!(arg.kind, Kind::BatchStride) || value.int >= 0)
    }

    /// Whether a batch's result may overlap another of its matrices, or a stride is shorter than a
    /// member, which a library may refuse. Unlike [`Call::is_aliased`], this takes time.
    pub fn has_overlapping_members(&self) -> bool {
        if !self.shape.routine.is_batch() {
            return false;
        }
        let first = self.first_member();
        let is_short = |name| {
            let (step, view) = (self.values[self.find(name).0].int, first.view(name));
            step > 0 && (step as u128) < view.stride as u128 * view.cols as u128
        };
        let matrices = |it: Self| ["a", "b", "c"].map(|name| (it.view(name), name == "c"));
        ["a", "b", "c"].into_iter().any(is_short)
            || may_overlap(self.members().flat_map(matrices).collect())
    }
}

/// Whether a matrix that is written may overlap another. Only those that begin within each other's
/// span can. Where there are very many such, as in a finely interleaved batch, it looks no further.
fn may_overlap(mut all: Vec<(View, bool)>) -> bool {
    const MOST_NEIGHBOURS: usize = 256;
    all.sort_unstable_by_key(|(view, _)| view.address);
    all.dedup_by(|one, other| one == other && !one.1);
    all.iter().enumerate().any(|(index, &(view, written))| {
        let end = view.at(view.rows, view.cols.saturating_sub(1));
        let mut neighbours = all[index + 1..]
            .iter()
            .take_while(|(other, _)| other.address < end)
            .enumerate();
        neighbours.any(|(seen, &(other, also))| {
            seen == MOST_NEIGHBOURS || ((written || also) && view.overlaps(other))
        })
    })
}
