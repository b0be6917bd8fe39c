//! The routine table in the form that the kernel program reads, and its answers in the table's.

use gpu_offload_common::policy::Reuse;
use gpu_offload_common::symbol::Form;
use gpu_offload_common::table::Kind;
use gpu_offload_common::{Routine, Shape};
use gpu_offload_ebpf::{Key, LEAST_KEPT_BYTES, Layout, MAX_LAYOUTS, MOST_REPEATS, layout_of};

/// The most bytes that the operands of a call can take: all of a process's address space.
const MAX_FOOTPRINT: f64 = (1_u64 << 47) as f64;

const _: () = assert!(
    LEAST_KEPT_BYTES == Shape::LEAST_KEPT_BYTES as u64 && MOST_REPEATS == Reuse::MOST_TRACED as u32
);
const _: () = assert!(Routine::INDEXES * 4 <= MAX_LAYOUTS as usize);

/// A routine with a calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convention {
    pub routine: Routine,
    pub cblas: bool,
    /// Whether integers are known to have 64 bits. If not, their low 32 are read.
    pub wide: bool,
}

impl Convention {
    /// Its place in the kernel's table of layouts.
    pub fn number(self) -> u16 {
        (self.routine.index() * 4 + usize::from(self.cblas) * 2 + usize::from(self.wide)) as u16
    }

    pub fn from_number(number: u32) -> Option<Self> {
        let routine = Routine::from_index(number as usize / 4)?;
        Some(Self {
            routine,
            cblas: number & 2 != 0,
            wide: number & 1 != 0,
        })
    }

    pub fn of(key: &Key) -> Option<Self> {
        Self::from_number(layout_of(key.function))
    }

    pub fn layout(self) -> Layout {
        let mut places = [Layout::ABSENT; Layout::ARGS];
        let (mut flags, mut work) = (0..Layout::SIZES, Layout::WORK..Layout::GROUPS);
        let mut by_address = 0;
        for (arg, place) in self.routine.words(if self.cblas {
            Form::Cblas
        } else {
            Form::Fortran
        }) {
            let index = match arg.kind {
                Kind::Flag(_) => flags.next(),
                Kind::Size(size) => Some(Layout::SIZES + size as usize),
                Kind::Groups => Some(Layout::GROUPS),
                Kind::WorkLen => work.next(),
                _ if self.routine.operand(arg.name).is_some() => Shape::OPERANDS
                    .iter()
                    .position(|&it| it == arg.name)
                    .map(|it| Layout::OPERANDS + it),
                _ => None,
            };
            if let Some(index) = index {
                places[index] = place;
                by_address |=
                    u16::from(!self.cblas || !self.routine.cblas_passes_by_value(arg)) << index;
            }
        }
        Layout {
            routine: self.routine.index() as u16,
            places,
            by_address,
            wide: self.wide.into(),
            extents: Shape::OPERANDS.map(|name| self.extents(name)),
            entry_bytes: self.routine.precision.bytes() as u16,
        }
    }

    /// Which sizes an operand's rows and columns are. Where `side` chooses between two, it is the lesser.
    fn extents(self, name: &str) -> [u8; 2] {
        let left = Shape {
            m: 0,
            n: 1,
            k: 2,
            ..Shape::typical(self.routine, false, 1)
        };
        let mut right = left;
        if self.routine.position("side") == Some(0) {
            right.flags[0] = b'R';
        }
        self.routine.operand(name).map_or([0; 2], |array| {
            [array.rows, array.cols].map(|extent| match extent(&left) == extent(&right) {
                true => extent(&left) as u8,
                false => Layout::LESSER,
            })
        })
    }

    /// The shape of a call, unless it is one that no library would carry out.
    pub fn shape(self, key: &Key) -> Option<Shape> {
        let letter = |flag: u8| {
            if self.cblas {
                Shape::cblas_letter(flag.into()).unwrap_or(0)
            } else {
                flag
            }
        };
        let ([m, n, k, batch], mut flags) = (key.sizes, key.flags);
        let several = flags[3] == Layout::SEVERAL_GROUPS && self.routine.lists_members();
        if several {
            flags[3] = 0;
        }
        let mut shape = Shape::new(self.routine, &flags.map(letter), m, n, k).with_batch(batch);
        shape.note_groups(1 + u64::from(several));
        (shape.is_valid() && shape.footprint() <= MAX_FOOTPRINT).then_some(shape)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn convention(name: &str, cblas: bool) -> Convention {
        Convention {
            routine: Routine::from_name(name).unwrap(),
            cblas,
            wide: false,
        }
    }

    #[test]
    fn places_follow_the_reference_signatures() {
        const X: u8 = Layout::ABSENT;
        assert_eq!(
            convention("dgemm", false).layout().places,
            [0, 1, X, X, 2, 3, 4, X, X, X, X, X, 6, 8]
        );
        assert_eq!(
            convention("dtrsm", true).layout().places,
            [1, 2, 3, 4, 5, 6, X, X, X, X, X, X, 7, X]
        );
        assert_eq!(
            convention("zheevd", false).layout().places,
            [0, 1, X, X, X, 2, X, X, 7, 9, 11, X, X, X]
        );
    }

    #[test]
    fn an_operand_has_at_least_the_entries_of_its_extents() {
        for (routine, flags) in
            Routine::all().flat_map(|it| [b"LL", b"RT", b"TN"].map(|flags| (it, flags)))
        {
            let shape = Shape::new(routine, flags, 30, 20, 7);
            let extents = convention(&routine.to_string(), false).layout().extents;
            for (name, extents) in Shape::OPERANDS.into_iter().zip(extents) {
                let entries: u64 = extents
                    .iter()
                    .map(|&it| [30, 20, 7, 20][usize::from(it)])
                    .product();
                let array = routine.operand(name);
                assert!(
                    array.is_none_or(|it| entries <= (it.rows)(&shape) * (it.cols)(&shape)),
                    "{shape:?}"
                );
            }
        }
    }

    #[test]
    fn a_real_cblas_scalar_takes_no_place() {
        let place = |name| convention(name, true).layout().places[Layout::SIZES + 3];
        assert_eq!(
            ["dgemm_batch_strided", "zgemm_batch_strided", "dgemm_batch"].map(place),
            [15, 17, 15]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn any_arguments_give_a_valid_shape_or_none(
            number in 0..Routine::INDEXES as u32 * 4,
            flags in prop::array::uniform4(prop::sample::select(b"NLUVAI\0o\x79".to_vec())),
            sizes in prop::array::uniform4((any::<u64>(), 0..64_u32).prop_map(|(size, shift)| size >> shift)),
        ) {
            let key = Key { flags, sizes, ..Key::default() };
            if let Some(shape) = Convention::from_number(number).and_then(|c| c.shape(&key)) {
                prop_assert!(shape.ops().is_finite() && shape.m.max(shape.n).max(shape.k) <= Shape::MAX_SIZE);
            }
        }
    }
}
