//! What users are told: Events, each ComputeDomain's status, forecasts and the overview.

pub mod ailments;
mod event;
mod evictions;
mod fleet;
mod forecast;
mod holdings;
mod memory;
mod milestones;
mod nodes;
pub mod overview;
mod pods;
mod preemption;
mod quota_trial;
mod recovery;
mod status;
mod tell;
mod trouble;
mod wording;

pub use event::{Event, Topic};
pub use fleet::rack_shapes;
pub use forecast::{Departure, Forecast};
pub use holdings::{Holdings, QuotaUse};
pub(crate) use memory::Memory;
pub use memory::OutageCause;
pub use milestones::Milestone;
pub(crate) use nodes::without_its_driver;
pub use quota_trial::{QuotaRefusal, QuotaTrial};
pub(crate) use tell::report;
