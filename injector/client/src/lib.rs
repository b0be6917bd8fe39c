//! The program's side of the server. It finds or starts one, makes calls through it, and copies the
//! program's arrays. Whatever becomes of the server, a call is either made or left as it was.

mod connection;
mod copy;
mod finder;
mod keep;
mod packages;
mod spawn;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use connection::{Connection, Start};
pub use finder::Finder;
pub use keep::{Keeper, Obstacle, Survey, check_kernel};
pub use packages::{cuda_folders, site_packages};

/// Locks a mutex whose contents are sound even after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
