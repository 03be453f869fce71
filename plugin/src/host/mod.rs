//! The node's files, its driver and its other programs.

pub(crate) mod cdi;
pub(crate) mod disk;
pub(crate) mod fabric;
pub(crate) mod imex;
pub mod nvidia;
pub(crate) mod runtime;
pub(crate) mod toolkit;
