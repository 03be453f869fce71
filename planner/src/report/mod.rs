//! What users are told: Events, each ComputeDomain's status, forecasts and the overview.

mod event;
mod forecast;
mod memory;
mod milestones;
mod nodes;
pub mod overview;
mod pods;
mod preemption;
mod status;
mod tell;
mod wording;

pub use event::{Event, Topic};
pub use forecast::Forecast;
pub(crate) use memory::Memory;
pub use milestones::Milestone;
pub(crate) use nodes::beside_nvidias_driver;
pub(crate) use tell::report;
