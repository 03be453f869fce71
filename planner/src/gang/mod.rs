//! Sorts Pods into gangs and their segments. It reads only the snapshot, and no later stage changes its result.

mod access;
mod assemble;
mod membership;
mod numbering;
mod pod_groups;
mod pods;
mod ranks;
mod runs;
mod segment;
mod shortfall;
mod size;
mod sorting;
mod volumes;
mod whole;

pub(crate) use access::running_apart;
pub(crate) use assemble::assemble;
pub(crate) use membership::domains_with;
pub(crate) use pod_groups::binding_group;
pub(crate) use pods::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
pub(crate) use ranks::rank_in_segment;
pub(crate) use segment::{AnnouncedPods, Segment};
pub(crate) use shortfall::{Shortfall, has_finished_siblings, shortfall};
pub(crate) use size::{Size, likely_sibling, size_of};
pub(crate) use whole::Gang;
