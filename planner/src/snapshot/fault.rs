//! Whether a node has failed. What is only unknown, or set aside by someone, has not.

use std::fmt;

use cliquet_api::resources::{FabricState, ImexState};

use super::NodeInfo;
use crate::model::HealthRule;

/// Each reads as in "its node is not ready".
#[derive(Clone, Copy)]
pub(crate) enum Fault<'a> {
    NotReady,
    Reported(&'a HealthRule),
    Fabric(FabricState),
    Imex,
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotReady => write!(out, "is not ready"),
            Self::Reported(rule) => write!(out, "has the {rule}"),
            Self::Fabric(state) => write!(out, "has a fabric that is {state:?}"),
            Self::Imex => write!(out, "has an IMEX that has failed"),
        }
    }
}

impl NodeInfo {
    pub fn fault(&self) -> Option<Fault<'_>> {
        let node = self.clique.as_ref().and(self.object.as_ref())?;
        if let Some(rule) = &self.report {
            return Some(Fault::Reported(rule));
        } else if !node.is_ready {
            return Some(Fault::NotReady);
        }
        let status = self.fabric.as_ref().filter(|_| !node.is_paused)?;
        match status.fabric.state {
            state @ (FabricState::Unhealthy | FabricState::Mixed | FabricState::Changed) => {
                Some(Fault::Fabric(state))
            }
            FabricState::Healthy
                if status.imex.state == ImexState::Failed && self.nvidia_domain().is_none() =>
            {
                Some(Fault::Imex)
            }
            _ => None,
        }
    }

    /// Whether it may be down only for planned work. Tools that find a fault cordon the node too, but say so.
    pub fn may_be_in_maintenance(&self) -> bool {
        (self.is_draining || self.is_set_aside()) && self.report.is_none()
    }

    pub(super) fn is_degraded(&self) -> bool {
        self.fabric
            .as_ref()
            .is_some_and(|it| it.fabric.state == FabricState::Healthy && !it.fabric.reason.is_empty())
    }
}
