//! What the router needs of whoever has intercepted a call.

use std::path::Path;

use gpu_offload_call::{Call, Refusal};
use gpu_offload_common::{Reason, Shape};

/// A call that is under way, in this process or in another.
pub trait Intercepted {
    /// Its shape, unchecked.
    fn shape(&self) -> Shape;

    /// The file that has the routine.
    fn library(&self) -> &'static Path;

    /// The address to which it returns, if that is known.
    fn caller(&self) -> usize {
        0
    }

    /// Whether that takes 64-bit integers, if this can be established.
    fn is_ilp64(&self) -> Option<bool>;

    /// The call, checked. If it is another process's, nothing may be kept or recorded, since that
    /// reads its arrays where they are.
    fn decode(&self, is_ilp64: bool) -> Result<Call, Refusal>;

    /// Whether the caller rounds to nearest.
    fn rounds_to_nearest(&self) -> bool;

    /// Makes a workspace query in the routine's own code.
    fn query(&self, query: &Call);

    /// The same call, on arrays in this process.
    fn fetch(&self, call: &Call) -> Result<Call, Reason> {
        Ok(*call)
    }

    /// Gives the caller what has been written to those: all of it, or else nothing.
    fn store(&self) -> Result<(), Reason> {
        Ok(())
    }
}
