//! The rules of admission: a pure function from a Pod to a JSON patch, and the checks of workloads.

mod affinity;
pub mod check;
mod gang_limit;
pub mod hand_written;
mod misplaced;
pub mod mutate;
mod nvidia;
mod patch;
mod placement;
mod policy;
pub mod second_channel;
pub mod template;
mod update;

pub use policy::Policy;
pub use update::check_update;
