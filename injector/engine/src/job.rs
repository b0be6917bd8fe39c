//! One call's dealings with the client's arrays: loading inputs and storing results.

use std::cell::RefCell;

use gpu_offload_call::{Diagonal, Number, NumberType, Part, RemoteArray, RemoteCall};
use gpu_offload_common::table::Element;
use gpu_offload_common::{Precision, Reason, Shape};
use gpu_offload_cuda::{Direction, Matrix, Result, Step, require};
use gpu_offload_kernels::copy::CopyPart;
use gpu_offload_kernels::{Kernel, Named};
use gpu_offload_protocol::server::Task;

use crate::host_matrix::HostMatrix;
use crate::link::{Pending, Staging, arrive, finite};
use crate::operands::Operands;
use crate::worker::Worker;

/// A call under way. If it fails, the client puts its inputs back.
pub struct Job<'a> {
    pub gpu: &'a Worker,
    pub call: &'a RemoteCall,
    pub operands: &'a Operands<'a>,
    staging: &'a Staging,
    pub shape: &'a Shape,
    pub precision: Precision,
    /// The arguments that the client has been told to expect a result in.
    prepared: RefCell<Vec<&'static str>>,
    /// What need only have reached the client by the end.
    unawaited: RefCell<Vec<Pending>>,
}

impl<'a> Job<'a> {
    pub fn new(
        gpu: &'a Worker,
        call: &'a RemoteCall,
        staging: &'a Staging,
        operands: &'a Operands<'a>,
    ) -> Self {
        let shape = call.shape();
        Self {
            gpu,
            call,
            operands,
            staging,
            shape,
            precision: shape.routine.precision,
            prepared: RefCell::default(),
            unawaited: RefCell::default(),
        }
    }

    /// Ends it with the `result` of its routine.
    pub fn finish(self, result: Result<()>) -> Result<()> {
        result.and_then(|()| arrive(self.unawaited.take()))
    }

    /// The routine's own type.
    pub fn own(&self) -> NumberType {
        NumberType::Float(self.precision)
    }

    /// The real type of its precision.
    pub fn real(&self) -> NumberType {
        NumberType::of(Element::Real, self.precision, false)
    }

    /// The distance from 1 to the next number.
    pub fn epsilon(&self) -> f64 {
        if self.precision.is_double() {
            f64::EPSILON
        } else {
            f32::EPSILON.into()
        }
    }

    /// Declines if cuSOLVER refuses a step at these sizes, or if its matrix and workspace alone do
    /// not fit the device. A body asks this before it moves anything.
    pub fn require_room(&self, step: Step, rows: usize, cols: usize) -> Result<()> {
        let needs = self.gpu.solver()?.needs(step, self.precision, rows, cols)?;
        let sizes = [rows * cols * self.precision.bytes(), needs.device];
        require(
            self.gpu.pool.has_room_for(sizes.into_iter())?,
            Reason::OutOfMemory,
        )
    }

    /// Queues one of our kernels, in the routine's precision.
    pub fn launch(&self, kernel: impl Kernel + Named) -> Result<()> {
        self.gpu
            .kernels
            .launch(self.gpu.stream, self.precision, kernel)
    }

    /// The rows and columns of the argument `a`.
    pub fn sizes(&self) -> (usize, usize) {
        let a = self.call.array("a");
        (a.rows(), a.cols())
    }

    /// A matrix in the routine's type, holding anything.
    pub fn matrix(&self, rows: usize, cols: usize) -> Result<Matrix> {
        Matrix::new(&self.gpu.pool, rows, cols, self.own())
    }

    pub fn zeros(&self, rows: usize, cols: usize) -> Result<Matrix> {
        let matrix = self.matrix(rows, cols)?;
        self.clear(&matrix).map(|()| matrix)
    }

    /// Sets a matrix with no padding to zero.
    pub fn clear(&self, matrix: &Matrix) -> Result<()> {
        let bytes = matrix.rows() * matrix.cols() * matrix.number().bytes();
        self.gpu.stream.clear(matrix.address(), bytes)
    }

    /// Loads a LAPACK input, with its largest entry.
    ///
    /// LAPACK rescales a matrix whose squares could overflow or underflow, and defines what a NaN
    /// does; cuSOLVER does neither, so such input is declined. The other triangle becomes zero.
    pub fn load(&self, host: RemoteArray, part: Part) -> Result<(Matrix, f64)> {
        let device = Matrix::new(&self.gpu.pool, host.rows(), host.cols(), host.number)?;
        let peak = if self.operands.is_tagged(host) {
            self.copy_part(&self.operands.read_only(host, part)?, part, &device)?
        } else {
            if part != Part::Whole {
                self.clear(&device)?;
            }
            self.gpu.stream.finish()?;
            finite(self.operands.upload(host, part, &device).wait()?)?
        };
        self.require_moderate(peak).map(|()| (device, peak))
    }

    /// Gives `target` what an upload of `part` of `source` would, and finds its largest entry.
    fn copy_part(&self, source: &Matrix, part: Part, target: &Matrix) -> Result<f64> {
        let peaks = self.matrix(source.cols(), 1)?;
        self.launch(CopyPart {
            target: target.array(),
            source: source.array(),
            peaks: peaks.array(),
            above: !matches!(part, Part::Lower(_)),
            below: !matches!(part, Part::Upper(_)),
            is_unit: part.diagonal() == Diagonal::Unit,
            is_real: part.diagonal() == Diagonal::Real,
        })?;
        Ok(self
            .fetch(&peaks)?
            .iter()
            .map(|it| it.re)
            .fold(0.0, f64::max))
    }

    /// Declines a matrix whose largest entry is outside the range that LAPACK leaves unscaled.
    pub fn require_moderate(&self, peak: f64) -> Result<()> {
        let tiniest = if self.precision.is_double() {
            f64::MIN_POSITIVE
        } else {
            f32::MIN_POSITIVE.into()
        };
        let least = tiniest.sqrt() / self.epsilon();
        require(
            peak == 0.0 || (least..=1.0 / least).contains(&peak),
            Reason::ExtremeScale,
        )
    }

    /// Loads the whole of the argument `name`.
    pub fn load_whole(&self, name: &str) -> Result<Matrix> {
        Ok(self.load(self.call.array(name), Part::Whole)?.0)
    }

    /// The entries of a small array of the client's, column by column.
    pub fn read(&self, host: RemoteArray) -> Result<Vec<Number>> {
        Ok(decode(&self.staging.read(host)?, host.number))
    }

    /// Says that `part` of the argument `name` is about to get a result. While the GPU computes, the
    /// client then saves an input, or takes a pure output's page faults.
    pub fn prepare_output(&self, name: &'static str, part: Part) -> Result<()> {
        const WORTH_PAGE_FAULTS: usize = 4 << 20;
        let host = self.call.array(name);
        if self.prepared.borrow().contains(&name) {
            return Ok(());
        }
        self.prepared.borrow_mut().push(name);
        let instruct = || self.staging.instruct(Task::PrepareOutput, host, part);
        if self.call.reads(name) {
            instruct().wait()?;
        } else if part == Part::Whole && host.bytes() >= WORTH_PAGE_FAULTS {
            self.unawaited.borrow_mut().push(instruct());
        }
        Ok(())
    }

    /// In place of [`Job::prepare_output`], before an input is uploaded whose blocks are overwritten
    /// while the GPU works on others. Each must be uploaded once, and before it gets its result.
    pub fn prepare_output_by_blocks(&self, name: &'static str, part: Part) -> Result<()> {
        self.prepared.borrow_mut().push(name);
        self.staging
            .instruct(Task::SaveOnGather, self.call.array(name), part)
            .wait()
            .map(drop)
    }

    /// Starts storing a result in `host`, a block of an array that was announced with [`Job::prepare_output`].
    pub fn start_storing(&self, device: &Matrix, part: Part, host: RemoteArray) -> Result<Pending> {
        self.operands.discard_result(host);
        // The routine may go on to change the matrix, so a copy is kept.
        if self.operands.wants_result(host)
            && let Ok(copy) = self.matrix(device.rows(), device.cols())
        {
            self.gpu.blas.add(1.0, (device, b'N'), 0.0, &copy)?;
            self.operands.keep_result(host, part, &copy);
        }
        self.gpu.stream.finish()?;
        Ok(self.staging.download(device, part, host))
    }

    /// Stores a result in the top left corner of the argument `name`.
    pub fn store(&self, device: &Matrix, part: Part, name: &'static str) -> Result<()> {
        if self.call.reads(name) {
            self.prepare_output(name, part)?;
        }
        let host = self
            .call
            .array(name)
            .block(0..device.rows(), 0..device.cols());
        arrive([self.start_storing(device, part, host)?])
    }

    /// A column on the device.
    pub fn send(
        &self,
        values: impl IntoIterator<Item = impl Into<Number>>,
        number: NumberType,
    ) -> Result<Matrix> {
        let values = Vec::from_iter(values);
        let device = Matrix::new(&self.gpu.pool, values.len(), 1, number)?;
        self.fill(&device, values).map(|()| device)
    }

    /// Gives a small matrix these entries, column by column.
    pub fn fill(
        &self,
        device: &Matrix,
        values: impl IntoIterator<Item = impl Into<Number>>,
    ) -> Result<()> {
        let mut bytes = encode(values, device.number());
        all_finite(decode(&bytes, device.number()))?;
        self.gpu
            .stream
            .copy(Direction::Up, &mut bytes, device.rectangle())
    }

    /// The entries of a small matrix, column by column.
    pub fn fetch(&self, device: &Matrix) -> Result<Vec<Number>> {
        let mut bytes = vec![0; device.rows() * device.cols() * device.number().bytes()];
        self.gpu
            .stream
            .copy(Direction::Down, &mut bytes, device.rectangle())?;
        all_finite(decode(&bytes, device.number()))
    }

    /// A copy of a large matrix.
    pub fn fetch_whole(&self, device: &Matrix) -> Result<HostMatrix> {
        HostMatrix::fetch(self.gpu.stream, device)
    }

    /// Sets the first entries of `name`, if the call succeeds. `info` is zero unless it is set here.
    pub fn put(&self, name: &str, values: impl IntoIterator<Item = impl Into<Number>>) {
        let host = self.call.array(name);
        self.operands.discard_result(host);
        let bytes = encode(values, host.number);
        let host = host.block(0..bytes.len() / host.number.bytes(), 0..1);
        self.unawaited
            .borrow_mut()
            .push(self.staging.commit(bytes, host));
    }
}

fn encode(values: impl IntoIterator<Item = impl Into<Number>>, number: NumberType) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        bytes.extend_from_slice(&number.encode(value.into()).to_le_bytes()[..number.bytes()]);
    }
    bytes
}

fn decode(bytes: &[u8], number: NumberType) -> Vec<Number> {
    bytes
        .chunks_exact(number.bytes())
        .map(|entry| number.decode(entry))
        .collect()
}

fn all_finite(values: Vec<Number>) -> Result<Vec<Number>> {
    require(values.iter().all(|it| it.is_finite()), Reason::NotFinite).map(|()| values)
}
