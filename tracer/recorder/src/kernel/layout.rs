//! The routine table in the form that the kernel program reads, and its answers in the table's.

use gpu_offload_common::table::{Kind, Size};
use gpu_offload_common::{Routine, Shape};
use gpu_offload_ebpf::{Key, Layout, MAX_LAYOUTS, layout_of};

/// The most bytes that the operands of a call can take: all of a process's address space.
const MAX_FOOTPRINT: f64 = (1_u64 << 47) as f64;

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
        let (mut flags, mut work) = (0..Layout::SIZES, Layout::WORK..Layout::ARGS);
        // CBLAS puts the storage order first. Its real scalars take no integer register, but they
        // come after every flag and size.
        for (arg, place) in self.routine.args().zip(u8::from(self.cblas)..) {
            let index = match arg.kind {
                Kind::Flag(_) => flags.next(),
                Kind::Size(Size::M) => Some(Layout::SIZES),
                Kind::Size(Size::N) => Some(Layout::SIZES + 1),
                Kind::Size(Size::K) => Some(Layout::SIZES + 2),
                Kind::WorkLen => work.next(),
                _ => None,
            };
            if let Some(index) = index {
                places[index] = place;
            }
        }
        Layout {
            routine: self.routine.index() as u16,
            places,
            by_value: self.cblas.into(),
            wide: self.wide.into(),
        }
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
        let [m, n, k] = key.sizes;
        let shape = Shape::new(self.routine, &key.flags.map(letter), m, n, k);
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
            [0, 1, X, X, 2, 3, 4, X, X, X]
        );
        assert_eq!(
            convention("dtrsm", true).layout().places,
            [1, 2, 3, 4, 5, 6, X, X, X, X]
        );
        assert_eq!(
            convention("zheevd", false).layout().places,
            [0, 1, X, X, X, 2, X, 7, 9, 11]
        );
    }

    #[test]
    fn no_argument_that_is_read_follows_a_cblas_scalar() {
        for routine in Routine::all().filter(|routine| routine.has_cblas()) {
            let mut rest = routine
                .args()
                .skip_while(|arg| !matches!(arg.kind, Kind::Scalar(_)));
            assert!(
                !rest.any(|arg| matches!(arg.kind, Kind::Flag(_) | Kind::Size(_))),
                "{routine}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::property_config(5000))]

        #[test]
        fn any_arguments_give_a_valid_shape_or_none(
            number in 0..Routine::INDEXES as u32 * 4,
            flags in prop::array::uniform4(prop::sample::select(b"NLUVAI\0o\x79".to_vec())),
            sizes in prop::array::uniform3((any::<u64>(), 0..64_u32).prop_map(|(size, shift)| size >> shift)),
        ) {
            let key = Key { flags, sizes, ..Key::default() };
            if let Some(shape) = Convention::from_number(number).and_then(|c| c.shape(&key)) {
                prop_assert!(shape.ops().is_finite() && shape.m.max(shape.n).max(shape.k) <= Shape::MAX_SIZE);
            }
        }
    }
}
