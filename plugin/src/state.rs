//! All that the plugin knows of its node, and every decision that follows from it. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::resources::{
    CliqueSpec, FabricHealth, FabricNodeStatus, FabricState, ImexState, ImexStatus, LedgerDomain,
    LedgerMember,
};
use cliquet_daemon::protocol::{Desired, Health, Report, Request, Seat};

use crate::fabric::Reading;
use crate::records::{Prepared, Record};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeState {
    pub node: String,
    pub is_registered: bool,
    /// `None` until NVML has been asked.
    pub fabric: Option<FabricHealth>,
    /// The last one known, or empty.
    pub clique: String,
    /// That clique's ledger, once it has been read.
    pub ledger: Option<CliqueSpec>,
    pub prepared: Prepared,
    /// The claim uid of each Prepare in flight, by ticket. One that loses its ticket may change nothing.
    pub preparing: BTreeMap<u64, String>,
    /// What the daemon is asked, and the id for what it is asked next.
    pub request: Option<Request>,
    pub next_request_id: u64,
    pub daemon: Option<Report>,
    /// The last `leaving` tokens acknowledged. Keeping them saves a write once the ledger drops the node.
    pub released: Vec<String>,
}

/// What to do with a Prepare.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Channel(u32),
    NoChannel,
    Wait(String),
    Refuse(String),
}

impl NodeState {
    pub fn observe(&mut self, reading: Reading) {
        let is_absent = reading.health.state == FabricState::Absent;
        let clique = reading.clique.or(is_absent.then(String::new));
        if let Some(clique) = clique.filter(|clique| *clique != self.clique) {
            (self.clique, self.ledger) = (clique, None);
        }
        self.fabric = Some(reading.health);
    }

    /// Brings what follows from the rest up to date. Call it in the same step as every change.
    pub fn derive(&mut self) {
        if let Some(token) = self.entry().and_then(|(_, member)| member.leaving.clone())
            && !self.is_in_use()
        {
            self.released = vec![token];
        }
        let asked = self.request.as_ref().map(|request| &request.desired);
        if let Some(desired) = self.desired().filter(|desired| Some(desired) != asked) {
            self.request = Some(Request { id: self.next_request_id, desired });
            self.next_request_id += 1;
        }
    }

    fn entry(&self) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.ledger.as_ref()?.holder(&self.node)
    }

    fn fabric_state(&self) -> Option<FabricState> {
        self.fabric.as_ref().map(|fabric| fabric.state)
    }

    fn running(&self) -> Option<&Seat> {
        self.daemon.as_ref()?.seat.as_ref()
    }

    /// The domains of the claims that hold a channel. A damaged record stands for the one that IMEX serves.
    fn holders(&self) -> BTreeSet<&str> {
        let listed = self.entry().map_or("unknown", |(domain, _)| &domain.uid);
        let guess = self.running().map_or(listed, |seat| &seat.domain);
        let holders = self.prepared.values().filter_map(|record| match record {
            Some(record) => record.has_channel.then_some(record.domain.as_str()),
            None => Some(guess),
        });
        holders.collect()
    }

    fn is_in_use(&self) -> bool {
        !self.holders().is_empty()
    }

    /// What the daemon should run. `None` leaves it as it is.
    fn desired(&self) -> Option<Desired> {
        let run = self.entry().map(|(domain, member)| {
            let others = domain.active().filter(|other| other.node != self.node);
            let peers = others.filter_map(|other| Some((other.slot, other.address.parse().ok()?))).collect();
            (Seat { domain: domain.uid.clone(), slot: member.slot, slots: domain.slots }, peers)
        });
        if self.is_in_use() {
            // A prepared claim needs its IMEX, whatever the ledger says. Only the peers may change.
            let (seat, peers) = run?;
            let is_same = self.daemon.is_some() && self.running().is_none_or(|running| *running == seat);
            return (is_same && self.holders().contains(&*seat.domain))
                .then_some(Desired::Run { seat, peers });
        }
        let fabric = self.fabric.as_ref()?;
        if self.clique.is_empty() {
            return Some(Desired::NoFabric(fabric.reason.clone()));
        }
        self.ledger.as_ref()?;
        let is_staying = self.entry().is_some_and(|(_, member)| member.leaving.is_none());
        Some(run.filter(|_| is_staying).map_or(Desired::Idle, |(seat, peers)| Desired::Run { seat, peers }))
    }

    /// Whether a claim may be prepared now.
    pub fn admit(&self, uid: &str, claim: &Record) -> Verdict {
        let (node, wanted) = (&self.node, &claim.domain);
        let is_repeat = self.prepared.contains_key(uid);
        match &self.fabric {
            None => return Verdict::Wait("NVML has not been read yet".to_owned()),
            Some(fabric) if fabric.state == FabricState::Absent && !claim.has_channel => {
                return Verdict::NoChannel;
            }
            Some(fabric) if fabric.state == FabricState::Healthy => {}
            // Its containers may be running, and failing them would mend nothing.
            Some(_) if is_repeat && !self.clique.is_empty() => {}
            Some(FabricHealth { state, reason }) => {
                return Verdict::Wait(format!("the fabric of node {node} is {state:?}: {reason}"));
            }
        }
        if let Some(other) = self.holders().into_iter().find(|holder| holder != wanted) {
            return Verdict::Wait(format!("node {node} still has claims of ComputeDomain {other} prepared"));
        }
        match self.entry() {
            Some((domain, _)) if domain.uid != *wanted => {
                Verdict::Wait(format!("node {node} belongs to another ComputeDomain, {}", domain.uid))
            }
            Some((domain, _)) if domain.namespace != claim.namespace => Verdict::Refuse(foreign(claim)),
            Some((domain, member)) if member.leaving.is_none() || is_repeat => {
                match self.imex_obstacle(wanted) {
                    None => Verdict::Channel(domain.channel),
                    Some(why) => Verdict::Wait(format!("IMEX on node {node} is not ready: {why}")),
                }
            }
            _ => Verdict::Wait(format!("the allocator has not given node {node} to ComputeDomain {wanted}")),
        }
    }

    fn imex_obstacle(&self, domain: &str) -> Option<&str> {
        let Some(report) = &self.daemon else { return Some("cliquet-daemon is not running there") };
        // An older report may say Ready of an IMEX that has since been told to stop.
        let is_current = self.request.as_ref().is_some_and(|request| request.id == report.request);
        match &report.health {
            Health::Ready(_) if is_current && self.running().is_some_and(|seat| seat.domain == domain) => {
                None
            }
            Health::Starting(why) | Health::Failed(why) => Some(why),
            _ => Some("the daemon has not started it yet"),
        }
    }

    /// Whether kubelet can reach us, and all that the node publishes has been looked up.
    pub fn is_informed(&self) -> bool {
        self.is_registered && self.fabric.is_some() && (self.clique.is_empty() || self.ledger.is_some())
    }

    /// Whether the scheduler may give this node to a template claim.
    pub fn offers_template_device(&self) -> bool {
        let is_usable = matches!(self.fabric_state(), Some(FabricState::Healthy | FabricState::Absent));
        is_usable && !self.entry().is_some_and(|(_, member)| member.direct)
    }

    pub fn status(&self) -> FabricNodeStatus {
        let listed = self.entry().map(|(domain, _)| domain.uid.as_str());
        FabricNodeStatus {
            clique: self.clique.clone(),
            fabric: self.fabric.clone().unwrap_or_default(),
            address: self.daemon.as_ref().map(|report| report.address.to_string()).unwrap_or_default(),
            imex: self.imex_status(),
            unlisted: self
                .holders()
                .into_iter()
                .filter(|uid| Some(*uid) != listed)
                .map(str::to_owned)
                .collect(),
            released: self.released.clone(),
        }
    }

    fn imex_status(&self) -> ImexStatus {
        let (domain, slot) = self.running().map(|seat| (seat.domain.clone(), seat.slot)).unwrap_or_default();
        let mut unreachable = Vec::new();
        let (state, reason) = match self.daemon.as_ref().map(|report| &report.health) {
            None => (ImexState::Unknown, "cliquet-daemon is not running on this node"),
            Some(Health::Idle(reason)) => (ImexState::Idle, reason.as_str()),
            Some(Health::Starting(reason)) => (ImexState::Starting, reason.as_str()),
            Some(Health::Failed(reason)) => (ImexState::Failed, reason.as_str()),
            Some(Health::Ready(connected)) => {
                let members =
                    self.ledger.iter().filter_map(|ledger| ledger.domain(&domain)).flat_map(|it| it.active());
                let missing =
                    members.filter(|member| member.slot != slot && !connected.contains(&member.slot));
                unreachable.extend(missing.map(|member| member.node.clone()));
                (ImexState::Ready, "")
            }
        };
        ImexStatus { state, reason: reason.to_owned(), domain, slot, unreachable }
    }
}

/// Says the same of a domain elsewhere as of one that does not exist, so that it tells nothing of other tenants.
pub(crate) fn foreign(claim: &Record) -> String {
    format!("namespace {} has no ComputeDomain with the uid {}", claim.namespace, claim.domain)
}

#[cfg(test)]
mod tests;
