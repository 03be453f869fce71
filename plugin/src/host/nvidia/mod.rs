//! What NVIDIA's plugin leaves on a node.

pub mod checkpoint;
mod files;

pub(crate) use files::NvidiaFiles;
