//! The custom resources. Their doc comments become the descriptions in the CRDs.

mod clique;
mod compute_domain;
mod fabric_node;

pub use clique::*;
pub use compute_domain::*;
pub use fabric_node::*;
