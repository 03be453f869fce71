//! The segments of a hand-written domain. Unlike an index, its name does not say which Pods share a rack.

mod affinity;
mod ailments;
mod deal;
mod expected;
mod portions;
mod racks;
mod regroup;
mod replicas;

pub(crate) use ailments::{Ailment, split, stranded};
pub(super) use portions::{Portion, portions};
pub(super) use regroup::regroup;
