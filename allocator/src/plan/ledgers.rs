//! Taking nodes and giving them up.

use std::collections::BTreeSet;

use cliquet_api::names::PLUGIN_SET;
use cliquet_api::resources::{
    CliqueSpec, CliqueStatus, LedgerDomain, LedgerMember, MemberIdentity, PlainCondition,
};

use super::group::Group;
use super::notices::{Obstacle, listed};
use super::round::Round;
use super::writes;
use crate::cluster::{Cluster, Host};
use crate::model::{Domain, Kind, Ledger, Pod};

impl<'a> Round<'a> {
    pub fn draft(&mut self, ledger: &'a Ledger) -> &mut CliqueSpec {
        self.ledgers.entry(&ledger.meta.key.name).or_insert_with(|| ledger.spec.clone())
    }

    /// Keeps one ledger for each clique, drops the members that are free, and updates the others' addresses.
    pub fn tidy_ledger(&mut self, clique: &str) {
        let (hosts, ledger) = (&self.cluster.hosts, self.cluster.ledger(clique));
        let has_hosts = hosts.cliques.contains_key(clique);
        let Some(ledger) = ledger else {
            let status = self.summary(clique, &CliqueSpec::default());
            return self.plan.writes.extend(has_hosts.then(|| writes::create_ledger(clique, &status)));
        };
        if !has_hosts && ledger.spec.domains.is_empty() {
            return self.plan.writes.push(writes::delete("delete the ledger", Kind::Clique, &ledger.meta));
        }
        let has_daemon_set = self.cluster.daemon_revision().is_some();
        let draft = self.draft(ledger);
        for LedgerDomain { uid, members, authority, .. } in draft.entries_mut() {
            members.retain_mut(|member| {
                let Some(host) = hosts.get(&member.node).filter(|host| host.node.is_some()) else {
                    return false;
                };
                if has_daemon_set && has_lost(host, &member.address) {
                    member.address.clear();
                }
                // With its FabricNode missing, nothing is known of what the node has prepared.
                let Some(status) = &host.fabric else { return true };
                if status.has_daemon() && !(has_daemon_set && has_lost(host, &status.address)) {
                    member.address.clone_from(&status.address);
                }
                if authority.is_some() {
                    take_key(member, &status.public_key);
                }
                let has_moved =
                    status.clique != clique && (host.is_off_fabric() || !status.clique.is_empty());
                let is_released =
                    member.leaving.as_ref().is_some_and(|token| status.released.contains(token));
                status.unlisted.contains(uid) || !(has_moved || is_released)
            });
        }
        draft.domains.retain(|domain| !domain.members.is_empty());
        self.keep_isolation(ledger);
    }

    /// Whether a node could be entered in the ledger, as far as the other groups of this plan leave it.
    pub fn could_enter(&self, domain: &Domain, host: &Host, is_direct: bool) -> Result<(), Obstacle> {
        let Some(ledger) = self.cluster.ledger(host.clique()) else { return Ok(()) };
        let mut draft = self.tidied.get(host.clique()).unwrap_or(&ledger.spec).clone();
        if draft.isolation() != ledger.spec.isolation() {
            return Ok(());
        }
        self.enter(&mut draft, domain, host, is_direct)
    }

    /// Enters nodes in the ledger, all or none. Each comes with whether it is to serve direct claims.
    ///
    /// `is_first` says that nothing ties the group to the clique yet, so that its choice must be recorded first.
    pub fn acquire(
        &mut self,
        group: &mut Group<'a>,
        domain: &Domain,
        clique: &str,
        hosts: &[(&Host, bool)],
        is_first: bool,
    ) -> Result<(), Obstacle> {
        // A missing ledger is being created.
        let Some(ledger) = self.cluster.ledger(clique) else { return Ok(()) };
        let mut draft = self.draft(ledger).clone();
        // The nodes were chosen under the stored isolation.
        if draft.isolation() != ledger.spec.isolation() {
            return Ok(());
        }
        hosts.iter().try_for_each(|(host, is_direct)| self.enter(&mut draft, domain, host, *is_direct))?;
        let is_chosen = domain.choice.as_ref().is_some_and(|(chosen, _)| chosen == clique);
        let is_needed = !is_chosen || draft != *self.draft(ledger);
        if !is_first || !is_needed || self.record_choice(group, domain, ledger) {
            *self.draft(ledger) = draft;
        }
        Ok(())
    }

    /// Returns whether the ComputeDomain records the choice of this very version of the ledger.
    ///
    /// A leader enters a group in a ledger only on that record. So once the ledger has moved on without the
    /// group, no write from a former leader can still put it there, and another clique may be chosen.
    fn record_choice(&mut self, group: &mut Group<'a>, domain: &Domain, ledger: &Ledger) -> bool {
        let earlier = domain
            .choice
            .as_ref()
            .and_then(|(clique, version)| Some((self.cluster.ledger(clique)?, *version)));
        if let Some((old, version)) = earlier {
            let is_same = old.meta.key == ledger.meta.key;
            if old.meta.version == version && is_same {
                return true;
            }
            // A version newer than the ComputeDomain's own came with a backup of another cluster, and binds no one.
            if (old.meta.version..domain.meta.version).contains(&version) {
                self.draft(old).fence = old.spec.fence.wrapping_add(1);
                return false;
            }
            if !is_same && !may_leave(group, domain, old) {
                return false;
            }
        }
        let write = writes::choose_clique(domain, ledger);
        if !group.writes.contains(&write) {
            group.writes.push(write);
        }
        false
    }

    fn enter(
        &self,
        draft: &mut CliqueSpec,
        domain: &Domain,
        host: &Host,
        direct: bool,
    ) -> Result<(), Obstacle> {
        let uid = &domain.meta.uid;
        let unlisted = host.fabric.iter().flat_map(|status| &status.unlisted);
        let mut others = draft.holders(&host.name).map(|(holder, _)| &holder.uid).chain(unlisted);
        let elsewhere =
            host.holders.iter().any(|holder| holder.clique != host.clique() && holder.uid != *uid);
        let is_taken = elsewhere || (draft.shared.is_none() && others.any(|other| other != uid));
        drop(others);
        if is_taken {
            return Err(Obstacle::new(
                "NodeTaken",
                format!("its node {} serves another ComputeDomain", host.name),
            ));
        }
        if draft.upgrading.iter().any(|upgrade| upgrade.node == host.name) {
            return Err(Obstacle::new(
                "NodeTaken",
                format!("its node {} is having its daemon replaced", host.name),
            ));
        }
        if draft.domain(uid).is_none() {
            draft.domains.push(self.new_entry(draft, host, domain)?);
        }
        let position = draft.domains.iter().position(|entry| entry.uid == *uid).unwrap_or_default();
        if let Some(member) =
            draft.domains[position].members.iter_mut().find(|member| member.node == host.name)
        {
            if member.leaving.take().is_some() {
                member.direct = direct;
            }
        } else {
            let member = self.seat_in(draft.shared.as_mut(), &draft.domains[position], host)?;
            draft.domains[position].members.push(LedgerMember { direct, ..member });
        }
        Ok(())
    }

    /// The cliques whose ledgers list a group, or are about to.
    pub fn cliques_of(&self, group: &Group) -> BTreeSet<&'a str> {
        let stored = self.cluster.ledgers_of(&group.key).map(|ledger| ledger.meta.key.name.as_str());
        stored.chain(group.kept.iter().map(|host| self.cluster.hosts[*host].clique())).collect()
    }

    /// Asks the nodes that the group no longer needs, and those of an earlier domain of its name, to let go.
    pub fn give_up_unused_nodes(&mut self, group: &Group<'a>) {
        let hosts = &self.cluster.hosts;
        for ledger in self.cluster.ledgers_of(&group.key) {
            let entries = self.draft(ledger).domains.iter_mut();
            let named = entries
                .filter(|entry| entry.name == group.key.name && entry.namespace == group.key.namespace);
            for entry in named {
                let is_current = entry.uid == group.uid();
                for member in &mut entry.members {
                    // A node whose plugin is silent stays while a Pod is on it.
                    let is_kept = hosts.get(&member.node).is_some_and(|host| {
                        let is_anchored =
                            || group.anchors.iter().any(|it| it.node == host.name && !it.pod.is_gated());
                        group.kept.contains(&host.id) || (host.clique().is_empty() && is_anchored())
                    });
                    if !(is_current && is_kept) {
                        // Every write raises the version, so no token is ever used twice on one node.
                        member
                            .leaving
                            .get_or_insert_with(|| format!("{}.{}", ledger.meta.version, entry.channel));
                    }
                }
            }
        }
    }

    pub fn write_ledgers(&mut self) {
        for (clique, draft) in &self.ledgers {
            let (Some(ledger), status) = (self.cluster.ledger(clique), self.summary(clique, draft)) else {
                continue;
            };
            let is_stale = ledger.status.as_ref() != Some(&status);
            // Writing a ledger is what gets its certificates signed.
            if ledger.spec != *draft
                || is_stale
                || draft.imex_domains().iter().any(LedgerDomain::needs_signing)
            {
                self.plan.writes.push(writes::update_ledger(ledger, draft, &status));
            }
        }
    }

    fn summary(&self, clique: &str, spec: &CliqueSpec) -> CliqueStatus {
        let hosts = || self.cluster.hosts.in_clique(clique);
        let sick: Vec<_> =
            hosts().filter_map(|host| Some(format!("{} ({})", host.name, host.sickness()?))).collect();
        CliqueStatus {
            nodes: hosts().count() as u32,
            held: hosts().filter(|host| spec.holder(&host.name).is_some()).count() as u32,
            sick: sick.len() as u32,
            domains: spec.domains.len() as u32,
            isolation: spec.isolation(),
            pending_isolation: Some(self.settings.isolation).filter(|wanted| *wanted != spec.isolation()),
            conditions: vec![PlainCondition::unless("Ready", (!sick.is_empty()).then(|| listed(sick)))],
        }
    }
}

/// Whether a host's daemon is gone from this address. Peers let it in, and the network may give it to any Pod.
fn has_lost(host: &Host, address: &str) -> bool {
    let is_plugin =
        |pod: &Pod| pod.belongs_to_node() && pod.controller.iter().any(|it| it.name == PLUGIN_SET);
    let is_silent = !host.is_up() || host.residents.iter().any(|pod| is_plugin(pod) && pod.is_down);
    let is_reported = !is_silent && host.fabric.as_ref().is_some_and(|status| status.address == address);
    !is_reported && !host.residents.iter().any(|pod| pod.address.as_deref() == Some(address))
}

/// Whether a group may choose another clique than that of this ledger.
///
/// While a node there has not let go, a Pod that we see waiting may be running on it: the answer to its release may be
/// lost, and its watch late. So each is marked first, which fails if it has changed, and voids a release on its way.
fn may_leave(group: &mut Group, domain: &Domain, old: &Ledger) -> bool {
    let Some(entry) = old.spec.domain(&domain.meta.uid) else { return true };
    if entry.active().any(|member| !group.anchors.iter().any(|anchor| anchor.node == member.node)) {
        return false;
    }
    let mark = departure_mark(domain);
    let unmarked =
        group.counted.iter().filter(|it| it.pod.is_gated() && it.pod.woken_for.as_ref() != Some(&mark));
    let marks: Vec<_> = unmarked.map(|member| writes::mark_pod(member.pod, &mark)).collect();
    let is_confirmed = marks.is_empty();
    group.writes.retain(|write| !marks.contains(write));
    group.writes.extend(marks);
    is_confirmed
}

/// It is good for one choice of a clique only.
pub(super) fn departure_mark(domain: &Domain) -> String {
    domain.choice.as_ref().map(|(clique, version)| format!("leaving {clique} {version}")).unwrap_or_default()
}

/// A node's entry in an IMEX domain, with a free slot.
pub(super) fn new_member(
    cluster: &Cluster,
    entry: &LedgerDomain,
    host: &Host,
) -> Result<LedgerMember, Obstacle> {
    // A running IMEX keeps its slot even if the ledger was lost.
    let running =
        |host: &Host| host.fabric.as_ref().filter(|it| it.imex.domain == entry.uid).map(|it| it.imex.slot);
    let others =
        cluster.hosts.in_clique(host.clique()).filter(|other| other.id != host.id).filter_map(running);
    let taken: BTreeSet<_> = entry.members.iter().map(|member| member.slot).chain(others).collect();
    let slot =
        running(host).into_iter().chain(0..entry.slots).find(|slot| !taken.contains(slot)).ok_or_else(
            || {
                Obstacle::new(
                    "NoSlot",
                    format!("all {} slots of its domain in clique {} are taken", entry.slots, host.clique()),
                )
            },
        )?;
    let address = host.fabric.as_ref().map(|status| status.address.clone()).unwrap_or_default();
    let mut member = LedgerMember { node: host.name.clone(), slot, address, ..LedgerMember::default() };
    if let Some(status) = host.fabric.as_ref().filter(|_| entry.authority.is_some()) {
        take_key(&mut member, &status.public_key);
    }
    Ok(member)
}

/// A new daemon has a new key. Its certificate is signed as the ledger is written.
fn take_key(member: &mut LedgerMember, key: &str) {
    if !key.is_empty() && member.identity.as_ref().is_none_or(|identity| identity.public_key != key) {
        member.identity = Some(MemberIdentity { public_key: key.to_owned(), certificate: String::new() });
    }
}
