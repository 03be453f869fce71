//! What Cliquet knows of workload controllers: where a Pod stands in its workload, and how large that is.

mod facts;
mod grouping;
mod kind;
mod position;
mod registry;
mod table;
pub mod templates;

pub(crate) use facts::SIZE_VARIABLES;
pub use facts::controller_of;
pub use kind::WorkloadKind;
pub use position::{Exclusive, Position, Role, WorkloadId};
pub use registry::Registry;
