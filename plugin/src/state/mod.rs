//! All that the plugin knows of its node, and every decision that follows from it. No I/O.

mod admission;
mod claims;
mod status;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use admission::{Verdict, foreign};
pub use claims::{Disk, Outcome, Ticket};
use cliquet_api::domain::short_hash;
use cliquet_api::resources::{
    CliqueSpec, DriverFacts, FabricHealth, FabricNodeStatus, FabricState, Isolation, LedgerDomain,
    LedgerMember, MemberIdentity, SHARED_DOMAIN,
};
use cliquet_daemon::protocol::{Credentials, Desired, Report, Request, Seat};
use jiff::Timestamp;

use crate::record::{Inherited, Prepared, Record};

const RIVAL: &str = "stands aside, because NVIDIA's ComputeDomain plugin runs on the node; \
    set resources.computeDomains.enabled=false in NVIDIA's chart";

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
    has_rival: bool,
    node: String,
    boot_id: String,
    is_registered: bool,
    fabric: Option<FabricHealth>,
    clique: String,
    prepared: Prepared,
    /// The claim uid of each Prepare in flight. One that loses its ticket may change nothing.
    preparing: BTreeMap<Ticket, String>,
    next_ticket: Ticket,
    /// The claims whose Prepare ran out of time. Kubelet would try again only after a minute.
    stalled: BTreeMap<String, Record>,
    is_unblocked: bool,
    unblocked_at: Option<Timestamp>,
    request: Option<Request>,
    next_request_id: u64,
    /// The last `leaving` tokens acknowledged. Keeping them saves a write once the ledger drops the node.
    released: Vec<String>,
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
    fn inability(&self) -> Option<&str> {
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

    /// Brings what follows from the rest up to date.
    pub fn derive(&mut self, now: Timestamp) {
        self.follow_reading();
        let leaving = self.entries().filter(|(domain, _)| !self.may_need(domain));
        let tokens: Vec<_> = leaving.filter_map(|(_, member)| member.leaving.clone()).collect();
        if !tokens.is_empty() {
            self.released = tokens;
        }
        let asked = self.request.as_ref().map(|request| &request.desired);
        if let Some(desired) = self.desired().filter(|desired| Some(desired) != asked) {
            self.request = Some(Request { id: self.next_request_id, desired });
            self.next_request_id += 1;
        }
        let mut stalled = std::mem::take(&mut self.stalled);
        let freed =
            stalled.extract_if(.., |uid, claim| !matches!(self.admit(uid, claim), Verdict::Wait(_))).count();
        self.stalled = stalled;
        if std::mem::take(&mut self.is_unblocked) || freed > 0 {
            self.unblocked_at = Some(now);
        }
    }

    /// A node moves to another clique only once nothing is prepared, so that the old ledger goes on listing it.
    fn follow_reading(&mut self) {
        let Some(Reading { mut health, clique, is_unsupported }) = self.reading.clone() else { return };
        if is_unsupported && !self.clique.is_empty() {
            let reason =
                format!("its GPUs report no NVLink fabric, although they were in clique {}", self.clique);
            health = FabricHealth { state: FabricState::Unhealthy, reason };
        }
        let seen = clique.or((health.state == FabricState::Absent).then(String::new));
        match seen.filter(|seen| *seen != self.clique) {
            Some(seen) if self.is_in_use() && !self.clique.is_empty() => {
                let now = if seen.is_empty() { "none" } else { &seen };
                let reason = format!("its clique went from {} to {now} under prepared claims", self.clique);
                health = FabricHealth { state: FabricState::Changed, reason };
            }
            Some(seen) => (self.clique, self.ledger) = (seen, None),
            None => {}
        }
        self.fabric = Some(health);
    }

    /// The IMEX domain that the ledger has the node in.
    fn entry(&self) -> Option<(&LedgerDomain, &LedgerMember)> {
        self.ledger.as_ref()?.imex_of(&self.node)
    }

    /// The ComputeDomains that hold the node.
    fn entries(&self) -> impl Iterator<Item = (&LedgerDomain, &LedgerMember)> {
        self.ledger.iter().flat_map(|ledger| ledger.holders(&self.node))
    }

    fn isolation(&self) -> Isolation {
        self.ledger.as_ref().map(CliqueSpec::isolation).unwrap_or_default()
    }

    /// The node's entry that accounts for a prepared claim.
    fn listing(&self, record: &Record) -> Option<&LedgerMember> {
        let own = self
            .entries()
            .find(|(domain, _)| domain.uid == record.domain && domain.channel == record.channel);
        own.map(|(_, member)| member)
    }

    fn channel_records(&self) -> impl Iterator<Item = &Record> {
        self.prepared.values().flatten().filter(|record| record.has_channel)
    }

    /// Whether a prepared claim has, or may have, a domain or its channel. Under domain isolation all have the same.
    fn may_need(&self, domain: &LedgerDomain) -> bool {
        let is_concerned = |it: &Record| it.domain == domain.uid || it.channel == domain.channel;
        self.prepared.values().any(Option::is_none) || self.channel_records().any(is_concerned)
    }

    fn fabric_state(&self) -> Option<FabricState> {
        self.fabric.as_ref().map(|fabric| fabric.state)
    }

    fn running(&self) -> Option<&Seat> {
        self.daemon.as_ref()?.seat.as_ref()
    }

    /// The IMEX domains of the claims that hold a channel. A damaged record stands for the one that runs.
    fn holders(&self) -> BTreeSet<&str> {
        let listed = self.entry().map_or("unknown", |(domain, _)| &domain.uid);
        let guess = self.running().map_or(listed, |seat| &seat.domain);
        let holders = self.prepared.values().filter_map(|record| match record {
            Some(record) => record.has_channel.then_some(record.imex_domain()),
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
            // The shared domain outlives a change of this setting, which IMEX takes only by a restart.
            let tls = (domain.uid == SHARED_DOMAIN && domain.authority.is_some()).then_some("tls");
            let seat = Seat {
                domain: domain.uid.clone(),
                clique_hash: short_hash([&*self.clique].into_iter().chain(tls)),
                slot: member.slot,
                slots: domain.slots,
            };
            let credentials = domain.authority.as_ref().map(|authority| {
                let MemberIdentity { public_key, certificate } = member.identity.clone().unwrap_or_default();
                Credentials { authority: authority.certificate.clone(), certificate, public_key }
            });
            (seat.clone(), Desired::Run { seat, peers, credentials })
        });
        if self.is_in_use() {
            // A prepared claim needs its IMEX, whatever the ledger says. Only the peers may change.
            let (seat, run) = run?;
            let is_same = self.daemon.is_some() && self.running().is_none_or(|running| *running == seat);
            return (is_same && self.holders().contains(&*seat.domain)).then_some(run);
        }
        let fabric = self.fabric.as_ref()?;
        if self.clique.is_empty() {
            return Some(Desired::NoFabric(fabric.reason.clone()));
        }
        self.ledger.as_ref()?;
        let is_staying = self.entry().is_some_and(|(_, member)| member.leaving.is_none());
        Some(run.filter(|_| is_staying).map_or(Desired::Idle, |(_, run)| run))
    }
}

#[cfg(test)]
mod tests;
