//! Sorts Pods into gangs and their segments. It reads only the snapshot, and no later stage changes its result.

mod access;
mod assemble;
mod numbering;
mod pods;
mod segment;
mod size;

pub(crate) use access::running_apart;
pub(crate) use assemble::assemble;
pub(crate) use pods::{AnnotatedPod, Chooser, ClaimRepair, NodeAccess, PlacedPod};
pub(crate) use segment::{Gang, Segment};
pub(crate) use size::{Size, likely_sibling, size_of};
