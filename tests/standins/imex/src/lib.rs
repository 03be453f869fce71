//! A strict stand-in for `nvidia-imex` and `nvidia-imex-ctl`.
//!
//! It shares no code with Cliquet, so that a misreading of IMEX's formats cannot hide on both sides.
//! Faults come from `etc/standin/imex.conf` in its driver root; docs/lab.md lists the keys.

pub mod config;
pub mod mesh;
pub mod tls;
pub mod wire;
