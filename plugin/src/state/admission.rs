//! Whether a claim may have its channel now.

use cliquet_api::claims::ALL_IS_REFUSED;
use cliquet_api::resources::{AllocationMode, FabricHealth, FabricState, Isolation, LedgerMember};
use cliquet_daemon::protocol::Health;

use super::NodeState;
use crate::state::record::Record;

/// What to do with a Prepare.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Channel(u32),
    NoChannel,
    Wait(String),
    Refuse(String),
}

impl NodeState {
    /// Whether a claim may be prepared now.
    pub(crate) fn admit(&self, uid: &str, claim: &Record) -> Verdict {
        let (node, record) = (&self.node, self.prepared.get(uid));
        // Its containers may be running, and failing them would mend nothing.
        let is_repeat = record.is_some_and(|it| it.as_ref().is_none_or(|it| it.boot_id == self.boot_id));
        if let Some(error) = self.inability() {
            return Verdict::Wait(format!("the plugin on node {node} {error}"));
        }
        if !self.inherited.is_empty() && !is_repeat {
            return Verdict::Wait(format!(
                "node {node} is left to NVIDIA's daemon until the Pods that it serves have ended"
            ));
        }
        match &self.fabric {
            None => return Verdict::Wait("NVML has not been read yet".to_owned()),
            Some(fabric) if fabric.state == FabricState::Absent && !claim.has_channel => {
                return Verdict::NoChannel;
            }
            Some(fabric) if fabric.state == FabricState::Healthy => {}
            Some(_) if is_repeat && !self.clique.is_empty() => {}
            Some(FabricHealth { state, reason }) => {
                return Verdict::Wait(format!("the fabric of node {node} is {state:?}: {reason}"));
            }
        }
        self.admit_to_channel(claim, is_repeat)
    }

    fn admit_to_channel(&self, claim: &Record, is_repeat: bool) -> Verdict {
        let (node, wanted, isolation) = (&self.node, &claim.domain, self.isolation());
        let imex = isolation.imex_domain(wanted);
        if isolation == Isolation::Channel && claim.mode == AllocationMode::All {
            return Verdict::Refuse(ALL_IS_REFUSED.to_owned());
        }
        if self.is_host_managed && isolation == Isolation::Domain {
            return Verdict::Wait(format!(
                "node {node} has the host's IMEX, and its clique is not under channel isolation yet"
            ));
        }
        // These reach the Pod's Events, so they do not say whose that domain is.
        let still_held =
            || Verdict::Wait(format!("node {node} still has claims of another ComputeDomain prepared"));
        if self.holders().into_iter().any(|holder| holder != imex) {
            return still_held();
        }
        if self.entry().is_some_and(|(domain, _)| domain.uid != imex) {
            return Verdict::Wait(format!("node {node} belongs to another ComputeDomain"));
        }
        match self.entries().find(|(domain, _)| domain.uid == *wanted) {
            Some((domain, _)) if domain.namespace != claim.namespace => Verdict::Refuse(foreign(claim)),
            Some((domain, member)) if member.leaving.is_none() || is_repeat => {
                // Whatever the ledger says, one domain has one channel here, and one channel one domain.
                let clash = self
                    .channel_records()
                    .find(|it| (it.domain == *wanted) != (it.channel == domain.channel));
                match (clash, self.imex_wait_reason(imex)) {
                    (Some(_), _) => still_held(),
                    (_, Some(why)) => Verdict::Wait(format!("IMEX on node {node} is not ready: {why}")),
                    _ if (domain.awaits_peers || self.has_restarted_since(member)) && !is_repeat => {
                        Verdict::Wait(self.awaited_peers())
                    }
                    _ => Verdict::Channel(domain.channel),
                }
            }
            _ => Verdict::Wait(format!("the allocator has not given node {node} to ComputeDomain {wanted}")),
        }
    }

    /// The barrier was lifted for one run of IMEX, and the allocator may not have heard that it has ended.
    fn has_restarted_since(&self, member: &LedgerMember) -> bool {
        member.connected_run.is_some() && member.connected_run != self.imex_status().since
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.daemon.as_ref().map(|report| report.request) == self.request.as_ref().map(|request| request.id)
    }

    fn imex_wait_reason(&self, domain: &str) -> Option<&str> {
        let Some(report) = &self.daemon else { return Some("cliquet-daemon is not running there, or hangs") };
        // An older report may say Ready of an IMEX that has since been told to stop.
        let is_current = self.request.is_some() && self.is_answered();
        match &report.health {
            Health::Ready(_) if is_current && self.running().is_some_and(|seat| seat.domain == domain) => {
                None
            }
            Health::Starting(why) | Health::Failed(why) => Some(why),
            _ => Some("the daemon has not started it yet"),
        }
    }
}

/// Says the same of a domain elsewhere as of one that does not exist, so that it tells nothing of other tenants.
pub(crate) fn foreign(claim: &Record) -> String {
    format!("namespace {} has no ComputeDomain with the uid {}", claim.namespace, claim.domain)
}
