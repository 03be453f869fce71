//! Finds nodes in one clique for a segment's Pods, or says why there are none. It changes nothing.

mod affinity;
mod batches;
mod effort;
mod exhaustive;
mod filters;
mod no_fit;
mod occupants;
mod packing;
mod request;
mod search;
mod spread;

pub(crate) use filters::{AvoidedNode, Trial};
pub(crate) use no_fit::{Extent, NoFit, explain};
pub(crate) use packing::{Packing, nodes_in_order};
pub(crate) use request::PodRequest;
pub(crate) use search::{Assignment, Search, Strategy};

#[cfg(test)]
mod tests;
