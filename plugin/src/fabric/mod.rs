//! The node's clique and the health of its fabric.

mod nvml;

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail};
use cliquet_api::resources::{FabricHealth, FabricState};
use cliquet_service::driver::DriverRoot;
use tokio::task::JoinHandle;

use crate::state::Reading;

const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Survey {
    pub driver_version: String,
    pub gpus: Vec<Gpu>,
}

pub(crate) struct Gpu {
    pub name: String,
    pub registration: Registration,
}

/// One GPU's standing on the fabric.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Registration {
    Unsupported,
    SingleNode,
    Pending,
    Failed(String),
    Member { clique: String, is_healthy: bool },
}

impl fmt::Display for Registration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => write!(out, "has no NVLink fabric"),
            Self::SingleNode => write!(out, "has NVLink within its node only (its cluster uuid is zero)"),
            Self::Pending => write!(out, "has not finished registering with the fabric"),
            Self::Failed(why) => write!(out, "{why}"),
            Self::Member { clique, is_healthy: true } => write!(out, "is in clique {clique}"),
            Self::Member { clique, is_healthy: false } => write!(out, "is unhealthy, in clique {clique}"),
        }
    }
}

/// Tells a pending, a broken and an absent fabric apart.
pub(crate) fn judge(survey: Result<Survey>) -> Reading {
    let unwell = |state, reason| Reading { health: FabricHealth { state, reason }, clique: None };
    let gpus = match survey {
        Ok(survey) => survey.gpus,
        Err(error) => return unwell(FabricState::Unknown, format!("{error:#}")),
    };
    let first = |matches: &dyn Fn(&Registration) -> bool| {
        let (number, gpu) = gpus.iter().enumerate().find(|(_, gpu)| matches(&gpu.registration))?;
        Some(format!("GPU {number} {}", gpu.registration))
    };
    let clique_of = |registration: &Registration| match registration {
        Registration::Member { clique, .. } => Some(clique.clone()),
        _ => None,
    };
    let clique = gpus.iter().find_map(|gpu| clique_of(&gpu.registration));
    if let Some(reason) =
        first(&|it| matches!(it, Registration::Failed(_) | Registration::Member { is_healthy: false, .. }))
    {
        unwell(FabricState::Unhealthy, reason)
    } else if let Some(reason) = first(&|it| *it == Registration::Pending) {
        unwell(FabricState::Registering, reason)
    } else if let Some((reason, clique)) =
        first(&|it| clique_of(it).is_some() && clique_of(it) != clique).zip(clique.as_ref())
    {
        unwell(FabricState::Mixed, format!("{reason}, but an earlier one is in {clique}"))
    } else if clique.is_some() {
        Reading { health: FabricHealth { state: FabricState::Healthy, reason: String::new() }, clique }
    } else if let Some(reason) = first(&|_| true) {
        unwell(FabricState::Absent, reason)
    } else {
        // GPUs vanish during a reset, and taking that for no fabric would start Pods without their channel.
        unwell(FabricState::Unknown, "NVML sees no GPU".to_owned())
    }
}

/// Reads NVML on a thread of its own, and never starts a second while one hangs.
pub(crate) struct Reader {
    driver: DriverRoot,
    running: Option<JoinHandle<Result<Survey>>>,
}

impl Reader {
    pub fn new(driver: DriverRoot) -> Self {
        Self { driver, running: None }
    }

    pub async fn survey(&mut self) -> Result<Survey> {
        let driver = self.driver.clone();
        let running =
            self.running.get_or_insert_with(|| tokio::task::spawn_blocking(move || nvml::survey(&driver)));
        let Ok(finished) = tokio::time::timeout(DEADLINE, running).await else {
            bail!("NVML did not answer within {DEADLINE:?}");
        };
        self.running = None;
        finished?
    }
}

#[cfg(test)]
mod tests {
    use super::Registration::*;
    use super::*;

    fn member(clique: &str, is_healthy: bool) -> Registration {
        Member { clique: clique.into(), is_healthy }
    }

    #[test]
    fn each_kind_of_fabric_has_its_own_state_and_names_its_gpu() {
        for (gpus, state, reason) in [
            (vec![Unsupported, member("a.1", true)], FabricState::Healthy, ""),
            (vec![member("a.1", true), Pending], FabricState::Registering, "GPU 1 has not finished"),
            (vec![Pending, Failed("is lost".into())], FabricState::Unhealthy, "GPU 1 is lost"),
            (vec![member("a.1", false)], FabricState::Unhealthy, "GPU 0 is unhealthy"),
            (vec![member("a.1", true), member("b.1", true)], FabricState::Mixed, "GPU 1 is in clique b.1"),
            (vec![SingleNode], FabricState::Absent, "GPU 0 has NVLink within its node only"),
            (vec![], FabricState::Unknown, "NVML sees no GPU"),
        ] {
            let gpus =
                gpus.into_iter().map(|registration| Gpu { name: String::new(), registration }).collect();
            let reading = judge(Ok(Survey { driver_version: String::new(), gpus }));
            assert!(
                reading.health.state == state && reading.health.reason.starts_with(reason),
                "{reading:?}"
            );
            assert_eq!(reading.clique.is_some(), state == FabricState::Healthy);
        }
    }
}
