//! An in-memory cluster for the pure planner's tests and benchmarks, and the objects that all tests build.

pub mod build;
pub mod controllers;
pub mod light_node;
pub mod world;
