use cliquet_api::names::DEFAULT_SCHEDULER;
use cliquet_api::workloads::Registry;

/// What the rules rest on, beside the object.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Those whose Pods the allocator places.
    pub schedulers: Vec<String>,
    /// The kinds of workload.
    pub workloads: Registry,
}

impl Default for Policy {
    fn default() -> Self {
        Self { schedulers: vec![DEFAULT_SCHEDULER.to_owned()], workloads: Registry::default() }
    }
}
