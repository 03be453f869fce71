//! A cluster in memory for the product's decision code, and the objects that all tests build.

pub mod brute_force;
pub mod build;
pub mod charts;
pub mod controllers;
pub mod docs;
pub mod jobs;
pub mod light_node;
pub mod schedule;
pub mod world;
