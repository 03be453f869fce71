//! The admission webhook: a pure function from a Pod to a JSON patch, and a thin server around it.

mod affinity;
pub mod check;
#[cfg(feature = "server")]
pub mod metrics;
mod misplaced;
pub mod mutate;
mod patch;
mod placement;
#[cfg(feature = "server")]
pub mod review;
#[cfg(feature = "server")]
pub mod server;
pub mod template;
