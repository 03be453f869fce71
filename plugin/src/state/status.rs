//! What the node tells others.

use std::collections::BTreeSet;

use cliquet_api::names::annotation::WAIT_FOR_PEERS;
use cliquet_api::resources::{
    FabricNodeStatus, FabricState, ImexState, ImexStatus, InheritedDomain, Isolation, PlainCondition,
    SHARED_DOMAIN,
};
use cliquet_daemon::protocol::Health;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::NodeState;
use super::node_state::RIVAL;

/// As precise as the API server stores it, so that a status that is read back is equal.
fn stored(time: Timestamp) -> MicroTime {
    MicroTime(Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time))
}

impl NodeState {
    /// What the readiness probe is told.
    pub(crate) fn readiness(&self) -> Result<(), &'static str> {
        self.is_registered.then_some(()).ok_or(if self.has_rival {
            RIVAL
        } else {
            "not registered with kubelet"
        })
    }

    /// Whether it is known who serves kubelet, and all that the node publishes has been looked up.
    pub fn is_informed(&self) -> bool {
        (self.is_registered || self.has_rival)
            && self.fabric.is_some()
            && (self.clique.is_empty() || self.ledger.is_some())
    }

    fn is_fabric_well(&self) -> bool {
        matches!(self.fabric_state(), Some(FabricState::Healthy | FabricState::Absent))
    }

    /// Off the fabric there is no channel to take.
    fn leak(&self) -> Option<String> {
        self.channel_leak.clone().filter(|_| !self.clique.is_empty())
    }

    /// Whether the scheduler may give this node to a template claim.
    pub(crate) fn offers_template_device(&self) -> bool {
        let can_run_imex =
            self.daemon.as_ref().is_some_and(|report| !matches!(report.health, Health::Failed(_)));
        let is_usable = self.is_fabric_well()
            && self.inability().is_none()
            && self.inherited.is_empty()
            && (self.leak().is_none() || self.entries().next().is_some())
            && (can_run_imex || self.is_in_use() || self.clique.is_empty());
        // The shared IMEX domain has no direct members, so all that are in it keep the device.
        is_usable && self.entry().map_or(self.isolation() == Isolation::Domain, |(_, member)| !member.direct)
    }

    /// Whether the channel works, and if not why. `None` is unknown.
    pub(crate) fn device_health(&self) -> Option<Result<(), String>> {
        let fabric = self.fabric.as_ref().filter(|fabric| fabric.state != FabricState::Unknown)?;
        if !self.is_fabric_well() {
            return Some(Err(format!("the fabric is {:?}: {}", fabric.state, fabric.reason)));
        }
        match &self.daemon.as_ref()?.health {
            _ if self.imex_status().state == ImexState::Unknown => None,
            // Our daemon then reports NVIDIA's IMEX as being in its way, and knows nothing of its health.
            _ if !self.inherited.is_empty() => None,
            Health::Failed(reason) => Some(Err(reason.clone())),
            _ => Some(Ok(())),
        }
    }

    /// The FabricNode's status.
    pub fn status(&self) -> FabricNodeStatus {
        // An IMEX domain that the ledger lacks, or within the shared one a ComputeDomain.
        let listed = self.entry().map(|(domain, _)| domain.uid.as_str());
        let own = self.holders().into_iter().filter(|uid| Some(*uid) != listed && *uid != SHARED_DOMAIN);
        let sharing =
            self.channel_records().filter(|it| self.listing(it).is_none()).map(|it| it.domain.as_str());
        let unlisted: BTreeSet<_> = own.chain(sharing).map(str::to_owned).collect();
        let (fabric, imex) = (self.fabric.clone().unwrap_or_default(), self.imex_status());
        let unwell = (fabric.state != FabricState::Healthy).then(|| fabric.reason.clone());
        let has_no_imex = matches!(imex.state, ImexState::Failed | ImexState::Unknown);
        let unable = self.inability().map(|why| format!("the plugin {why}"));
        let problem = unable.or(unwell.clone()).or(has_no_imex.then(|| imex.reason.clone())).or(self.leak());
        FabricNodeStatus {
            clique: self.clique.clone(),
            fabric,
            driver: self.driver.clone(),
            conditions: vec![
                PlainCondition::unless("Ready", problem),
                PlainCondition::unless("FabricHealthy", unwell),
            ],
            address: self.daemon.as_ref().map(|report| report.address.to_string()).unwrap_or_default(),
            public_key: self.daemon.as_ref().map(|report| report.public_key.clone()).unwrap_or_default(),
            imex,
            unlisted: unlisted.into_iter().collect(),
            channels: self
                .channel_records()
                .filter(|it| it.channel > 0)
                .map(|it| (it.domain.clone(), it.channel))
                .collect(),
            released: self.released.clone(),
            prepare_error: self.inability().unwrap_or_default().to_owned(),
            channel_leak: self.leak(),
            inherited: self
                .inherited
                .values()
                .min_by_key(|claim| claim.is_daemon)
                .map(|claim| InheritedDomain { uid: claim.domain.clone(), in_use: !claim.is_daemon }),
            damaged: self.damaged_claims(),
            unblocked_at: self.unblocked_at.map(stored),
        }
    }

    /// Whether a status is worth a write at once. Others, such as IMEX starting, mostly pass within a moment.
    pub(crate) fn is_urgent(&self, published: &FabricNodeStatus, status: &FabricNodeStatus) -> bool {
        let (old, new) = (&published.imex, &status.imex);
        let is_connected =
            new.state == ImexState::Ready && new.unreachable.is_empty() && new.peer_doubt().is_none();
        let is_final = new.state == ImexState::Idle || is_connected;
        // The Pods that an IMEX takes down with it must be told before they are gone.
        let has_ended = old.state == ImexState::Ready
            && (new.state == ImexState::Failed || (old.domain == new.domain && old.since != new.since));
        let has_new_daemon = !status.public_key.is_empty() && status.public_key != published.public_key;
        (is_final && self.is_answered())
            || has_ended
            || published.inherited != status.inherited
            || has_new_daemon
            || published.channels != status.channels
            || published.unblocked_at != status.unblocked_at
    }

    pub(super) fn awaited_peers(&self) -> String {
        match self.imex_status().unreachable.join(", ").as_str() {
            "" => format!("{WAIT_FOR_PEERS} holds it back; its ComputeDomain's status says for whom"),
            names => format!(
                "{WAIT_FOR_PEERS} holds it back, and IMEX on node {} does not reach {names}",
                self.node
            ),
        }
    }

    pub(crate) fn imex_status(&self) -> ImexStatus {
        let (domain, slot) = self.running().map(|seat| (seat.domain.clone(), seat.slot)).unwrap_or_default();
        let (mut connected, mut unreachable, host_managed) = (Vec::new(), Vec::new(), self.is_host_managed);
        let doubt = self.daemon.as_ref().and_then(|report| report.doubt.as_deref());
        let (state, reason) = match self.daemon.as_ref().map(|report| &report.health) {
            None => (ImexState::Unknown, "cliquet-daemon is not running on this node, or hangs"),
            Some(Health::Ready(_)) if doubt.is_some() => (ImexState::Ready, doubt.unwrap_or_default()),
            Some(Health::Starting(reason)) if doubt.is_some() => (ImexState::Unknown, reason.as_str()),
            Some(Health::Idle(reason)) => (ImexState::Idle, reason.as_str()),
            Some(Health::Starting(reason)) => (ImexState::Starting, reason.as_str()),
            Some(Health::Failed(reason)) => (ImexState::Failed, reason.as_str()),
            Some(Health::Ready(slots)) => {
                let members = self
                    .ledger
                    .iter()
                    .flat_map(|it| it.imex_domains())
                    .filter(|it| it.uid == domain && !host_managed)
                    .flat_map(|it| it.active());
                for member in members.filter(|member| member.slot != slot) {
                    // The answer to an earlier request may mean another node by that slot.
                    let is_reached = slots.contains(&member.slot) && self.is_answered();
                    if is_reached { &mut connected } else { &mut unreachable }.push(member.node.clone());
                }
                (ImexState::Ready, "")
            }
        };
        let since = self.daemon.as_ref().and_then(|report| report.since).map(stored);
        ImexStatus {
            state,
            reason: reason.to_owned(),
            domain,
            host_managed,
            slot,
            connected,
            unreachable,
            since,
        }
    }
}
