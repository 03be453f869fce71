//! Sorts Pods into gangs and their segments. It reads only the snapshot, and no later stage changes its result.

mod access;
mod assemble;
mod hand_written;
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

pub(crate) use access::{running_apart, still_on_nvidias_daemons};
pub(crate) use assemble::assemble;
pub(crate) use hand_written::{Ailment, split, stranded};
pub(crate) use membership::domains_with;
pub(crate) use pod_groups::binding_group;
pub(crate) use pods::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
pub(crate) use ranks::rank_in_segment;
pub(crate) use segment::{AnnouncedPods, Segment, Size, by_domain};
pub(crate) use shortfall::{Shortfall, has_finished_siblings, shortfall};
pub(crate) use size::{likely_sibling, size_of};
pub(crate) use whole::Gang;
