//! What the services and the tasks share.

pub mod claims;
pub mod host_imex;
mod shared;

pub use shared::Context;
