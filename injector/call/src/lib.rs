//! A BLAS or LAPACK call as data: decoded from a caller's arguments, checked, copied, and handed
//! to a CPU library or to the GPU back end.

pub mod backend;
mod call;
mod decode;
mod example;
pub mod manners;
mod number;
mod owned;
mod provider;
mod view;
mod workspace;

pub use call::Call;
pub use decode::Refusal;
pub use number::{Number, NumberType};
pub use owned::OwnedCall;
pub use provider::Provider;
pub use view::View;
pub use workspace::WorkspaceAnswer;
