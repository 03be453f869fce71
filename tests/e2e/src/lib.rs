//! A blocking client for tests and benchmarks that run against a lab.

mod admissions;
mod api;
mod commands;
mod controllers;
mod customers;
mod doctor;
mod failures;
mod flood;
mod hanging;
mod kueue;
mod lab;
mod nodes;
mod observe;
mod traffic;

pub use admissions::while_admitting;
pub use controllers::{create_all, declare, install_kinds, start_example};
pub use customers::Helm;
pub use flood::{grouped_pods, plain_pods};
pub use hanging::{HangingCall, HangingWrites};
pub use kueue::{make_queue, queued};
pub use lab::Lab;
pub use nodes::{in_rack, on};
pub use observe::{domain_of, is_gated, node_of, racks_of};
pub use traffic::Traffic;

/// On a Pod of a simulated node: its containers end with this code.
pub const EXIT: &str = "lab.test/exit";
