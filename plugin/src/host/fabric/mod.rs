//! The node's clique and the health of its fabric.

mod nvml;
mod reader;
mod survey;

pub(crate) use reader::Reader;
pub use reader::print_survey;
pub(crate) use survey::judge;
