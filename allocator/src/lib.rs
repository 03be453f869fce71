//! The allocator: the loop that feeds the planner and makes its writes, and the chart's hooks.

pub mod hooks;
pub mod run;
