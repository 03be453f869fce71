//! The snapshot's indexes, and ways to read them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cliquet_api::driver::Driver;
use cliquet_api::names::{DIRECT_CLASS, NVIDIA_DAEMON_CLASS, TEMPLATE_CLASS};
use cliquet_api::parts::Part;
use cliquet_api::workloads::{Position, WorkloadId};
use jiff::Timestamp;

use super::relation::Relation;
use super::{Changes, NodeInfo, Nodes};
use crate::model::{
    Body, Budget, Claim, ClaimSource, CliqueId, Domain, DomainUid, GangRecord, Key, Kind, Ledger, Leftover,
    MoveRecord, Owner, OwnerRole, Pod, ProvisioningRequest, Quota, Revision, Template, Wants,
};

/// The cluster as last seen.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub(super) objects: BTreeMap<Kind, BTreeMap<Key, (u64, Body)>>,
    pub(crate) nodes: Nodes,
    pub(super) domain_keys: HashMap<DomainUid, Key>,
    /// The domain of each annotated Pod, and the other way round.
    pub(super) domain_of_pod: HashMap<Key, Key>,
    pub(super) annotated_pods: BTreeMap<Key, BTreeMap<Key, Arc<Pod>>>,
    /// The domains, and the Pods that have opted in, by the templates that they name.
    pub(super) domains_by_template: Relation<Key, Key>,
    pub(super) opted_in: Relation<Key, Key>,
    /// Those of these Pods that are gated, and not ours to place after all.
    pub(super) passing: BTreeSet<Key>,
    pub(super) claims_by_domain: Relation<DomainUid, Key>,
    /// The Pods for which no claim has been made yet, by template.
    pub(super) awaiting_template: Relation<Key, Key>,
    /// The Pods with claims, by the name of their workload and by that of their controller.
    pub(super) owned: Relation<Key, Key>,
    /// The Pods that may be in another domain than they would get now, by the name of their workload.
    pub(super) numbered: Relation<Key, Key>,
    /// The annotated Pods, by the name of their workload and their replica, if they are in one.
    pub(super) replicas: Relation<(Key, String), Key>,
    /// By domain, the owners that are going to put Pods in it: kind, name, and the positions of the role and the part.
    pub(super) parts: Relation<Key, (Kind, String, usize, usize)>,
    /// By their one host, or by none.
    pub(super) volumes: Relation<String, Key>,
    /// The Pods that name a PodGroup, by that.
    pub(super) grouped: Relation<Key, Key>,
    /// The Gangs that list a domain.
    pub(super) gang_records: Relation<Key, Key>,
    /// By their segment.
    pub(super) moves: BTreeMap<Key, Arc<MoveRecord>>,
    /// The nodes that are noted as a domain's spares.
    pub(super) spares: Relation<DomainUid, String>,
    /// Those whose ledger has a domain that wants no other gang there.
    pub(crate) exclusive_cliques: BTreeSet<CliqueId>,
    /// The cliques whose ledgers list a domain.
    pub(super) listings: Relation<Key, CliqueId>,
    /// The Pods on nodes that have required anti-affinity.
    pub(super) repellers: BTreeSet<Key>,
    /// How many Pods on nodes have each priority.
    pub(super) priorities: BTreeMap<i32, usize>,
    /// By a domain's uid, the nodes on which NVIDIA's daemon serves it, and the objects made for those daemons.
    pub(super) nvidia_nodes: Relation<DomainUid, String>,
    pub(super) leftovers: Relation<DomainUid, (Kind, Key)>,
    pub(super) ready_domains: usize,
    pub(super) changes: Changes,
}

impl Snapshot {
    pub(super) fn get(&self, kind: Kind, key: &Key) -> Option<&Body> {
        self.objects.get(&kind)?.get(key).map(|(_, body)| body)
    }

    pub(super) fn within<'a, 'n>(
        &'a self,
        kind: Kind,
        namespace: &'n str,
    ) -> impl Iterator<Item = &'a Body> + use<'a, 'n> {
        let from_first =
            self.objects.get(&kind).into_iter().flat_map(|all| all.range(Key::new(namespace, "")..));
        from_first.take_while(move |(key, _)| key.namespace == namespace).map(|(_, (_, body))| body)
    }

    pub(crate) fn pod(&self, key: &Key) -> Option<&Pod> {
        self.get(Kind::Pod, key).and_then(only!(Pod)).map(Arc::as_ref)
    }

    pub(crate) fn claim(&self, namespace: &str, name: &str) -> Option<&Claim> {
        self.get(Kind::ResourceClaim, &Key::new(namespace, name)).and_then(only!(Claim)).map(Arc::as_ref)
    }

    /// Whether a claim template exists, or a ComputeDomain names it.
    pub fn knows_template(&self, key: &Key) -> bool {
        self.template(key).is_some() || self.domains_by_template.get(key).next().is_some()
    }

    pub(crate) fn template(&self, key: &Key) -> Option<&Template> {
        self.get(Kind::ResourceClaimTemplate, key).and_then(only!(Template)).map(Arc::as_ref)
    }

    pub(crate) fn domain(&self, key: &Key) -> Option<&Domain> {
        self.get(Kind::ComputeDomain, key).and_then(only!(Domain)).map(Arc::as_ref)
    }

    pub(crate) fn domain_by_uid(&self, uid: &str) -> Option<&Domain> {
        self.domain(self.domain_keys.get(uid)?)
    }

    pub(crate) fn domains_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Domain>> {
        self.within(Kind::ComputeDomain, namespace).filter_map(only!(Domain))
    }

    pub(crate) fn ledger(&self, clique: &CliqueId) -> Option<&Ledger> {
        self.get(Kind::Clique, &Key::new("", clique)).and_then(only!(Ledger)).map(Arc::as_ref)
    }

    pub(crate) fn daemon_revision(&self) -> Option<&Revision> {
        let all = self.objects.get(&Kind::ControllerRevision)?.values().map(|(_, body)| body);
        all.filter_map(only!(Revision)).map(Arc::as_ref).max_by_key(|revision| revision.number)
    }

    /// The ledgers that list a domain of this name.
    pub(crate) fn ledgers_of<'a>(&'a self, domain: &Key) -> impl Iterator<Item = &'a Ledger> + use<'a> {
        self.listings.get(domain).filter_map(|clique| self.ledger(clique))
    }

    pub(crate) fn owners_in<'a>(&'a self, namespace: &str) -> Vec<&'a Owner> {
        let kinds = self.objects.keys().filter(|kind| matches!(kind, Kind::Workload(_)));
        kinds
            .flat_map(|kind| self.within(*kind, namespace))
            .filter_map(only!(Owner))
            .map(Arc::as_ref)
            .collect()
    }

    pub(crate) fn owner(&self, namespace: &str, id: &WorkloadId) -> Option<&Owner> {
        // Where two versions are served, the later shows more.
        let mut kinds =
            self.objects.keys().rev().filter(|kind| matches!(kind, Kind::Workload(it) if it.has(id)));
        let key = Key::new(namespace, &id.name);
        kinds.find_map(|kind| self.get(*kind, &key)).and_then(only!(Owner)).map(Arc::as_ref)
    }

    /// How long a Pod is expected to run, if it or an owner says.
    pub(crate) fn duration_of(&self, pod: &Pod) -> Option<Duration> {
        pod.duration.or_else(|| {
            let owners = [pod.workload()?].into_iter().chain(&pod.controller);
            owners.filter_map(|id| self.owner(&pod.meta.key.namespace, id)?.time_limit).min()
        })
    }

    /// What workloads are going to put in a domain.
    pub(crate) fn parts_of<'a>(&'a self, domain: &Key) -> Vec<(&'a Owner, &'a OwnerRole, &'a Part)> {
        let found = self.parts.get(domain).filter_map(|(kind, name, role, part)| {
            let owner = self.get(*kind, &Key::new(&domain.namespace, name)).and_then(only!(Owner))?;
            let current =
                self.owner(&domain.namespace, &owner.id).filter(|it| std::ptr::eq(*it, &**owner))?;
            let role = current.roles.get(*role)?;
            Some((current, role, role.parts.get(*part)?))
        });
        found.collect()
    }

    /// The Pods with claims of the workloads of this name, or of one replica. It may give more.
    pub(crate) fn pods_of_workload(&self, workload: Key, replica: &str) -> Vec<&Pod> {
        match replica {
            "" => self.owned.get(&workload).filter_map(|key| self.pod(key)).collect(),
            _ => self.replicas.get(&(workload, replica.to_owned())).filter_map(|key| self.pod(key)).collect(),
        }
    }

    pub(crate) fn gang_record(&self, name: &str) -> Option<&GangRecord> {
        self.get(Kind::Gang, &Key::new("", name)).and_then(only!(Gang)).map(Arc::as_ref)
    }

    /// Those that list a domain.
    pub(crate) fn gang_records_of<'a>(
        &'a self,
        domain: &Key,
    ) -> impl Iterator<Item = &'a GangRecord> + use<'a> {
        self.gang_records.get(domain).filter_map(|key| self.gang_record(&key.name))
    }

    /// Those that list a segment.
    pub(crate) fn records_listing<'a, 'k>(
        &'a self,
        segment: &'k Key,
    ) -> impl Iterator<Item = &'a GangRecord> + use<'a, 'k> {
        self.gang_records_of(&segment.domain()).filter(|record| record.lists(segment))
    }

    /// That of a segment of this name.
    pub(crate) fn move_of(&self, segment: &Key) -> Option<&MoveRecord> {
        self.moves.get(segment).map(Arc::as_ref)
    }

    pub(crate) fn moves(&self) -> impl Iterator<Item = &MoveRecord> {
        self.moves.values().map(Arc::as_ref)
    }

    /// Those of a hand-written domain's segments that a Gang or a Move names.
    pub(crate) fn stored_segments(&self, domain: &Key) -> Vec<Key> {
        let range = domain.segments();
        let of_gangs =
            self.gang_records_of(domain).flat_map(GangRecord::segments).filter(|it| range.contains(it));
        of_gangs.chain(self.moves.range(range.clone()).map(|(key, _)| key.clone())).collect()
    }

    pub(crate) fn has_spares(&self) -> bool {
        self.spares.keys().next().is_some()
    }

    pub(crate) fn spares_of<'a>(&'a self, uid: &DomainUid) -> impl Iterator<Item = &'a NodeInfo> + use<'a> {
        self.spares.get(uid).filter_map(|name| self.nodes.get(name))
    }

    /// The nodes that the stored ledgers give to a domain.
    pub(crate) fn nodes_held_by<'a>(&'a self, domain: &'a Domain) -> impl Iterator<Item = &'a NodeInfo> {
        let nodes = self.ledgers_of(&domain.meta.key).flat_map(|ledger| self.nodes.in_clique(&ledger.clique));
        nodes.filter(|node| node.is_held_by(&domain.uid))
    }

    pub(crate) fn has_numbered_pods(&self) -> bool {
        self.numbered.keys().next().is_some()
    }

    pub(crate) fn numbered_pods<'a>(
        &'a self,
        namespace: &str,
        workload: &str,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.numbered.get(&Key::new(namespace, workload)).filter_map(|key| self.pod(key))
    }

    /// Those that cover a Pod.
    pub(crate) fn budgets_of<'a>(&'a self, pod: &Pod) -> Vec<&'a Budget> {
        let all = self.within(Kind::PodDisruptionBudget, &pod.meta.key.namespace).filter_map(only!(Budget));
        all.filter(|it| it.selector.matches(&pod.requirements.labels)).map(Arc::as_ref).collect()
    }

    pub(crate) fn quotas_in<'a>(&'a self, namespace: &str) -> Vec<&'a Quota> {
        self.within(Kind::ResourceQuota, namespace).filter_map(only!(Quota)).map(Arc::as_ref).collect()
    }

    /// Each with its namespace.
    pub(crate) fn all_quotas(&self) -> impl Iterator<Item = (&str, &Quota)> {
        let all = self.objects.get(&Kind::ResourceQuota).into_iter().flatten();
        all.filter_map(|(key, (_, body))| {
            Some((&*key.namespace, Some(body).and_then(only!(Quota))?.as_ref()))
        })
    }

    /// How many of a PodGroup's Pods the scheduler binds together, or `None` while it does not exist.
    pub(crate) fn pod_group_minimum(&self, group: &Key) -> Option<usize> {
        let mut kinds = self.objects.keys().filter(|kind| matches!(kind, Kind::PodGroup(_)));
        kinds.find_map(|kind| self.get(*kind, group)).and_then(only!(PodGroup)).copied()
    }

    /// Those that are live.
    pub(crate) fn pods_of_group<'a>(&'a self, group: &Key) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.grouped.get(group).filter_map(|key| self.pod(key)).filter(|pod| pod.is_live())
    }

    pub(crate) fn provisioning_request(&self, key: &Key) -> Option<&ProvisioningRequest> {
        self.get(Kind::ProvisioningRequest, key).and_then(only!(ProvisioningRequest)).map(Arc::as_ref)
    }

    /// What one of a Pod's claims asks for, or `None` while neither it nor its template exists.
    pub(crate) fn wants(&self, namespace: &str, source: &ClaimSource) -> Option<&Wants> {
        let made = source.claim().and_then(|name| self.claim(namespace, name)).map(|claim| &claim.wants);
        made.or_else(|| match source {
            ClaimSource::Template(name, _) => Some(&self.template(&Key::new(namespace, name))?.wants),
            ClaimSource::Like(name) => Some(&self.claim(namespace, name)?.wants),
            ClaimSource::Named(_) => None,
        })
    }

    /// The claim that the webhook named for a Pod. It may belong to an earlier Pod.
    pub(crate) fn direct_claim(&self, pod: &Pod) -> Option<&Claim> {
        let ClaimSource::Named(name) = pod.annotated.as_ref()?.claim.as_ref()? else { return None };
        self.claim(&pod.meta.key.namespace, name)
    }

    /// A Pod's claim for a channel, of either kind, once that exists.
    pub(crate) fn channel_claim(&self, pod: &Pod) -> Option<&Claim> {
        let of = |source: &ClaimSource| self.claim(&pod.meta.key.namespace, source.claim()?);
        match pod.annotated.as_ref().and_then(|it| it.claim.as_ref()) {
            Some(source) => of(source),
            None => pod.claims().filter_map(of).find(|claim| claim.wants.has_channel),
        }
    }

    /// Whether a Pod has yet to get its claim from a template that others make or delete, and so may never start.
    pub(crate) fn awaits_template_claim(&self, pod: &Pod, domain: &Domain) -> bool {
        let is_nvidias = self.driver() == Driver::Nvidia;
        let is_made = || self.channel_claim(pod).is_some_and(|claim| claim.domain() == Some(&domain.uid));
        pod.annotated.as_ref().is_some_and(|it| !it.is_direct())
            && (is_nvidias || !domain.is_ours)
            && (domain.meta.is_deleting || !is_made())
    }

    pub(crate) fn passing_pods(&self) -> impl Iterator<Item = &Pod> {
        self.passing.iter().filter_map(|key| self.pod(key))
    }

    pub(crate) fn all_domains(&self) -> impl Iterator<Item = &Domain> {
        let all = self.objects.get(&Kind::ComputeDomain).into_iter().flat_map(BTreeMap::values);
        all.map(|(_, body)| body).filter_map(only!(Domain)).map(Arc::as_ref)
    }

    /// The hand-written domain that has this template.
    pub fn domain_of_template(&self, template: &Key) -> Option<&Key> {
        let named = self.domains_by_template.get(template).filter_map(|key| self.domain(key));
        let made_for = self.template(template).and_then(|it| it.made_for.as_ref());
        let domain = named.filter(|it| !it.is_ours).min_by_key(|it| Some(&it.uid) != made_for)?;
        (made_for.is_some() || self.template(template).is_none()).then_some(&domain.meta.key)
    }

    /// The Pods that the webhook put in a domain.
    pub(crate) fn annotated_pods<'a>(&'a self, domain: &Key) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.annotated_pods.get(domain).into_iter().flat_map(BTreeMap::values).map(Arc::as_ref)
    }

    /// The domains that the webhook has put a Pod in, whether or not they exist.
    pub(crate) fn joined_domains(&self) -> impl Iterator<Item = &Key> {
        self.annotated_pods.keys()
    }

    /// How many live Pods a domain has of the same workload, replica and template as this one.
    pub fn count_alike(&self, domain: &Key, one: &Position) -> usize {
        let is_alike = |it: &Position| {
            (&it.workload, &it.unit, &it.replica, &it.role)
                == (&one.workload, &one.unit, &one.replica, &one.role)
        };
        let users = self.domain(domain).filter(|it| !it.is_ours).into_iter().flat_map(|it| self.users(it));
        let pods = self
            .annotated_pods(domain)
            .chain(users.map(|(_, pod)| pod).filter(|pod| pod.annotated.is_none()));
        pods.filter(|pod| pod.is_live() && pod.position().is_some_and(is_alike)).count()
    }

    /// Whether there is such an object that bears on plans.
    pub fn has(&self, kind: Kind, key: &Key) -> bool {
        self.get(kind, key).is_some()
    }

    /// The claims for a domain from its own namespace.
    pub(crate) fn claims_for<'a>(&'a self, domain: &'a Domain) -> impl Iterator<Item = &'a Claim> {
        let namespace = &domain.meta.key.namespace;
        let keys = self.claims_by_domain.get(&domain.uid).filter(move |key| key.namespace == *namespace);
        keys.filter_map(|key| self.claim(&key.namespace, &key.name))
    }

    /// Those claims, each with every Pod that it is made or reserved for.
    pub(crate) fn users<'a>(&'a self, domain: &'a Domain) -> impl Iterator<Item = (&'a Claim, &'a Pod)> {
        let namespace = &domain.meta.key.namespace;
        self.claims_for(domain).flat_map(move |claim| {
            let named =
                claim.consumers.iter().chain(claim.owner.iter().filter(|_| claim.consumers.is_empty()));
            let pods = named.filter_map(move |(name, uid)| {
                self.pod(&Key::new(namespace, name)).filter(|it| it.meta.uid == *uid)
            });
            pods.map(move |pod| (claim, pod))
        })
    }

    /// The domain that a Pod is in, by annotation or by a claim of its own.
    pub(crate) fn domain_key_of(&self, pod: &Pod) -> Option<&Key> {
        self.domain_of_pod.get(&pod.meta.key).or_else(|| {
            let mut claimed =
                pod.claims().filter_map(|it| self.wants(&pod.meta.key.namespace, it)?.domain.as_ref());
            claimed.find_map(|uid| {
                self.domain_keys.get(uid).filter(|key| key.namespace == pod.meta.key.namespace)
            })
        })
    }

    /// The same, if it exists.
    pub(crate) fn domain_of(&self, pod: &Pod) -> Option<&Domain> {
        self.domain(self.domain_key_of(pod)?)
    }

    /// A Pod's direct claim, for logs.
    pub fn claim_of_pod(&self, pod: &Key) -> Option<&str> {
        self.pod(pod)?.annotated.as_ref()?.claim.as_ref()?.claim()
    }

    /// The Pod that owns a claim, for logs.
    pub fn pod_of_claim(&self, claim: &Key) -> Option<&str> {
        Some(&self.claim(&claim.namespace, &claim.name)?.owner.as_ref()?.0)
    }

    /// When a Pod was created.
    pub fn creation_time(&self, pod: &Key) -> Option<Timestamp> {
        Some(self.pod(pod)?.created)
    }

    pub(crate) fn awaiting_template<'a>(&'a self, template: &Key) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.awaiting_template.get(template).filter_map(|key| self.pod(key))
    }

    /// The one that the settings name.
    pub(crate) fn driver(&self) -> Driver {
        self.nodes.driver
    }

    /// Whether that one, and no other, serves ComputeDomains.
    pub fn has_its_driver(&self) -> bool {
        let has = |class| self.has(Kind::DeviceClass, &Key::new("", class));
        match self.driver() {
            Driver::Cliquet => !has(NVIDIA_DAEMON_CLASS),
            // With the hosts' own IMEX it has no class for daemons. Only our chart has the direct one.
            Driver::Nvidia => has(TEMPLATE_CLASS) && !has(DIRECT_CLASS),
        }
    }

    /// The nodes on which NVIDIA's daemon still serves a domain, although the nodes now run our driver.
    pub(crate) fn inherited_nodes<'a>(
        &'a self,
        uid: &DomainUid,
    ) -> impl Iterator<Item = &'a NodeInfo> + use<'a> {
        self.nvidia_nodes
            .get(uid)
            .filter(|_| self.driver() == Driver::Cliquet)
            .filter_map(|name| self.nodes.get(name))
    }

    pub(crate) fn leftover(&self, kind: Kind, key: &Key) -> Option<&Leftover> {
        self.get(kind, key).and_then(only!(Leftover)).map(Arc::as_ref)
    }

    pub(crate) fn leftovers_of<'a>(
        &'a self,
        uid: &DomainUid,
    ) -> impl Iterator<Item = &'a Leftover> + use<'a> {
        self.leftovers.get(uid).filter_map(|(kind, key)| self.leftover(*kind, key))
    }

    /// How many ComputeDomains are Ready, and how many are not.
    pub fn domain_counts(&self) -> (usize, usize) {
        (self.ready_domains, self.domain_keys.len().saturating_sub(self.ready_domains))
    }

    pub(crate) fn has_repellers(&self) -> bool {
        !self.repellers.is_empty()
    }

    pub(crate) fn repellers(&self) -> impl Iterator<Item = &Pod> {
        self.repellers.iter().filter_map(|key| self.pod(key))
    }

    pub(crate) fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }
}
