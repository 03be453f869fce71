//! Entering a domain's nodes in the ledgers, and giving them up.

use super::Outcome;
use super::record::has_ended;
use cliquet_api::driver::Driver;
use cliquet_api::resources::GangAttempt;

use crate::capacity::{Drafts, enter};
use crate::model::{CliqueId, Domain, Ledger, Pod};
use crate::schedule::Decision;
use crate::settings::Settings;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::wait::WaitReason;
use crate::writes;

pub(super) struct Ledgers<'a> {
    pub snapshot: &'a Snapshot,
    pub settings: &'a Settings,
    pub drafts: Drafts<'a>,
}

impl<'a> Ledgers<'a> {
    /// Enters nodes of one clique, all or none. Each comes with whether it is to serve direct claims.
    ///
    /// `is_first` says that nothing ties the segment to the clique yet, so that its choice must be recorded first.
    pub fn acquire(
        &mut self,
        outcome: &mut Outcome,
        domain: &Domain,
        nodes: &[(&NodeInfo, bool)],
        is_first: bool,
    ) -> Result<(), WaitReason> {
        // A missing ledger is being created.
        let Some(ledger) = nodes.first().and_then(|(node, _)| self.snapshot.ledger(node.clique.as_ref()?))
        else {
            return Ok(());
        };
        let mut draft = self.drafts.edit(ledger).clone();
        // The nodes were chosen under the stored isolation.
        if draft.isolation() != ledger.spec.isolation() {
            return Ok(());
        }
        for (node, is_direct) in nodes {
            enter(self.snapshot, self.settings, &ledger.clique, &mut draft, domain, node, *is_direct)?;
        }
        let entry = draft.domains.iter_mut().filter(|entry| domain.uid == entry.uid);
        entry.for_each(|entry| entry.exclusive |= outcome.decision.is_exclusive);
        let is_needed = domain.chosen_clique() != Some(&ledger.clique) || draft != *self.drafts.edit(ledger);
        if !is_first
            || !is_needed
            || !outcome.decision.segment.is_sole()
            || self.record_choice(outcome, domain, ledger)
        {
            *self.drafts.edit(ledger) = draft;
        }
        Ok(())
    }

    /// Returns whether the ComputeDomain records the choice of this very version of the ledger.
    ///
    /// A leader enters a segment in a ledger only on that record. So once the ledger has moved on without the
    /// segment, no write from a former leader can still put it there, and another clique may be chosen.
    fn record_choice(&mut self, outcome: &mut Outcome, domain: &Domain, ledger: &Ledger) -> bool {
        let earlier = domain
            .choice
            .as_ref()
            .and_then(|(clique, version)| Some((self.snapshot.ledger(clique)?, *version)));
        if let Some((old, version)) = earlier {
            let is_same = old.clique == ledger.clique;
            if old.meta.version == version && is_same {
                return true;
            }
            // A version newer than the ComputeDomain's own came with a backup of another cluster, and binds no one.
            if (old.meta.version..domain.meta.version).contains(&version) {
                self.drafts.edit(old).fence = old.spec.fence.wrapping_add(1);
                return false;
            }
            if !is_same && !may_leave(outcome, domain, old) {
                return false;
            }
        }
        let write = writes::domains::record_clique(domain, ledger);
        if !outcome.writes.contains(&write) {
            outcome.writes.push(write);
        }
        false
    }

    /// Notes on a domain's entry which attempt of its gang counts on it.
    ///
    /// The mark of a later attempt stays. Under an earlier one the nodes could be given up before that is committed.
    pub fn mark(&mut self, domain: &Domain, clique: &CliqueId, attempt: &GangAttempt) {
        let version = |it: &GangAttempt| it.version.parse().unwrap_or(u64::MAX);
        let later = version(attempt)..self.snapshot.ledger(clique).map_or(0, |it| it.meta.version);
        let entries = self.drafts.get_mut(clique).into_iter().flat_map(|draft| &mut draft.domains);
        entries
            .filter(|entry| {
                domain.uid == entry.uid
                    && entry.reserving.as_ref().is_none_or(|it| !later.contains(&version(it)))
            })
            .for_each(|entry| entry.reserving = Some(attempt.clone()));
    }

    /// Asks the nodes that the domain no longer needs, and those of an earlier domain of its name, to let go.
    ///
    /// `all` are the decisions on its segments, and the outcome has the nodes of each.
    pub fn give_up_unused_nodes(
        &mut self,
        Outcome { decision, nodes, writes, .. }: &mut Outcome,
        all: &[&Decision],
    ) {
        let segment = decision.segment;
        // A node whose plugin is silent stays while a Pod is on it.
        let is_kept = |node: &NodeInfo| {
            nodes.contains(&node.id)
                || (node.clique.is_none() && placed_on(all, &node.name).any(|pod| !pod.awaits_release()))
        };
        for ledger in self.snapshot.ledgers_of(&segment.key) {
            let entries = self.drafts.edit(ledger).domains.iter_mut();
            for entry in
                entries.filter(|it| it.name == segment.key.name && it.namespace == segment.key.namespace)
            {
                let is_current = segment.domain.is_some_and(|domain| domain.uid == entry.uid);
                if all.iter().any(|it| !it.segment.counted.is_empty()) && is_current {
                    entry.exclusive = all.iter().any(|it| it.is_exclusive);
                }
                if !has_ended(self.snapshot, ledger, entry, writes) {
                    continue;
                }
                entry.reserving = None;
                for member in &mut entry.members {
                    if !(is_current && self.snapshot.nodes.get(&member.node).is_some_and(is_kept)) {
                        // Every write raises the version, so no token is ever used twice on one node.
                        member
                            .leaving
                            .get_or_insert_with(|| format!("{}.{}", ledger.meta.version, entry.channel));
                    }
                }
            }
        }
    }

    /// Closes a shared node to further domains while this one's Pods are on their way to it.
    ///
    /// Their room shows nowhere else, and so would be lost to a gang in a later plan or of another leader.
    pub fn note_expected(&mut self, outcome: &Outcome<'a>, all: &[&Decision], domain: &Domain) {
        let is_expected = |name: &str| {
            self.snapshot
                .nodes
                .get(name)
                .is_some_and(|node| all.iter().any(|it| it.expected.contains(&node.id)))
                || placed_on(all, name).any(|pod| pod.node().is_none() && pod.is_live())
        };
        for clique in outcome.cliques(self.snapshot) {
            let shared = self.drafts.get_mut(clique).filter(|draft| draft.shared.is_some());
            let entries =
                shared.into_iter().flat_map(|draft| &mut draft.domains).filter(|it| domain.uid == it.uid);
            for member in entries.flat_map(|entry| &mut entry.members) {
                member.expecting = member.leaving.is_none() && is_expected(&member.node);
            }
        }
    }
}

/// The Pods of a domain's segments that are tied to a node.
pub(super) fn placed_on<'p>(all: &'p [&Decision], node: &'p str) -> impl Iterator<Item = &'p Pod> {
    all.iter().flat_map(move |it| it.segment.placed_on(node))
}

/// Whether a segment may choose another clique than that of this ledger.
///
/// While a node there has not let go, a Pod that we see pending may be running on it: the answer to its release may be
/// lost, and its watch late. So each is fenced first, which fails if it has changed, and voids a release on its way.
fn may_leave(outcome: &mut Outcome, domain: &Domain, old: &Ledger) -> bool {
    let segment = outcome.decision.segment;
    // NVIDIA's plugin asks no ledger, so a node that has let go may yet start such a Pod.
    let entry = old.spec.domain(&domain.uid);
    let Some(fence) = domain.move_fence().filter(|_| entry.is_some() || old.driver == Driver::Nvidia) else {
        return true;
    };
    if entry
        .into_iter()
        .flat_map(|it| it.active())
        .any(|member| segment.placed_on(&member.node).next().is_none())
    {
        return false;
    }
    let unfenced =
        segment.counted.iter().filter(|it| it.pod.awaits_release() && !it.pod.has_move_fence_of(domain));
    let fences: Vec<_> = unfenced.map(|it| writes::pods::set_move_fence(it.pod, &fence)).collect();
    let is_confirmed = fences.is_empty();
    outcome.writes.retain(|write| !fences.contains(write));
    outcome.writes.extend(fences);
    is_confirmed
}
