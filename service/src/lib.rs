//! The process plumbing that Cliquet's binaries share.

pub mod backoff;
#[cfg(feature = "kube")]
pub mod cluster;
pub mod driver;
pub mod files;
pub mod probes;
pub mod process;
#[cfg(feature = "traces")]
pub mod traces;
