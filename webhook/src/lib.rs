//! The admission webhook: a thin server around the rules of `cliquet-admission`.

pub mod hook;
pub mod metrics;
pub mod owners;
pub mod review;
pub mod server;
