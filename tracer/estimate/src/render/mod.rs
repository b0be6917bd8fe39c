//! Estimates and profiles for people to read.

mod html;
mod table;
mod tables;
mod text;
pub(crate) mod units;

pub use html::html;
pub use text::{break_even_text, text};
