//! One call's dealings with the caller's arrays: loading inputs, storing results, and putting the
//! inputs back if anything fails on the way.

use std::cell::RefCell;

use gpu_offload_call::{Call, Number, NumberType, View};
use gpu_offload_common::table::{Access, Element};
use gpu_offload_common::{Precision, Reason, Shape};
use gpu_offload_kernels::{Kernel, Named};

use crate::cuda::Step;
use crate::fault::{Result, require};
use crate::gpu::Gpu;
use crate::matrix::Matrix;
use crate::transfer::{Part, Peak, Pending, Undo};

/// A call under way.
pub struct Job<'a> {
    pub gpu: &'a Gpu,
    pub call: &'a Call,
    pub shape: &'a Shape,
    pub precision: Precision,
    undo: RefCell<Vec<(&'static str, Undo)>>,
    touching: RefCell<Vec<Pending>>,
}

impl<'a> Job<'a> {
    /// Runs `body`. Unless it succeeds, the inputs are put back, also when it panics.
    pub fn run(gpu: &'a Gpu, call: &'a Call, body: fn(&Job) -> Result<()>) -> Result<()> {
        let (shape, undo, touching) = (call.shape(), RefCell::default(), RefCell::default());
        let job = Self {
            gpu,
            call,
            shape,
            precision: shape.routine.precision,
            undo,
            touching,
        };
        let _threads = gpu.copy_pool.start_threads();
        gpu.copy_pool.plan_for(shape.bytes());
        if call.has("info") {
            job.put("info", [0.0]);
        }
        body(&job)?;
        job.spoil_consumed();
        job.undo.take();
        Ok(())
    }

    /// Changes the first entry of an input that LAPACK destroys and that got no result. Programs,
    /// such as SciPy's tests, look for a change to see whether their array was used in place.
    fn spoil_consumed(&self) {
        for arg in self.shape.routine.args() {
            let consumed = arg.array().is_some_and(|it| it.access == Access::Consumed);
            if consumed && !self.is_saved(arg.name) {
                let input = self.call.view(arg.name);
                let first = input.get(0, 0).re;
                input.set(0, 0, if first == 0.0 { 1.0 } else { -first });
            }
        }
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
        self.gpu.kernels.launch(self.precision, kernel)
    }

    /// The rows and columns of the argument `a`.
    pub fn sizes(&self) -> (usize, usize) {
        let a = self.call.view("a");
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
        let bytes = matrix.rows() * matrix.cols() * self.precision.bytes();
        self.gpu.stream.clear(matrix.address(), bytes)
    }

    /// Makes room for an array and starts loading `part` of it. The other triangle becomes zero.
    pub fn start_loading(&self, host: View, part: Part) -> Result<(Matrix, Pending)> {
        let (rows, cols) = (host.rows(), host.cols());
        let device = if part == Part::Whole {
            Matrix::new(&self.gpu.pool, rows, cols, host.number())
        } else {
            self.zeros(rows, cols)
        }?;
        self.gpu.stream.finish()?;
        let loading = self.gpu.copy_pool.upload(host, part, &device, None);
        Ok((device, loading))
    }

    /// Loads a LAPACK input, with its largest entry.
    ///
    /// LAPACK rescales a matrix whose squares could overflow or underflow, and defines what a NaN
    /// does; cuSOLVER does neither, so such input is declined.
    pub fn load(&self, host: View, part: Part) -> Result<(Matrix, f64)> {
        let (device, loading) = self.start_loading(host, part)?;
        let peak = finite(loading.wait()?)?;
        self.require_moderate(peak).map(|()| (device, peak))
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
        Ok(self.load(self.call.view(name), Part::Whole)?.0)
    }

    /// Says that `part` of the argument `name` is about to get a result. While the GPU computes, an
    /// input is then saved and a pure output's pages are faulted in.
    pub fn prepare_output(&self, name: &'static str, part: Part) -> Result<()> {
        if self.is_saved(name) {
            return Ok(());
        }
        self.prepare_outputs(name, &[self.call.view(name)], part)
    }

    /// Likewise for `hosts`, the arrays that make up that argument.
    pub fn prepare_outputs(&self, name: &'static str, hosts: &[View], part: Part) -> Result<()> {
        if self.reads(name) {
            let undo = Undo::begin(&self.gpu.copy_pool, &self.gpu.host_pool, hosts, part)?;
            self.undo.borrow_mut().push((name, undo));
            return Ok(());
        }
        let whole = hosts.iter().filter(|_| part == Part::Whole);
        self.touching
            .borrow_mut()
            .extend(whole.filter_map(|&host| self.gpu.copy_pool.touch(host)));
        Ok(())
    }

    /// In place of [`Job::prepare_output`], for the one input whose blocks are overwritten while the GPU
    /// works on others: gives the array that their uploads are to save them in.
    pub fn prepare_output_by_blocks(&self, name: &'static str, part: Part) -> Result<View> {
        let undo = Undo::vacant(&self.gpu.host_pool, &[self.call.view(name)], part)?;
        let backup = undo.backup();
        self.undo.borrow_mut().push((name, undo));
        Ok(backup)
    }

    /// If there is such an input, says how many of its rows and columns, from the first, are saved.
    pub fn note_saved(&self, rows: usize, cols: usize) {
        let mut all = self.undo.borrow_mut();
        all.iter_mut().for_each(|(_, undo)| undo.reach(rows, cols));
    }

    /// Whether the routine reads what the array `name` holds.
    pub fn reads(&self, name: &str) -> bool {
        let arg = self.shape.routine.args().find(|arg| arg.name == name);
        match arg.and_then(|arg| arg.array()).map(|array| array.access) {
            Some(Access::Out) => false,
            Some(Access::Update) => self.call.scalar("beta") != Number::ZERO,
            _ => true,
        }
    }

    fn is_saved(&self, name: &str) -> bool {
        self.undo.borrow().iter().any(|(other, _)| *other == name)
    }

    /// Starts storing a result in `host`, a block of an array that was announced with [`Job::prepare_output`].
    pub fn start_storing(&self, device: &Matrix, part: Part, host: View) -> Result<Pending> {
        self.undo
            .borrow_mut()
            .iter_mut()
            .try_for_each(|(_, undo)| undo.secure())?;
        self.gpu.stream.finish()?;
        Ok(self.gpu.copy_pool.download(device, part, host))
    }

    /// Stores a result in the top left corner of the argument `name`.
    pub fn store(&self, device: &Matrix, part: Part, name: &'static str) -> Result<()> {
        if self.reads(name) {
            self.prepare_output(name, part)?;
        }
        let host = self
            .call
            .view(name)
            .block(0..device.rows(), 0..device.cols());
        finite(self.start_storing(device, part, host)?.wait()?).map(drop)
    }

    /// A column on the device.
    pub fn send(
        &self,
        values: impl IntoIterator<Item = impl Into<Number>>,
        number: NumberType,
    ) -> Result<Matrix> {
        let mut bytes = Vec::new();
        for value in values {
            bytes.extend_from_slice(&number.encode(value.into()).to_le_bytes()[..number.bytes()]);
        }
        // SAFETY: the vector has that many numbers, and outlives the copy.
        let host =
            unsafe { View::packed(bytes.as_mut_ptr(), bytes.len() / number.bytes(), 1, number) };
        let (device, loading) = self.start_loading(host, Part::Whole)?;
        finite(loading.wait()?)?;
        Ok(device)
    }

    /// The entries of a small matrix, column by column.
    pub fn fetch(&self, device: &Matrix) -> Result<Vec<Number>> {
        let number = device.number();
        let mut bytes = vec![0; device.rows() * device.cols() * number.bytes()];
        // SAFETY: the vector has room for them, and outlives the copy.
        let host =
            unsafe { View::packed(bytes.as_mut_ptr(), device.rows(), device.cols(), number) };
        self.gpu.stream.finish()?;
        finite(
            self.gpu
                .copy_pool
                .download(device, Part::Whole, host)
                .wait()?,
        )?;
        Ok(bytes
            .chunks_exact(number.bytes())
            .map(|entry| number.decode(entry))
            .collect())
    }

    /// Writes the first entries of `name`. Nothing puts them back, so if it is an input too, this must
    /// come after all that can fail.
    pub fn put(&self, name: &str, values: impl IntoIterator<Item = impl Into<Number>>) {
        let host = self.call.view(name);
        values
            .into_iter()
            .enumerate()
            .for_each(|(row, value)| host.set(row, 0, value));
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        for (_, undo) in self.undo.take() {
            undo.restore(&self.gpu.copy_pool);
        }
    }
}

/// Where NaN and infinity go, and which floating-point flags they raise, is the CPU library's to say.
pub fn finite(peak: Peak) -> Result<f64> {
    require(peak.0.is_finite(), Reason::NotFinite).map(|()| peak.0)
}

/// Waits for transfers, whose numbers must all be finite.
pub fn arrive(transfers: impl IntoIterator<Item = Pending>) -> Result<()> {
    transfers
        .into_iter()
        .try_for_each(|transfer| finite(transfer.wait()?).map(drop))
}
