//! The services that kubelet calls.

mod health;
mod prepare;
mod server;

pub(crate) use server::{serve, unregister};
