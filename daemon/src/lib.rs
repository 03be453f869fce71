//! Supervises the host driver's own `nvidia-imex`, as the plugin on the same node asks.

pub mod control;
pub mod controller;
pub mod files;
mod firewall;
mod foreign_imex;
mod imex;
mod monitor;
pub mod protocol;
mod sandbox;
pub mod server;
mod settings;
pub mod supervisor;

pub use settings::Settings;
