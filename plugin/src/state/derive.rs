//! What follows from the inputs: the node's clique, the tokens that it acknowledges, and what the daemon is asked.

use cliquet_api::domain::short_hash;
use cliquet_api::resources::{FabricHealth, FabricState, MemberIdentity, SHARED_DOMAIN};
use cliquet_daemon::protocol::{Credentials, Desired, Request, Seat};
use jiff::Timestamp;

use super::admission::Verdict;
use super::{NodeState, Reading};

impl NodeState {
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
