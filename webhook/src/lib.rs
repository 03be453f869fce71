//! The admission webhook: a pure function from a Pod to a JSON patch, and a thin server around it.

mod affinity;
pub mod mutate;
mod patch;
mod placement;
pub mod review;
pub mod server;
