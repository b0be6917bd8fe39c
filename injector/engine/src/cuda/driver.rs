//! The driver: context, memory, streams and copies.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys;
use sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};

use super::library::Library;
use super::{call, search};
use crate::fault::{Fault, Result};

/// What the copy threads call.
const COPYING: [&str; 7] = [
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpy2DAsync_v2",
    "cuEventRecord",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamSynchronize",
];

/// The initialised driver.
#[derive(Clone, Copy, Debug)]
pub struct Driver(Library);

/// A device's primary context, which the host shares if it uses CUDA itself. It is never released.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    driver: Library,
    device: sys::CUdevice,
    handle: sys::CUcontext,
    id: u64,
}

/// A stream that does not wait for the host's. It is never destroyed.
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
// SAFETY: and any stream.
unsafe impl Send for Stream {}
// SAFETY: and any event.
unsafe impl Send for Event {}

/// A thread's visit to a context.
pub struct Current {
    driver: Library,
    capture_mode: sys::CUstreamCaptureMode,
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

/// Columns in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Rectangle {
    pub address: u64,
    pub column_bytes: usize,
    pub stride_bytes: usize,
    pub cols: usize,
}

impl Driver {
    pub fn load() -> Result<Self> {
        let library = search::driver().ok_or(Fault::Missing("libcuda.so.1"))?;
        library.look_ahead(&COPYING);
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

    fn device(self, ordinal: u32) -> Result<sys::CUdevice> {
        let mut device = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.0, cuDeviceGet(&raw mut device, ordinal as c_int)) }?;
        Ok(device)
    }

    /// A device's compute capability, as major and minor. Asking needs no context.
    pub fn capability(self, ordinal: u32) -> Result<(u32, u32)> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
        };
        let (device, mut major, mut minor) = (self.device(ordinal)?, 0, 0);
        // SAFETY: each writes one integer.
        unsafe {
            call!(self.0, cuDeviceGetAttribute(&raw mut major, MAJOR, device))?;
            call!(self.0, cuDeviceGetAttribute(&raw mut minor, MINOR, device))?;
        }
        Ok((major as u32, minor as u32))
    }

    pub fn context(self, ordinal: u32) -> Result<Context> {
        let mut context = Context {
            driver: self.0,
            device: self.device(ordinal)?,
            handle: null_mut(),
            id: 0,
        };
        // SAFETY: it writes one handle.
        unsafe {
            call!(
                self.0,
                cuDevicePrimaryCtxRetain(&raw mut context.handle, context.device)
            )?;
        }
        context.id = context.present_id()?;
        Ok(context)
    }
}

impl Context {
    fn present_id(self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.driver, cuCtxGetId(self.handle, &raw mut id)) }?;
        Ok(id)
    }

    /// Makes it this thread's context for a while. Fails if the host has reset the device, which
    /// frees everything that was allocated here.
    pub fn enter(self) -> Result<Current> {
        if self.present_id()? != self.id {
            return Err(Fault::Status(
                "cuCtxGetId",
                sys::CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as u32,
            ));
        }
        // In the default mode, an allocation here would spoil a graph that the host is capturing.
        let mut capture_mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is retained, and the mode is exchanged for another of its type.
        unsafe {
            call!(self.driver, cuCtxPushCurrent_v2(self.handle))?;
            let relaxed = call!(
                self.driver,
                cuThreadExchangeStreamCaptureMode(&raw mut capture_mode)
            );
            let current = Current {
                driver: self.driver,
                capture_mode,
            };
            relaxed.map(|()| current)
        }
    }

    /// The device's model and its PCI address.
    pub fn names(self) -> Result<[String; 2]> {
        const ROOM: c_int = 128;
        let mut names = [[0_u8; ROOM as usize + 1]; 2];
        // SAFETY: each writes at most `ROOM` bytes.
        unsafe {
            call!(
                self.driver,
                cuDeviceGetName(names[0].as_mut_ptr().cast(), ROOM, self.device)
            )?;
            call!(
                self.driver,
                cuDeviceGetPCIBusId(names[1].as_mut_ptr().cast(), ROOM, self.device)
            )?;
        }
        Ok(names.map(|name| {
            CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        }))
    }

    /// The device's free and total memory.
    pub fn memory(self) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        unsafe { call!(self.driver, cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok((free, total))
    }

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

    /// Page-locked host memory, for good. Not write-combined, which would be slow to read.
    pub fn pinned(self, bytes: usize) -> Result<&'static mut [u8]> {
        let mut address = null_mut();
        // SAFETY: it writes the address of that many bytes, which are never freed.
        unsafe {
            call!(self.driver, cuMemHostAlloc(&raw mut address, bytes, 0))?;
            Ok(std::slice::from_raw_parts_mut(address.cast(), bytes))
        }
    }

    pub fn event(self) -> Result<Event> {
        let (driver, mut handle) = (self.driver, null_mut());
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuEventCreate(&raw mut handle, flags)) }?;
        Ok(Event { driver, handle })
    }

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
        // SAFETY: these undo `enter`. If they fail, CUDA is beyond use for the host as well.
        unsafe {
            let _ = call!(
                self.driver,
                cuThreadExchangeStreamCaptureMode(&raw mut self.capture_mode)
            );
            let _ = call!(self.driver, cuCtxPopCurrent_v2(&raw mut ours));
        }
    }
}

impl Event {
    /// Moves it to the end of what has been submitted to `stream`.
    pub fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both exist.
        unsafe { call!(self.driver, cuEventRecord(self.handle, stream.handle)) }
    }

    /// Whether its stream has yet to reach it. An error is left for [`Event::wait`] to find.
    pub fn is_awaited(&self) -> bool {
        // SAFETY: the event exists.
        unsafe { call!(self.driver, cuEventQuery(self.handle)) }.is_err()
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event exists.
        unsafe { call!(self.driver, cuEventSynchronize(self.handle)) }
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

    /// Starts a copy between packed columns in `host` and the device.
    ///
    /// # Safety
    /// `host` stays allocated, and is not used, until the copy has ended.
    pub unsafe fn start_copy(
        self,
        direction: Direction,
        host: &mut [u8],
        device: Rectangle,
    ) -> Result<()> {
        let Rectangle {
            address,
            column_bytes,
            stride_bytes,
            cols,
        } = device;
        let bytes = column_bytes * cols;
        let host = host[..bytes].as_mut_ptr().cast();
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
        // SAFETY: `host` has that many bytes, and the caller's promise covers the rest.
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
