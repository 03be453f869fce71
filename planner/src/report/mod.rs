//! What users are told: Events, each ComputeDomain's status, forecasts and the overview.

pub mod ailments;
mod event;
mod forecast;
mod memory;
mod milestones;
mod nodes;
pub mod overview;
mod pods;
mod preemption;
mod recovery;
mod status;
mod tell;
mod trouble;
mod wording;

pub use event::{Event, Topic};
pub use forecast::{Departure, Forecast};
pub(crate) use memory::Memory;
pub use memory::OutageCause;
pub use milestones::Milestone;
pub(crate) use nodes::without_its_driver;
pub(crate) use tell::report;
