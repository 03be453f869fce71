//! The writes that no decision asks for: tidying, daemon upgrades, labels and taints, and what NVIDIA's driver left.

mod daemons;
mod domains;
mod labels;
mod ledgers;
mod memory;
mod node_notes;
mod nodes;
mod nvidia;
mod provisioning;
mod upkeep;

pub(crate) use memory::Memory;
#[cfg(test)]
pub(crate) use upkeep::DomainUpkeep;
pub(crate) use upkeep::{Upkeep, maintain, tidy};
