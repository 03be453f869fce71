//! All that the plugin knows of its node, and every decision that follows from it. No I/O.

mod admission;
mod claims;
mod derive;
mod node_state;
pub mod record;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use admission::foreign;
pub use claims::{Disk, Outcome};
pub use node_state::{NodeState, Reading, Ticket};
