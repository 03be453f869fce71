//! The cluster as last seen, with its indexes and a note of what has changed.

/// Picks one variant out of a `Body`.
macro_rules! only {
    ($variant:ident) => {
        |body| if let Body::$variant(inner) = body { Some(inner) } else { None }
    };
}

mod catalogue;
mod changes;
mod demand;
mod fault;
mod imex;
mod index;
mod node_info;
mod nodes;
mod problem;
mod relation;
mod store;
mod volumes;

pub(crate) use catalogue::devices_in;
pub(crate) use changes::ChangedCliques;
pub use changes::Changes;
pub(crate) use fault::Fault;
pub(crate) use imex::{ImexMembers, disconnected_members, unready_members};
pub(crate) use node_info::{Holder, NodeId, NodeInfo};
pub(crate) use nodes::Nodes;
pub(crate) use problem::NodeProblem;
pub use store::Snapshot;
