//! Finds nodes in one clique for a segment's Pods, and cliques for a gang's segments, or says why there are none. It changes nothing.

mod affinity;
mod batches;
mod effort;
mod exhaustive;
mod filters;
mod gang_search;
mod layout;
mod network;
mod no_fit;
mod occupants;
mod packing;
mod request;
mod search;
mod spread;
mod supplies;

pub(crate) use filters::{AvoidedNode, Trial};
pub(crate) use gang_search::{Area, GangSearch};
pub(crate) use layout::{Layout, SegmentRequest};
pub(crate) use network::{Network, branch_of};
pub(crate) use no_fit::{Extent, NoFit, explain};
pub(crate) use packing::{Packing, nodes_in_order};
pub(crate) use request::{Assigned, PodRequest, by_name};
pub(crate) use search::{Assignment, Search, Strategy};

#[cfg(test)]
mod tests;
