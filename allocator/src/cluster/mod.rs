//! The snapshot that the planner reads, with its indexes and a note of what has changed.

mod hosts;
mod queries;
mod relation;
mod stirred;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use cliquet_api::domain::domain_name;
use cliquet_api::resources::Readiness;
pub(crate) use hosts::{Holder, Host, HostId, Hosts};
use relation::Relation;
pub(crate) use stirred::Stirred;

use crate::model::{Body, Claim, ClaimSource, Key, Kind, Ledger, Object, Owner, Pod};
use crate::plan::Write;

/// What a plan must look at.
#[derive(Debug, Default)]
pub struct Changes {
    pub(crate) domains: BTreeSet<Key>,
    pub(crate) hosts: BTreeSet<String>,
    pub(crate) cliques: BTreeSet<String>,
    /// Whether a daemon's Pod has changed.
    pub(crate) has_daemons: bool,
    /// The uids of domains of which NVIDIA's driver may have left something unused.
    pub(crate) inherited: BTreeSet<String>,
    pub(crate) stirred: Stirred,
}

/// The cluster as last seen.
#[derive(Debug, Default)]
pub struct Cluster {
    objects: HashMap<Kind, BTreeMap<Key, (u64, Body)>>,
    pub(crate) hosts: Hosts,
    domain_keys: HashMap<String, Key>,
    /// The domain of each enrolled Pod, and the other way round.
    memberships: HashMap<Key, Key>,
    members: Relation<Key, Key>,
    claims_by_domain: Relation<String, Key>,
    /// The Pods for which no claim has been made yet, by template.
    awaiting_template: Relation<Key, Key>,
    /// The Pods with claims, by the name of their workload and by that of their controller.
    owned: Relation<Key, Key>,
    /// The cliques whose ledgers list a domain.
    listings: Relation<Key, String>,
    /// The Pods on nodes that have required anti-affinity.
    repellers: BTreeSet<Key>,
    /// How many Pods on nodes have each priority.
    priorities: BTreeMap<i32, usize>,
    /// By a domain's uid, the nodes on which NVIDIA's daemon serves it, and the objects made for those daemons.
    nvidia_nodes: Relation<String, String>,
    leftovers: Relation<String, (Kind, Key)>,
    ready_domains: usize,
    changes: Changes,
}

impl Cluster {
    /// Takes in a change. Our own writes come back twice, so one older than what is known is ignored.
    pub fn apply(&mut self, object: Object) {
        let known =
            self.objects.entry(object.kind).or_default().get(&object.key).map(|(version, _)| *version);
        let is_new = |known| object.version > known || (object.version == known && object.body.is_none());
        if known.is_none_or(is_new) {
            self.replace(object.kind, object.key, object.body.map(|body| (object.version, body)));
        }
    }

    /// Takes in the full list of one kind.
    pub fn reset(&mut self, kind: Kind, all: Vec<Object>) {
        let listed: HashSet<_> = all.iter().map(|object| &object.key).collect();
        let known = self.objects.entry(kind).or_default().keys();
        for gone in known.filter(|key| !listed.contains(key)).cloned().collect::<Vec<_>>() {
            self.replace(kind, gone, None);
        }
        // A list is the truth even where its versions are lower, as they are after etcd was restored.
        for object in all {
            if self.stored(&object).is_none() {
                self.replace(kind, object.key, object.body.map(|body| (object.version, body)));
            }
        }
    }

    /// The same object, in the memory of the snapshot's copy if there is one, so that a relist holds nothing twice.
    pub fn share(&self, object: Object) -> Object {
        Object { body: self.stored(&object).cloned().or(object.body), ..object }
    }

    fn stored(&self, object: &Object) -> Option<&Body> {
        let (version, body) = self.objects.get(&object.kind)?.get(&object.key)?;
        (*version == object.version).then_some(body)
    }

    /// What has changed since the last call.
    pub fn take_changes(&mut self) -> Changes {
        self.changes.stirred.extend(std::mem::take(&mut self.hosts.edited));
        std::mem::take(&mut self.changes)
    }

    /// Counts everything as changed.
    pub fn touch_all(&mut self) {
        let domains = self.members.keys().chain(self.listings.keys()).chain(self.domain_keys.values());
        self.changes.domains.extend(domains.cloned());
        self.changes.stirred = Stirred::All;
        self.changes.inherited.extend(self.leftovers.keys().cloned());
        self.changes.hosts.extend(self.hosts.all().map(|host| host.name.clone()));
        let ledgers = self.objects.get(&Kind::Clique).into_iter().flatten().map(|(key, _)| &key.name);
        self.changes.cliques.extend(self.hosts.cliques.keys().chain(ledgers).cloned());
    }

    /// Counts as changed what a write was planned for, so that it is planned again if it is still needed.
    pub fn touch(&mut self, write: &Write) {
        self.changes.domains.extend(write.domain.clone());
        match write.kind {
            Kind::Node => self.touch_host(&write.key.name),
            Kind::Clique => {
                let listed = self.ledger(&write.key.name).into_iter().flat_map(|ledger| &ledger.spec.domains);
                let listed: Vec<_> = listed.map(|entry| Key::new(&entry.namespace, &entry.name)).collect();
                self.changes.domains.extend(listed);
                self.changes.cliques.insert(write.key.name.clone());
            }
            Kind::Pod => {
                let node =
                    self.pod(&write.key).filter(|pod| pod.is_daemon()).and_then(|pod| pod.bound_to.clone());
                node.iter().for_each(|node| self.touch_host(node));
            }
            _ => self
                .changes
                .inherited
                .extend(self.leftover(write.kind, &write.key).map(|it| it.domain_uid.clone())),
        }
    }

    fn replace(&mut self, kind: Kind, key: Key, new: Option<(u64, Body)>) {
        let (objects, body) =
            (self.objects.entry(kind).or_default(), new.as_ref().map(|(_, body)| body.clone()));
        let old = match new {
            Some(entry) => objects.insert(key.clone(), entry),
            None => objects.remove(&key),
        };
        if old.as_ref().zip(body.as_ref()).is_some_and(|((_, old), new)| old.says_the_same_as(new)) {
            return;
        }
        old.iter().for_each(|(_, old)| self.index(&key, old, false));
        body.iter().for_each(|new| self.index(&key, new, true));
    }

    /// Adds an object to the indexes or takes it out, and notes whom that concerns.
    fn index(&mut self, key: &Key, body: &Body, is_added: bool) {
        match body {
            Body::Node(node) => self.edit_node(&key.name, |host| host.node = is_added.then(|| node.clone())),
            Body::Fabric(status) => {
                self.edit_node(&key.name, |host| host.fabric = is_added.then(|| status.clone()))
            }
            Body::Gpus(node, count) => self.hosts.edit(node, |host| match is_added {
                true => drop(host.dra_gpus.insert(key.name.clone(), *count)),
                false => drop(host.dra_gpus.remove(&key.name)),
            }),
            Body::Ledger(ledger) => self.index_ledger(ledger, is_added),
            Body::Domain(domain) => {
                match is_added {
                    true => self.domain_keys.insert(domain.meta.uid.clone(), key.clone()),
                    false => self.domain_keys.remove(&domain.meta.uid),
                };
                if domain.status.as_ref().is_some_and(|it| it.status == Readiness::Ready) {
                    self.ready_domains =
                        if is_added { self.ready_domains + 1 } else { self.ready_domains - 1 };
                }
                self.changes.domains.insert(key.clone());
            }
            Body::Pod(pod) => self.index_pod(pod, is_added),
            Body::Claim(claim) => self.index_claim(claim, is_added),
            Body::Template(template) => {
                let users = self.domains_in(&key.namespace);
                let users =
                    users.filter(|it| it.spec.channel.resource_claim_template.name == template.meta.key.name);
                let users: Vec<_> = users.map(|domain| domain.meta.key.clone()).collect();
                self.changes.domains.extend(users);
                if template.made_for.is_none() {
                    self.changes.stirred = Stirred::All;
                }
            }
            Body::Owner(owner) => self.touch_domains_of(key, owner),
            Body::Leftover(leftover) => {
                self.leftovers.set(leftover.domain_uid.clone(), (leftover.kind, key.clone()), is_added);
                self.changes.inherited.insert(leftover.domain_uid.clone());
            }
            // Only a group that waits reads it, and every plan looks at those.
            Body::Quota(_) => {}
            Body::Revision(_) | Body::Rival => self.touch_all(),
            Body::VolumeClaim(_) | Body::Volume(_) | Body::StaticClass | Body::Budget(_) => {
                self.changes.stirred = Stirred::All
            }
        }
    }

    /// Those of its Pods, and those that its templates name, which it adds to even before it has Pods.
    fn touch_domains_of(&mut self, key: &Key, owner: &Owner) {
        let of_pods = self.owned.get(key).filter_map(|pod| self.domain_key_of(self.pod(pod)?)).cloned();
        let by_index =
            owner.roles.iter().filter_map(|role| domain_name(&role.intent, &Default::default()).ok());
        let named = by_index.chain(owner.injected.clone()).map(|name| Key::new(&key.namespace, &name));
        let domains: Vec<_> = named.filter(|key| self.domain(key).is_some()).chain(of_pods).collect();
        self.changes.domains.extend(domains);
    }

    fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Host)) {
        self.index_host(name, false);
        self.hosts.edit(name, edit);
        self.index_host(name, true);
    }

    fn index_host(&mut self, name: &str, is_added: bool) {
        self.touch_host(name);
        if let Some(uid) = self.hosts.get(name).and_then(Host::nvidia_domain) {
            self.nvidia_nodes.set(uid.to_owned(), name.to_owned(), is_added);
            self.changes.inherited.insert(uid.to_owned());
            self.changes.domains.extend(self.domain_keys.get(uid).cloned());
        }
    }

    fn touch_host(&mut self, name: &str) {
        let Some(host) = self.hosts.get(name) else { return };
        let of_residents: Vec<_> =
            host.residents.iter().filter_map(|pod| self.domain_key_of(pod)).cloned().collect();
        let changes = &mut self.changes;
        changes.hosts.insert(name.to_owned());
        changes
            .cliques
            .extend(host.holders.iter().map(|it| it.clique.clone()).chain([host.clique().to_owned()]));
        changes.domains.extend(host.holders.iter().map(|holder| holder.domain.clone()).chain(of_residents));
    }

    fn index_ledger(&mut self, ledger: &Arc<Ledger>, is_added: bool) {
        let clique = &ledger.meta.key.name;
        self.changes.cliques.insert(clique.clone());
        self.changes.stirred.extend([clique]);
        if ledger.spec.shared.is_some() {
            self.hosts.share(clique, is_added.then(|| ledger.clone()));
        }
        for upgrade in &ledger.spec.upgrading {
            self.hosts.edit(&upgrade.node, |host| host.is_upgrading = is_added);
        }
        for entry in &ledger.spec.domains {
            let domain = Key::new(&entry.namespace, &entry.name);
            for member in &entry.members {
                self.changes.hosts.insert(member.node.clone());
                self.hosts.edit(&member.node, |host| {
                    host.holders.retain(|holder| holder.clique != *clique || holder.uid != entry.uid);
                    host.holders.extend(is_added.then(|| Holder {
                        clique: clique.clone(),
                        uid: entry.uid.clone(),
                        domain: domain.clone(),
                        is_leaving: member.leaving.is_some(),
                        is_exclusive: ledger.spec.shared.is_none() || member.expecting,
                    }));
                });
            }
            self.listings.set(domain.clone(), clique.clone(), is_added);
            self.changes.domains.insert(domain);
        }
    }

    fn index_pod(&mut self, pod: &Arc<Pod>, is_added: bool) {
        let key = &pod.meta.key;
        if let Some(node) = pod.node() {
            self.hosts.edit(node, |host| match is_added {
                true => host.residents.push(pod.clone()),
                false => host.residents.retain(|resident| resident.meta.key != *key),
            });
            let holders = self.hosts.get(node).into_iter().flat_map(|host| &host.holders);
            self.changes.domains.extend(holders.map(|holder| holder.domain.clone()));
            if pod.is_daemon() {
                self.changes.has_daemons = true;
                self.touch_host(node);
            } else if pod.claims().next().is_some()
                && self.hosts.get(node).is_some_and(|host| host.holders.is_empty())
            {
                // It may be all that keeps NVIDIA's daemon, or an outdated one of ours, on the node.
                self.touch_host(node);
            }
            let count = self.priorities.entry(pod.priority).or_default();
            *count = if is_added { *count + 1 } else { *count - 1 };
            self.priorities.retain(|_, count| *count > 0);
            match is_added && !pod.shape.apart.is_empty() {
                true => self.repellers.insert(key.clone()),
                false => self.repellers.remove(key),
            };
            if pod.shape.repels_beyond_its_clique() {
                self.changes.stirred = Stirred::All;
            }
        }
        if let Some(workload) = pod.workload() {
            for owner in pod.controller.iter().chain([workload]) {
                self.owned.set(Key::new(&key.namespace, &owner.name), key.clone(), is_added);
            }
        }
        for source in pod.claims() {
            if let ClaimSource::Template(template, None) = source {
                self.awaiting_template.set(Key::new(&key.namespace, template), key.clone(), is_added);
            }
            let domain = self.wants(&key.namespace, source).and_then(|wants| wants.domain.as_ref());
            self.changes.domains.extend(domain.and_then(|uid| self.domain_keys.get(uid)).cloned());
        }
        self.index_membership(key);
    }

    fn index_claim(&mut self, claim: &Claim, is_added: bool) {
        if let Some(uid) = claim.domain() {
            self.claims_by_domain.set(uid.to_owned(), claim.meta.key.clone(), is_added);
            self.changes.domains.extend(self.domain_keys.get(uid).cloned());
        } else {
            self.changes.stirred = Stirred::All;
        }
        if let Some((name, _)) = &claim.owner {
            self.index_membership(&Key::new(&claim.meta.key.namespace, name));
        }
    }

    /// Once a Pod's direct claim exists it decides the domain, whatever is edited on the Pod.
    fn index_membership(&mut self, pod: &Key) {
        let domain = self.pod(pod).and_then(|pod| {
            let claimed = self.direct_claim(pod).filter(|claim| claim.is_owned_by(&pod.meta));
            let name = claimed
                .and_then(|claim| claim.domain_name.as_ref())
                .unwrap_or(&pod.enrolment.as_ref()?.domain);
            Some(Key::new(&pod.meta.key.namespace, name))
        });
        let old = match domain.clone() {
            Some(domain) => self.memberships.insert(pod.clone(), domain),
            None => self.memberships.remove(pod),
        };
        for (domain, is_member) in [(old, false), (domain, true)] {
            let Some(domain) = domain else { continue };
            self.members.set(domain.clone(), pod.clone(), is_member);
            self.changes.domains.insert(domain);
        }
    }
}
