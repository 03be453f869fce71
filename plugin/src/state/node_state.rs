//! The state itself, and ways to read it.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::resources::{
    CliqueSpec, DriverFacts, FabricHealth, FabricNodeStatus, FabricState, Isolation, LedgerDomain,
    LedgerMember,
};
use cliquet_daemon::protocol::{Report, Request, Seat};
use jiff::Timestamp;

use crate::state::record::{Inherited, Prepared, Record};

pub(super) const RIVAL: &str = "stands aside, because NVIDIA's ComputeDomain plugin runs on the node; \
    set resources.computeDomains.enabled=false in NVIDIA's chart";

/// Stands for one call of Prepare.
pub type Ticket = u64;

/// What NVML says.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// The fabric's health.
    pub health: FabricHealth,
    /// Known only when the fabric is healthy.
    pub clique: Option<String>,
    /// Whether the fabric is absent only by the GPUs' word that they support none, which broken ones say too.
    pub is_unsupported: bool,
}

impl Reading {
    /// One that leaves no such doubt.
    pub fn new(health: FabricHealth, clique: Option<String>) -> Self {
        Self { health, clique, is_unsupported: false }
    }
}

/// The public fields are inputs. Call [`NodeState::derive`] in the same step as every change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    /// `None` until NVML has been asked.
    pub reading: Option<Reading>,
    /// What is installed on the node.
    pub driver: DriverFacts,
    /// Why any container here could take a channel.
    pub channel_leak: Option<String>,
    /// The ledger of [`NodeState::clique`], once it has been read.
    pub ledger: Option<CliqueSpec>,
    /// The daemon's last report, while it is connected.
    pub daemon: Option<Report>,
    /// Why a claim's files could not be written, until a rehearsal succeeds.
    pub prepare_error: Option<String>,
    /// The claims that NVIDIA's plugin prepared, by uid. Until they end, the node is its daemon's.
    pub inherited: BTreeMap<String, Inherited>,
    /// Whether IMEX is the host's own service, for which [`NodeState::daemon`] then stands.
    pub is_host_managed: bool,
    /// Whether that plugin still runs.
    pub(super) has_rival: bool,
    pub(super) node: String,
    pub(super) boot_id: String,
    pub(super) is_registered: bool,
    pub(super) fabric: Option<FabricHealth>,
    pub(super) clique: String,
    pub(super) prepared: Prepared,
    /// The claim uid of each Prepare in flight. One that loses its ticket may change nothing.
    pub(super) preparing: BTreeMap<Ticket, String>,
    pub(super) next_ticket: Ticket,
    /// The claims whose Prepare ran out of time. Kubelet would try again only after a minute.
    pub(super) stalled: BTreeMap<String, Record>,
    pub(super) is_unblocked: bool,
    pub(super) unblocked_at: Option<Timestamp>,
    pub(super) request: Option<Request>,
    pub(super) next_request_id: u64,
    /// The last `leaving` tokens acknowledged. Keeping them saves a write once the ledger drops the node.
    pub(super) released: Vec<String>,
}

impl NodeState {
    /// The state of a plugin that starts at this time, with what it found on disk.
    pub fn new(node: &str, boot_id: &str, prepared: Prepared, now: Timestamp) -> Self {
        let holder = prepared.values().flatten().find(|record| record.has_channel);
        Self {
            node: node.to_owned(),
            boot_id: boot_id.to_owned(),
            clique: holder.map(|record| record.clique.clone()).unwrap_or_default(),
            // The daemon outlives us, and its answer to an earlier plugin must not pass for one to us.
            next_request_id: now.as_microsecond().unsigned_abs(),
            prepared,
            ..Self::default()
        }
    }

    /// Takes in what an earlier plugin published.
    pub fn adopt(&mut self, earlier: &FabricNodeStatus) {
        // With NVML unwell since we started, this is the only memory of the clique.
        let has_left = |it: &Reading| it.health.state == FabricState::Absent && !it.is_unsupported;
        if self.clique.is_empty() && !self.reading.as_ref().is_some_and(has_left) {
            self.clique.clone_from(&earlier.clique);
        }
        if self.released.is_empty() {
            self.released.clone_from(&earlier.released);
        }
    }

    /// Takes in kubelet's answer to our registration. It has failed every Prepare while we were away.
    pub fn registered(&mut self, is_registered: bool) {
        self.is_registered = is_registered;
        self.is_unblocked |= is_registered;
    }

    /// Leaves the node to NVIDIA's plugin.
    pub fn stand_aside(&mut self) {
        (self.has_rival, self.is_registered) = (true, false);
    }

    /// Takes the node, with the claims that NVIDIA's plugin has left there.
    pub fn take_over(&mut self, inherited: BTreeMap<String, Inherited>) {
        (self.has_rival, self.inherited) = (false, inherited);
    }

    /// Why no claim can be prepared, as the end of a sentence about the plugin.
    pub(super) fn inability(&self) -> Option<&str> {
        self.has_rival.then_some(RIVAL).or(self.prepare_error.as_deref())
    }

    /// Whether kubelet can reach us.
    pub fn is_registered(&self) -> bool {
        self.is_registered
    }

    /// The clique whose ledger counts, or empty.
    pub fn clique(&self) -> &str {
        &self.clique
    }

    /// The name of a domain that the ledger lists.
    pub(crate) fn domain_name(&self, uid: &str) -> Option<String> {
        Some(self.ledger.as_ref()?.domain(uid)?.name.clone())
    }

    /// What the daemon is asked.
    pub fn request(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    /// The IMEX domain that the ledger has the node in.
    pub(super) fn entry(&self) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.ledger.as_ref()?.imex_of(&self.node)
    }

    /// The ComputeDomains that hold the node.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&LedgerDomain, &LedgerMember)> {
        self.ledger.iter().flat_map(|ledger| ledger.holders(&self.node))
    }

    pub(super) fn isolation(&self) -> Isolation {
        self.ledger.as_ref().map(CliqueSpec::isolation).unwrap_or_default()
    }

    /// The node's entry that accounts for a prepared claim.
    pub(super) fn listing(&self, record: &Record) -> Option<&LedgerMember> {
        let own = self
            .entries()
            .find(|(domain, _)| domain.uid == record.domain && domain.channel == record.channel);
        own.map(|(_, member)| member)
    }

    pub(super) fn channel_records(&self) -> impl Iterator<Item = &Record> {
        self.prepared.values().flatten().filter(|record| record.has_channel)
    }

    /// Whether a prepared claim has, or may have, a domain or its channel. Under domain isolation all have the same.
    pub(super) fn may_need(&self, domain: &LedgerDomain) -> bool {
        let is_concerned = |it: &Record| it.domain == domain.uid || it.channel == domain.channel;
        self.prepared.values().any(Option::is_none) || self.channel_records().any(is_concerned)
    }

    pub(super) fn fabric_state(&self) -> Option<FabricState> {
        self.fabric.as_ref().map(|fabric| fabric.state)
    }

    pub(super) fn running(&self) -> Option<&Seat> {
        self.daemon.as_ref()?.seat.as_ref()
    }

    /// The IMEX domains of the claims that hold a channel. A damaged record stands for the one that runs.
    pub(super) fn holders(&self) -> BTreeSet<&str> {
        let listed = self.entry().map_or("unknown", |(domain, _)| &domain.uid);
        let guess = self.running().map_or(listed, |seat| &seat.domain);
        let holders = self.prepared.values().filter_map(|record| match record {
            Some(record) => record.has_channel.then_some(record.imex_domain()),
            None => Some(guess),
        });
        holders.collect()
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.holders().is_empty()
    }
}
