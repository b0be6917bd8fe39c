//! The driver: context, memory, streams and copies.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_offload_call::Piece;
use sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};

use crate::fault::{Fault, Result};
use crate::library::Library;
use crate::{call, search};

/// The initialised driver.
#[derive(Clone, Copy, Debug)]
pub struct Driver(Library);

/// A GPU, or a MIG slice of one, as CUDA shows it.
#[derive(Clone, Debug)]
pub struct Card {
    device: sys::CUdevice,
    /// Its model.
    pub name: String,
    /// Its PCI address, or that of the GPU which it is a slice of.
    pub pci_bus_id: String,
    /// Its compute capability, as major and minor.
    pub capability: (u32, u32),
    /// Whether it admits only one process at a time.
    pub is_exclusive: bool,
}

/// A card's primary context. It is never released.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    driver: Library,
    handle: sys::CUcontext,
}

/// A stream that waits for no other. It is never destroyed.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub(super) driver: Library,
    handle: sys::CUstream,
}

/// A mark in a stream. It is never destroyed.
#[derive(Debug)]
pub struct Event {
    driver: Library,
    handle: sys::CUevent,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Context {}
// SAFETY: and several at once.
unsafe impl Sync for Context {}
// SAFETY: likewise a stream.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: and any event.
unsafe impl Send for Event {}

/// A thread's visit to a context.
pub struct Current {
    driver: Library,
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the device.
    Up,
    /// From it.
    Down,
}

/// Columns in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Rectangle {
    /// Where it begins.
    pub address: u64,
    /// The length of a column.
    pub column_bytes: usize,
    /// The distance from one to the next.
    pub stride_bytes: usize,
    /// How many there are.
    pub cols: usize,
}

impl Rectangle {
    /// A piece of it, where an entry takes `entry_bytes`.
    pub fn block(self, piece: &Piece, entry_bytes: usize) -> Self {
        let offset = piece.cols.start * self.stride_bytes + piece.rows.start * entry_bytes;
        Self {
            address: self.address + offset as u64,
            column_bytes: piece.rows.len() * entry_bytes,
            cols: piece.cols.len(),
            ..self
        }
    }
}

impl Driver {
    /// Loads and initialises it.
    pub fn load() -> Result<Self> {
        let library = search::driver().ok_or(Fault::Missing("libcuda.so.1"))?;
        // SAFETY: it takes no pointer.
        unsafe { call!(library, cuInit(0)) }?;
        Ok(Self(library))
    }

    /// The newest CUDA that it runs, as major and minor.
    pub fn version(self) -> Result<(u32, u32)> {
        let mut version = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.0, cuDriverGetVersion(&raw mut version)) }?;
        Ok((version as u32 / 1000, version as u32 % 1000 / 10))
    }

    /// The cards that it shows. Asking needs no context.
    pub fn cards(self) -> Result<Vec<Card>> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.0, cuDeviceGetCount(&raw mut count)) }?;
        (0..count.max(1))
            .map(|ordinal| self.card(ordinal))
            .collect()
    }

    fn card(self, ordinal: c_int) -> Result<Card> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_MODE as MODE,
        };
        const ROOM: c_int = 128;
        let (mut device, mut values, mut texts) = (0, [0; 3], [[0_u8; ROOM as usize + 1]; 2]);
        // SAFETY: each writes one integer, or at most `ROOM` bytes.
        unsafe {
            call!(self.0, cuDeviceGet(&raw mut device, ordinal))?;
            for (value, attribute) in values.iter_mut().zip([MAJOR, MINOR, MODE]) {
                call!(self.0, cuDeviceGetAttribute(value, attribute, device))?;
            }
            call!(
                self.0,
                cuDeviceGetName(texts[0].as_mut_ptr().cast(), ROOM, device)
            )?;
            call!(
                self.0,
                cuDeviceGetPCIBusId(texts[1].as_mut_ptr().cast(), ROOM, device)
            )?;
        }
        let text = |bytes: [u8; _]| {
            CStr::from_bytes_until_nul(&bytes)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let ([name, pci_bus_id], [major, minor, mode]) =
            (texts.map(text), values.map(c_int::cast_unsigned));
        let is_exclusive = mode == sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as u32;
        Ok(Card {
            device,
            name,
            pci_bus_id,
            capability: (major, minor),
            is_exclusive,
        })
    }

    /// A card's primary context.
    pub fn context(self, card: &Card) -> Result<Context> {
        // Threads that wait for the GPU then leave their cores to clients that have work.
        let (flags, mut handle) = (sys::CUctx_flags::CU_CTX_SCHED_YIELD as u32, null_mut());
        // SAFETY: the second writes one handle.
        unsafe {
            call!(self.0, cuDevicePrimaryCtxSetFlags_v2(card.device, flags))?;
            call!(
                self.0,
                cuDevicePrimaryCtxRetain(&raw mut handle, card.device)
            )?;
        }
        Ok(Context {
            driver: self.0,
            handle,
        })
    }
}

impl Context {
    /// Makes it this thread's context for a while.
    pub fn enter(self) -> Result<Current> {
        // SAFETY: the context is retained.
        unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.handle)) }?;
        Ok(Current {
            driver: self.driver,
        })
    }

    /// Makes it this thread's context for good.
    pub fn bind(self) -> Result<()> {
        // SAFETY: the context is retained.
        unsafe { call!(self.driver, cuCtxSetCurrent(self.handle)) }
    }

    /// The device's free and total memory.
    pub fn memory(self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        unsafe { call!(self.driver, cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok((free, total))
    }

    /// Device memory, by its address.
    pub fn allocate(self, bytes: usize) -> Result<u64> {
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe { call!(self.driver, cuMemAlloc_v2(&raw mut address, bytes)) }?;
        Ok(address)
    }

    /// # Safety
    /// `address` came from [`Context::allocate`] and no work on it is submitted afterwards. The
    /// driver waits for work that is under way.
    pub unsafe fn free(self, address: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.driver, cuMemFree_v2(address)) }
    }

    /// Page-locks host memory, which the GPU can then copy by itself.
    ///
    /// # Safety
    /// It stays mapped until [`Context::unpin`].
    pub unsafe fn pin(self, start: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self.driver, cuMemHostRegister_v2(start.cast(), bytes, 0)) }
    }

    /// Undoes [`Context::pin`].
    pub fn unpin(self, start: *mut u8) -> Result<()> {
        let start = start.cast();
        // SAFETY: the driver only looks the address up.
        unsafe { call!(self.driver, cuMemHostUnregister(start)) }
    }

    /// A new event.
    pub fn event(self) -> Result<Event> {
        let (driver, mut handle) = (self.driver, null_mut());
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuEventCreate(&raw mut handle, flags)) }?;
        Ok(Event { driver, handle })
    }

    /// A new stream.
    pub fn stream(self) -> Result<Stream> {
        let mut handle = null_mut();
        // SAFETY: it writes one handle.
        unsafe {
            call!(
                self.driver,
                cuStreamCreate(
                    &raw mut handle,
                    sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32
                )
            )
        }?;
        Ok(Stream {
            driver: self.driver,
            handle,
        })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let mut ours = null_mut();
        // SAFETY: this undoes `enter`. If it fails, the next `enter` covers the context up.
        let _ = unsafe { call!(self.driver, cuCtxPopCurrent_v2(&raw mut ours)) };
    }
}

impl Event {
    /// Moves it to the end of what has been submitted to `stream`.
    pub fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both exist.
        unsafe { call!(self.driver, cuEventRecord(self.handle, stream.handle)) }
    }

    /// Whether its stream has reached it.
    pub fn has_passed(&self) -> Result<bool> {
        const NOT_READY: u32 = sys::CUresult::CUDA_ERROR_NOT_READY as u32;
        // SAFETY: the event exists.
        match unsafe { call!(self.driver, cuEventQuery(self.handle)) } {
            Err(Fault::Status(_, NOT_READY)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}

impl Stream {
    pub(super) fn handle<T>(self) -> *mut T {
        self.handle.cast()
    }

    /// Waits for everything submitted to it.
    pub fn finish(self) -> Result<()> {
        // SAFETY: the stream exists.
        unsafe { call!(self.driver, cuStreamSynchronize(self.handle)) }
    }

    /// Sets device memory to zero.
    pub fn clear(self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: it touches no host memory.
        unsafe { call!(self.driver, cuMemsetD8Async(address, 0, bytes, self.handle)) }
    }

    /// Copies between packed columns in ordinary memory and the device, after its earlier work.
    pub fn copy(self, direction: Direction, host: &mut [u8], device: Rectangle) -> Result<()> {
        assert!(host.len() == device.column_bytes * device.cols);
        if host.is_empty() {
            return Ok(());
        }
        if direction == Direction::Down {
            // The copy itself would wait too, but might hold other threads' calls up meanwhile.
            self.finish()?;
        }
        // SAFETY: `host` is that long, and CUDA has done with memory that is not pinned when it returns.
        unsafe { self.start_copy(direction, host.as_mut_ptr(), device) }
    }

    /// Starts a copy between packed columns in `host` and the device.
    ///
    /// # Safety
    /// `host` has room for them, stays allocated, and is not used until the copy has ended.
    pub unsafe fn start_copy(
        self,
        direction: Direction,
        host: *mut u8,
        device: Rectangle,
    ) -> Result<()> {
        let Rectangle {
            address,
            column_bytes,
            stride_bytes,
            cols,
        } = device;
        let bytes = column_bytes * cols;
        let host = host.cast();
        let ends = [
            (CU_MEMORYTYPE_HOST, column_bytes),
            (CU_MEMORYTYPE_DEVICE, stride_bytes),
        ];
        let (source, target) = if direction == Direction::Up {
            (ends[0], ends[1])
        } else {
            (ends[1], ends[0])
        };
        #[rustfmt::skip]
        let strided = sys::CUDA_MEMCPY2D {
            srcMemoryType: source.0, srcPitch: source.1, srcHost: host, srcDevice: address,
            dstMemoryType: target.0, dstPitch: target.1, dstHost: host, dstDevice: address,
            srcXInBytes: 0, srcY: 0, srcArray: null_mut(), dstXInBytes: 0, dstY: 0, dstArray: null_mut(),
            WidthInBytes: column_bytes, Height: cols,
        };
        // SAFETY: the caller's promise.
        unsafe {
            match direction {
                _ if cols > 1 && stride_bytes != column_bytes => {
                    call!(
                        self.driver,
                        cuMemcpy2DAsync_v2(&raw const strided, self.handle)
                    )
                }
                Direction::Up => call!(
                    self.driver,
                    cuMemcpyHtoDAsync_v2(address, host, bytes, self.handle)
                ),
                Direction::Down => call!(
                    self.driver,
                    cuMemcpyDtoHAsync_v2(host, address, bytes, self.handle)
                ),
            }
        }
    }
}
