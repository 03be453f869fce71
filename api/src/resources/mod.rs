//! The custom resources. Their doc comments become the descriptions in the CRDs.

mod clique;
mod compute_domain;
mod condition;
mod fabric_node;

pub use clique::*;
pub use compute_domain::*;
pub use condition::*;
pub use fabric_node::*;
