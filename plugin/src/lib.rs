//! The DRA kubelet plugin: it prepares channels, tells the daemon what to run, and reports on its node.
//!
//! Each module imports only those that are listed before it.

mod settings;
pub mod state;
pub mod wire;

pub mod host;
pub mod metrics;

mod context;

mod grpc;
mod probe;
mod tasks;

mod run;

pub use host::fabric::print_survey;
pub use probe::probe;
pub use run::run;
pub use settings::Settings;
