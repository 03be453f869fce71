use cliquet_api::driver::Driver;
use cliquet_api::intent::GangScope;
use cliquet_api::names::DEFAULT_SCHEDULER;
use cliquet_api::workloads::Registry;

/// What the rules rest on, beside the object.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Those whose Pods the allocator places.
    pub schedulers: Vec<String>,
    /// The kinds of workload.
    pub workloads: Registry,
    /// Which segments start together where a Pod does not say, if that is the same for all kinds.
    pub gang: Option<GangScope>,
    /// Whose plugin prepares the channels.
    pub driver: Driver,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            schedulers: vec![DEFAULT_SCHEDULER.to_owned()],
            workloads: Registry::default(),
            gang: None,
            driver: Driver::Cliquet,
        }
    }
}
