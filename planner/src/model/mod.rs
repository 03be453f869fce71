//! The little that the planner needs of each API object, read once as it arrives.

mod budget;
mod claims;
mod demand;
mod domain;
mod gang;
mod identity;
mod kind;
mod labels;
mod node;
mod object;
mod owner;
mod pod;
mod quota;
mod requirements;
mod revision;
mod selectors;
mod volumes;

pub(crate) use budget::Budget;
pub(crate) use claims::{Claim, Template, Wants};
pub(crate) use demand::{ALL_GPUS, Bulk, Demand, Shortage, Supply};
pub(crate) use domain::{Domain, Ledger, Leftover};
pub(crate) use gang::GangRecord;
pub use identity::Key;
pub(crate) use identity::{CliqueId, DomainUid, Meta};
pub use kind::Kind;
pub(crate) use node::Node;
pub(crate) use object::Body;
pub use object::Object;
pub(crate) use owner::{Owner, OwnerRole};
pub(crate) use pod::{Annotated, Pod, Tracking};
pub(crate) use quota::{Applicant, Quota};
pub(crate) use requirements::{ClaimSource, PodRequirements, SpreadRule, Term};
pub(crate) use revision::{REVISION_LABEL, Revision};
pub(crate) use selectors::{node_matches, tolerates};
pub(crate) use volumes::{Volume, VolumeClaim};
