//! A BLAS or LAPACK call as data: decoded from a caller's arguments, checked, copied, and handed
//! to a CPU library or to the server.

mod batch;
mod call;
mod decode;
mod example;
pub mod host_state;
pub mod limits;
mod mapping;
mod number;
mod owned;
mod part;
mod provider;
mod remote;
mod view;
mod width;
mod workspace;

pub use call::Call;
pub use decode::Refusal;
pub use mapping::{Mapping, may_stay_mapped};
pub use number::{Number, NumberType};
pub use owned::OwnedCall;
pub use part::{Diagonal, Part, Piece};
pub use provider::Provider;
pub use remote::{Header, Region, RemoteArray, RemoteCall};
pub use view::View;
pub use width::{is_ilp64, lapack_is_ilp64, library_is_ilp64};
pub use workspace::WorkspaceAnswer;
