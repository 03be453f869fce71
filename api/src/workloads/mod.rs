//! What Cliquet knows of workload controllers: where a Pod stands in its workload, and how large that is.

mod controller;
mod controllers;
mod described;
mod facts;
mod kind;
mod position;
mod ranks;
mod registry;
mod table;
pub mod templates;

pub(crate) use facts::SIZE_VARIABLES;
pub use facts::controller_of;
pub use kind::WorkloadKind;
pub use position::{Exclusive, Numbering, Position, Role, WorkloadId};
pub use registry::Registry;
