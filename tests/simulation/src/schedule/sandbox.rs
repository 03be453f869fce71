//! What kubelet knows of a Pod.

use cliquet_api::claims::allocated_channel;
use cliquet_plugin::state::Ticket;
use cliquet_plugin::state::record::Record;
use serde::Deserialize;
use serde_json::Value;

use crate::build::Json;
use crate::world::{Cluster, NAMESPACE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Wanted,
    Preparing,
    Failed,
    Running,
    Stopped,
}

/// A Pod with a channel claim.
pub(super) struct Sandbox {
    pub pod: String,
    pub claim_uid: String,
    pub claim: Record,
    pub stage: Stage,
    /// The Pod's wake annotation when kubelet last tried it.
    pub woken_for: Value,
}

impl Sandbox {
    pub fn fail(&mut self) {
        if self.stage == Stage::Preparing {
            self.stage = Stage::Failed;
        }
    }

    pub fn of(pod: &Value, world: &Cluster) -> Option<Self> {
        let stored = world.channel_claim(pod)?;
        let channel =
            allocated_channel(&Deserialize::deserialize(&stored["status"]["allocation"]).ok()?).ok()?;
        let claim =
            Record { namespace: NAMESPACE.to_owned(), domain: channel.domain_uid, ..Record::default() };
        let (claim_uid, stage) = (stored["metadata"]["uid"].text().to_owned(), Stage::Wanted);
        (pod["spec"]["nodeName"] == channel.node).then(|| Self {
            pod: pod.name().to_owned(),
            claim_uid,
            claim,
            stage,
            woken_for: Value::Null,
        })
    }
}

/// A Prepare in flight.
#[derive(Clone)]
pub(super) struct Call {
    pub ticket: Ticket,
    pub claim_uid: String,
    pub claim: Record,
}
