//! What NVML says of each GPU, and what follows for the node.

use std::fmt;

use anyhow::Result;
use cliquet_api::resources::{FabricHealth, FabricState};
use serde::{Deserialize, Serialize};

use crate::state::Reading;

/// The GPUs that are built for multi-node NVLink, by a part of their name.
const FABRIC_MODELS: [&str; 2] = ["GB200", "GB300"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Survey {
    pub driver_version: String,
    pub gpus: Vec<Gpu>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub name: String,
    pub registration: Registration,
}

/// One GPU's standing on the fabric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Registration {
    Unsupported,
    SingleNode,
    Pending,
    Failed(String),
    Member { clique: String, is_degraded: bool },
}

impl fmt::Display for Registration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported => write!(out, "has no NVLink fabric"),
            Self::SingleNode => write!(out, "has NVLink within its node only (its cluster uuid is zero)"),
            Self::Pending => write!(out, "has not finished registering with the fabric"),
            Self::Failed(why) => write!(out, "{why}"),
            Self::Member { clique, is_degraded: false } => write!(out, "is in clique {clique}"),
            Self::Member { clique, is_degraded: true } => {
                write!(out, "is in clique {clique}, with degraded bandwidth")
            }
        }
    }
}

impl Registration {
    /// Of a GPU that has registered. Drivers before r580 give only the mask, and leave the summary 0.
    pub(super) fn of_member(clique: String, mask: u32, summary: u8) -> Self {
        let field = |shift: u32, bits: u32| mask >> shift & ((1 << bits) - 1);
        let fault = match field(8, 4) {
            _ if field(4, 2) == 1 => "a route is unhealthy",
            _ if field(6, 2) == 1 => "it is recovering from an access timeout",
            2 => "its system GUID is wrong",
            3 => "its chassis serial number is wrong",
            4 => "it is in no partition",
            5 => "it has too few NVLinks",
            6.. => "it is configured wrongly",
            _ if field(12, 2) == 2 => "it is in no partition",
            _ if summary == 2 => "its driver says so",
            _ => return Self::Member { clique, is_degraded: field(0, 2) == 1 || summary == 3 },
        };
        Self::Failed(format!("is unhealthy, in clique {clique}: {fault}"))
    }
}

/// Tells a pending, a broken and an absent fabric apart.
pub(crate) fn judge(survey: Result<Survey>) -> Reading {
    let unwell = |state, reason| Reading::new(FabricHealth { state, reason }, None);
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
    // A broken GPU may answer as one that never had a fabric.
    let should_have_fabric = |gpu: &Gpu| {
        FABRIC_MODELS.iter().any(|model| gpu.name.contains(model))
            || gpus
                .iter()
                .any(|other| other.name == gpu.name && other.registration != Registration::Unsupported)
    };
    let lost =
        gpus.iter().position(|gpu| gpu.registration == Registration::Unsupported && should_have_fabric(gpu));
    let lost =
        lost.map(|number| format!("GPU {number} reports no NVLink fabric, although its model has one"));
    if let Some(reason) = first(&|it| matches!(it, Registration::Failed(_))).or(lost) {
        unwell(FabricState::Unhealthy, reason)
    } else if let Some(reason) = first(&|it| *it == Registration::Pending) {
        unwell(FabricState::Registering, reason)
    } else if let Some((reason, clique)) =
        first(&|it| clique_of(it).is_some() && clique_of(it) != clique).zip(clique.as_ref())
    {
        unwell(FabricState::Mixed, format!("{reason}, but an earlier one is in {clique}"))
    } else if clique.is_some() {
        let reason =
            first(&|it| matches!(it, Registration::Member { is_degraded: true, .. })).unwrap_or_default();
        Reading::new(FabricHealth { state: FabricState::Healthy, reason }, clique)
    } else if let Some(reason) = first(&|_| true) {
        let is_unsupported = gpus.iter().all(|gpu| gpu.registration == Registration::Unsupported);
        Reading { is_unsupported, ..unwell(FabricState::Absent, reason) }
    } else {
        // GPUs vanish during a reset, and taking that for no fabric would start Pods without their channel.
        unwell(FabricState::Unknown, "NVML sees no GPU".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::Registration::*;
    use super::*;

    fn member(clique: &str, mask: u32) -> Registration {
        Registration::of_member(clique.into(), mask, 0)
    }

    fn judge_all(gpus: Vec<(&str, Registration)>) -> Reading {
        let gpus = gpus.into_iter().map(|(name, registration)| Gpu { name: name.into(), registration });
        judge(Ok(Survey { driver_version: String::new(), gpus: gpus.collect() }))
    }

    #[test]
    fn each_kind_of_fabric_has_its_own_state_and_names_its_gpu() {
        for (gpus, state, reason) in [
            (
                vec![member("a.1", 0), member("a.1", 1)],
                FabricState::Healthy,
                "GPU 1 is in clique a.1, with degraded",
            ),
            (vec![member("a.1", 0), Pending], FabricState::Registering, "GPU 1 has not finished"),
            (vec![Pending, Failed("is lost".into())], FabricState::Unhealthy, "GPU 1 is lost"),
            (vec![member("a.1", 0), member("b.1", 0)], FabricState::Mixed, "GPU 1 is in clique b.1"),
            (vec![SingleNode], FabricState::Absent, "GPU 0 has NVLink within its node only"),
            (vec![], FabricState::Unknown, "NVML sees no GPU"),
        ] {
            let reading = judge_all(gpus.into_iter().map(|gpu| ("", gpu)).collect());
            assert!(
                reading.health.state == state && reading.health.reason.starts_with(reason),
                "{reading:?}"
            );
            assert_eq!(reading.clique.is_some(), state == FabricState::Healthy);
        }
    }

    #[test]
    fn the_mask_alone_tells_a_sick_gpu() {
        // Every field says that all is well.
        const WELL: u32 = 0x11aa;
        assert_eq!(member("a.1", WELL), Member { clique: "a.1".into(), is_degraded: false });
        for (mask, text) in [
            (0x119a, "route"),
            (0x116a, "timeout"),
            (0x15aa, "too few"),
            (0x19aa, "wrongly"),
            (0x21aa, "partition"),
        ] {
            assert!(matches!(member("a.1", mask), Failed(why) if why.contains(text)), "{mask:x}");
        }
        assert!(matches!(Registration::of_member("a.1".into(), WELL, 2), Failed(_)));
    }

    #[test]
    fn no_support_is_a_fault_on_a_model_that_has_a_fabric() {
        let state = |gpus| judge_all(gpus).health.state;
        assert_eq!(state(vec![("NVIDIA GB200", Unsupported)]), FabricState::Unhealthy);
        assert_eq!(state(vec![("New", member("a.1", 0)), ("New", Unsupported)]), FabricState::Unhealthy);
        assert_eq!(
            state(vec![("New", member("a.1", 0)), ("NVIDIA T400", Unsupported)]),
            FabricState::Healthy
        );
        assert_eq!(state(vec![("NVIDIA L40S", Unsupported)]), FabricState::Absent);
    }
}
