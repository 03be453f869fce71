//! Cliquet's resource types, its names, and the rules that say which domain a Pod is in. No I/O.

pub mod claims;
pub mod containers;
pub mod domain;
pub mod driver;
pub mod eviction;
pub mod flags;
pub mod intent;
pub mod kueue;
pub mod names;
pub mod parts;
pub mod quantity;
pub mod reason;
pub mod remedy;
pub mod resources;
pub mod rollout;
pub mod skim;
pub mod words;
pub mod workloads;
