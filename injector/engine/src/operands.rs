//! The way by which every input reaches a routine: from the cache if it is there, and else from the client.

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;

use gpu_offload_call::{Diagonal, NumberType, Part, RemoteArray, RemoteCall};
use gpu_offload_common::Reason;
use gpu_offload_common::table::{Access, Kind};
use gpu_offload_cuda::{Matrix, Result, require};
use gpu_offload_protocol::server::{Keeping, Kept, Tag, columns_of};

use crate::cache::{Cache, Resident};
use crate::link::{Pending, Staging, arrive};
use crate::worker::Worker;

/// One call's inputs, and the results that it keeps. It holds the cache's matrices, and so must
/// outlive the work that is queued on them.
pub struct Operands<'a> {
    cache: &'a Cache,
    gpu: &'a Worker,
    staging: &'a Staging,
    tagged: RefCell<Vec<Tagged>>,
    spared_bytes: Cell<usize>,
}

/// An argument that the client has tagged.
struct Tagged {
    tag: Tag,
    /// Whether the routine writes it. The tag is then for what it leaves there.
    is_result: bool,
    resident: Option<Resident>,
    is_used: bool,
    is_changed: bool,
}

impl<'a> Operands<'a> {
    pub fn new(cache: &'a Cache, gpu: &'a Worker, staging: &'a Staging) -> Self {
        Self {
            cache,
            gpu,
            staging,
            tagged: RefCell::default(),
            spared_bytes: Cell::new(0),
        }
    }

    /// Finds what the cache has of a call's arguments, and makes room for the rest.
    pub fn look_up(&self, call: &RemoteCall, keeping: &Keeping) -> Result<()> {
        self.cache.forget(&keeping.forgotten);
        let (routine, mut tagged) = (call.shape().routine, self.tagged.borrow_mut());
        let (mut call_bytes, mut new_bytes) = (call.shape().device_bytes() as usize, 0_usize);
        for tag in &keeping.tags {
            let arg = routine
                .args()
                .nth(tag.argument)
                .ok_or(Reason::InvalidArgument)?;
            let Kind::Matrix(array) = arg.kind else {
                return Err(Reason::InvalidArgument.into());
            };
            let (host, is_result) = (call.array(arg.name), array.access != Access::In);
            require(
                tag.locate(host.region).is_some() && !routine.is_batch(),
                Reason::InvalidArgument,
            )?;
            let is_like = |Resident { matrix, .. }: &Resident| {
                !is_result
                    && (matrix.rows(), matrix.cols()) == tag.sizes
                    && matrix.number() == host.number
            };
            let resident = self.cache.get(tag.key).filter(is_like);
            // BLAS works on the kept matrix itself, and LAPACK beside it.
            if routine.has_cblas() {
                call_bytes =
                    call_bytes.saturating_sub(host.bytes() * usize::from(resident.is_some()));
            }
            new_bytes += host.bytes() * usize::from(resident.is_none());
            tagged.push(Tagged {
                tag: tag.clone(),
                is_result,
                resident,
                is_used: false,
                is_changed: false,
            });
        }
        if !self.cache.make_room(call_bytes, new_bytes)? {
            tagged.retain(|it| it.resident.is_some());
        }
        Ok(())
    }

    /// Ends a call that has succeeded, and whose stream is idle.
    pub fn finish(self) -> Kept {
        let mut keys = Vec::new();
        for tagged in self.tagged.take().into_iter().filter(|it| it.is_used) {
            keys.push(tagged.tag.key);
            if let Some(resident) = tagged.resident.filter(|_| tagged.is_changed) {
                self.cache.insert(tagged.tag.key, resident);
            }
        }
        Kept {
            keys,
            spared_bytes: self.spared_bytes.get() as u64,
        }
    }

    /// Starts sending `part` of `host`, for a routine that works while it arrives. See [`Staging::upload`].
    pub fn upload(&self, host: RemoteArray, part: Part, device: &Matrix) -> Pending {
        self.staging.upload(host, part, device)
    }

    /// A matrix that has `part` of `host`, all finite, and that must not be written.
    pub fn read_only(&self, host: RemoteArray, part: Part) -> Result<Matrix> {
        if let Some(matrix) = self.resident(host, part)? {
            return Ok(matrix);
        }
        let device = Matrix::new(&self.gpu.pool, host.rows(), host.cols(), host.number)?;
        self.gpu.stream.finish()?;
        arrive([self.upload(host, part, &device)])?;
        self.keep_input(host, part, &device);
        Ok(device)
    }

    /// The same, if the GPU has it already. What has changed since is sent first.
    pub fn resident(&self, host: RemoteArray, part: Part) -> Result<Option<Matrix>> {
        let Some(tagged) = &mut self.find(host, false) else {
            return Ok(None);
        };
        let tagged = &mut **tagged;
        let (tag, is_whole) = (&tagged.tag, tagged.tag.is_all_of(host.region));
        let Some((resident, (offset, bands))) =
            tagged.resident.as_mut().zip(tag.locate(host.region))
        else {
            return Ok(None);
        };
        let stale =
            Vec::from_iter(bands.filter(|&band| resident.versions[band] < tag.versions[band]));
        // Only a call that refers to every kept entry can have them sent again.
        let serves = match stale.is_empty() {
            true => {
                resident.part == Part::Whole || (is_whole && has(resident.part, part, host.number))
            }
            false => is_whole && resident.part == part,
        };
        if !serves {
            return Ok(None);
        }
        let matrix = resident
            .matrix
            .window(offset, host.region.sizes, tag.stride);
        let (mut sending, mut sent_cols) = (Vec::new(), 0);
        for run in stale.chunk_by(|one, next| one + 1 == *next) {
            let cols = columns_of(run[0]..run[run.len() - 1] + 1, host.cols());
            sent_cols += cols.len();
            for (rows, part) in blocks_of(part, host.rows(), &cols) {
                let device = matrix.block(rows.clone(), cols.clone());
                sending.push(self.upload(host.block(rows, cols.clone()), part, &device));
            }
        }
        arrive(sending)?;
        stale
            .iter()
            .for_each(|&band| resident.versions[band] = tag.versions[band]);
        (tagged.is_used, tagged.is_changed) = (true, tagged.is_changed || !stale.is_empty());
        let spared = host.block(0..host.rows(), sent_cols..host.cols()).bytes();
        self.spared_bytes.update(|it| {
            it + if part == Part::Whole {
                spared
            } else {
                spared / 2
            }
        });
        Ok(Some(matrix))
    }

    /// Whether the GPU has a copy of the matrix that `host` lies in, current or not.
    pub fn has_copy_of(&self, host: RemoteArray) -> bool {
        self.find(host, false)
            .is_some_and(|it| it.resident.is_some())
    }

    /// Whether the client wants an input kept, or has had it kept.
    pub fn is_tagged(&self, host: RemoteArray) -> bool {
        self.find(host, false).is_some()
    }

    /// Whether it wants a result kept, of which `host` is all.
    pub fn wants_result(&self, host: RemoteArray) -> bool {
        self.find(host, true)
            .is_some_and(|it| it.tag.is_all_of(host.region))
    }

    /// Offers `device`, to which `part` of `host` has been sent, and which stays as it is.
    pub fn keep_input(&self, host: RemoteArray, part: Part, device: &Matrix) {
        if let Some(mut tagged) = self.find(host, false) {
            tagged.keep(host, part, device);
        }
    }

    /// Likewise for one that has been stored there.
    pub fn keep_result(&self, host: RemoteArray, part: Part, device: &Matrix) {
        if let Some(mut tagged) = self.find(host, true) {
            tagged.keep(host, part, device);
        }
    }

    /// Notes that `host` is written, so that no earlier result stands for its argument.
    pub fn discard_result(&self, host: RemoteArray) {
        if let Some(mut tagged) = self.find(host, true) {
            (tagged.resident, tagged.is_used) = (None, false);
        }
    }

    fn find(&self, host: RemoteArray, is_result: bool) -> Option<RefMut<'_, Tagged>> {
        let is_it =
            |it: &&mut Tagged| (it.tag.argument, it.is_result) == (host.region.argument, is_result);
        RefMut::filter_map(self.tagged.borrow_mut(), |all| all.iter_mut().find(is_it)).ok()
    }
}

impl Tagged {
    fn keep(&mut self, host: RemoteArray, part: Part, device: &Matrix) {
        if self.tag.is_all_of(host.region) && device.is_packed() {
            let (matrix, versions) = (device.clone(), self.tag.versions.clone());
            self.resident = Some(Resident {
                matrix,
                part,
                versions,
            });
            (self.is_used, self.is_changed) = (true, true);
        }
    }
}

/// Whether the triangle `kept` has every entry that `wanted` refers to.
fn has(kept: Part, wanted: Part, number: NumberType) -> bool {
    let is_complex = matches!(number, NumberType::Float(it) if it.is_complex());
    let has_diagonal = match (kept.diagonal(), wanted.diagonal()) {
        (Diagonal::Stored, _) | (_, Diagonal::Unit) => true,
        (Diagonal::Real, wanted) => wanted == Diagonal::Real || !is_complex,
        (Diagonal::Unit, _) => false,
    };
    has_diagonal && std::mem::discriminant(&kept) == std::mem::discriminant(&wanted)
}

/// The rows of the blocks in which `part` of some columns travels. A triangle's begins on the diagonal.
fn blocks_of(
    part: Part,
    rows: usize,
    cols: &Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Part)> {
    let diagonal = cols.start.min(rows);
    let (above, from_diagonal) = match part {
        Part::Whole => (0..rows, 0..0),
        Part::Upper(_) => (0..diagonal, diagonal..rows),
        Part::Lower(_) => (0..0, diagonal..rows),
    };
    [(above, Part::Whole), (from_diagonal, part)]
        .into_iter()
        .filter(|(rows, _)| !rows.is_empty())
}
