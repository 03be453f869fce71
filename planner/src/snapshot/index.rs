//! Takes changes into the snapshot: keeps its indexes, and notes what the next plan must look at.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use cliquet_api::domain::domain_name;
use cliquet_api::driver::Driver;
use cliquet_api::names::{DIRECT_CLASS, TEMPLATE_CLASS};
use cliquet_api::resources::Readiness;

use super::{ChangedCliques, Changes, Holder, NodeInfo, Snapshot};
use crate::model::{Body, Claim, ClaimSource, CliqueId, DomainUid, Key, Kind, Ledger, Object, Owner, Pod};
use crate::settings::Settings;

fn put<K: Ord, V: Clone>(map: &mut BTreeMap<K, V>, key: K, value: &V, is_added: bool) {
    match is_added {
        true => map.insert(key, value.clone()),
        false => map.remove(&key),
    };
}

impl Snapshot {
    /// Takes in a change. Our own writes come back twice, so one older than what is known is ignored.
    pub fn apply(&mut self, object: Object) {
        let known =
            self.objects.entry(object.kind).or_default().get(&object.key).map(|(version, _)| *version);
        let is_new = |known| object.version > known || (object.version == known && object.body.is_none());
        if known.is_none_or(is_new) {
            let finished = self.domain_of_pod.get(&object.key).filter(|_| object.has_succeeded);
            self.changes.succeeded.extend(finished.cloned());
            self.replace(object.kind, object.key, object.body.map(|body| (object.version, body)));
        }
    }

    /// One with no objects. The settings name the driver, and the rules by which other tools' verdicts on nodes are read.
    pub fn new(settings: &Settings) -> Self {
        let mut snapshot = Self::default();
        let nodes = &mut snapshot.nodes;
        (nodes.driver, nodes.failed_if, nodes.last_if) =
            (settings.driver, settings.failed_if.clone(), settings.last_if.clone());
        snapshot
    }

    /// Whether it has any version of an object.
    pub fn knows(&self, object: &Object) -> bool {
        self.objects.get(&object.kind).is_some_and(|all| all.contains_key(&object.key))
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
        self.changes.room.extend(std::mem::take(&mut self.nodes.edited));
        std::mem::take(&mut self.changes)
    }

    /// Counts everything as changed.
    pub fn touch_all(&mut self) {
        let domains = self.annotated_pods.keys().chain(self.listings.keys()).chain(self.domain_keys.values());
        self.changes
            .domains
            .extend(domains.chain(self.gang_records.keys()).chain(self.moves.keys()).cloned());
        self.changes.room = ChangedCliques::All;
        self.changes.inherited.extend(self.leftovers.keys().cloned());
        self.changes.nodes.extend(self.nodes.all().map(|node| node.name.clone()));
        let ledgers =
            self.objects.get(&Kind::Clique).into_iter().flatten().map(|(key, _)| CliqueId::new(&key.name));
        self.changes.cliques.extend(self.nodes.cliques.keys().cloned().chain(ledgers));
    }

    /// Counts an object as changed, with the domain that waits for it, so that a write to it is planned again.
    pub fn touch(&mut self, kind: Kind, key: &Key, domain: Option<&Key>) {
        self.changes.domains.extend(domain.map(|segment| segment.domain().into_owned()));
        match kind {
            Kind::Node => self.touch_node(&key.name),
            Kind::Clique => {
                let clique = CliqueId::new(&key.name);
                let listed = self.ledger(&clique).into_iter().flat_map(|ledger| &ledger.spec.domains);
                let listed: Vec<_> = listed.map(|entry| Key::new(&entry.namespace, &entry.name)).collect();
                self.changes.domains.extend(listed);
                self.changes.cliques.insert(clique);
            }
            Kind::Pod => {
                let node = self.pod(key).filter(|pod| pod.is_daemon()).and_then(|pod| pod.bound_to.clone());
                node.iter().for_each(|node| self.touch_node(node));
            }
            _ => self.changes.inherited.extend(self.leftover(kind, key).map(|it| it.domain_uid.clone())),
        }
    }

    fn replace(&mut self, kind: Kind, key: Key, new: Option<(u64, Body)>) {
        let new = new.map(|(version, body)| match body {
            Body::Ledger(ledger) => (version, Body::Ledger(ledger.seen_under(self.driver()))),
            other => (version, other),
        });
        let (objects, body) =
            (self.objects.entry(kind).or_default(), new.as_ref().map(|(_, body)| body.clone()));
        let old = match new {
            Some(entry) => objects.insert(key.clone(), entry),
            None => objects.remove(&key),
        };
        if old.as_ref().zip(body.as_ref()).is_some_and(|((_, old), new)| old.says_the_same_as(new)) {
            return;
        }
        let leaves_room = matches!((&old, &body), (Some((_, Body::Pod(old))), Some(Body::Pod(new))) if old.takes_the_same_room_as(new));
        let edited = leaves_room.then(|| std::mem::take(&mut self.nodes.edited));
        old.iter().for_each(|(_, old)| self.index(kind, &key, old, false));
        body.iter().for_each(|new| self.index(kind, &key, new, true));
        if let Some(edited) = edited {
            self.nodes.edited = edited;
        }
    }

    /// Adds an object to the indexes or takes it out, and notes whom that concerns.
    fn index(&mut self, kind: Kind, key: &Key, body: &Body, is_added: bool) {
        match body {
            Body::Node(object) => {
                self.edit_node(&key.name, |node| node.object = is_added.then(|| object.clone()))
            }
            Body::Fabric(status) => {
                self.edit_node(&key.name, |node| node.fabric = is_added.then(|| status.clone()))
            }
            Body::Slice(slice) => match &slice.node {
                Some(node) => self.nodes.edit(node, |node| {
                    node.slices.retain(|other| other.name != slice.name);
                    node.slices.extend(is_added.then(|| slice.clone()));
                }),
                None => {
                    put(&mut self.nodes.catalogue.roaming, key.name.clone(), slice, is_added);
                    self.changes.room = ChangedCliques::All;
                }
            },
            Body::ChannelOffer(node) => self.edit_node(node, |node| {
                node.channel_offers = node.channel_offers.wrapping_add_signed(if is_added { 1 } else { -1 })
            }),
            Body::DeviceClass(class) => {
                if [TEMPLATE_CLASS, DIRECT_CLASS].contains(&key.name.as_str()) {
                    self.touch_all();
                }
                put(&mut self.nodes.catalogue.classes, key.name.clone(), class, is_added);
                self.nodes.recount_devices();
            }
            Body::TaintRule(rule) => {
                put(&mut self.nodes.catalogue.rules, (kind, key.name.clone()), rule, is_added);
                self.nodes.recount_devices();
            }
            Body::ProvisioningRequest(request) => drop(self.changes.domains.insert(request.domain.clone())),
            Body::PodTemplate(domain) => drop(self.changes.domains.insert(Key::clone(domain))),
            Body::Ledger(ledger) => self.index_ledger(ledger, is_added),
            Body::Gang(record) => {
                for domain in record.domains() {
                    self.gang_records.set(domain.clone(), key.clone(), is_added);
                    self.changes.domains.insert(domain);
                }
            }
            Body::Move(record) => {
                put(&mut self.moves, record.segment(), record, is_added);
                self.changes.domains.insert(record.segment().domain().into_owned());
                self.changes.room.extend([record.to.clone()]);
            }
            Body::Drain(drain) => {
                let clique = CliqueId::new(&key.name);
                let names = Vec::from_iter(self.nodes.in_clique(&clique).map(|node| node.name.clone()));
                put(&mut self.nodes.drains, clique, drain, is_added);
                names.iter().for_each(|name| self.edit_node(name, |_| {}));
            }
            Body::Domain(domain) => {
                match is_added {
                    true => self.domain_keys.insert(domain.uid.clone(), key.clone()),
                    false => self.domain_keys.remove(&domain.uid),
                };
                if domain.status.as_ref().is_some_and(|it| it.status == Readiness::Ready) {
                    self.ready_domains =
                        if is_added { self.ready_domains + 1 } else { self.ready_domains - 1 };
                }
                self.changes.domains.insert(key.clone());
                self.changes.nodes.extend(self.spares.get(&domain.uid).cloned());
                self.domains_by_template.set(domain.template_key(), key.clone(), is_added);
                // An update is a removal and an addition, and only the latter can change its Pods' domain.
                if is_added || self.domain(key).is_none() {
                    self.index_users_of(&domain.template_key());
                }
            }
            Body::Pod(pod) => self.index_pod(pod, is_added),
            Body::Claim(claim) => self.index_claim(claim, is_added),
            Body::Template(template) => {
                self.changes.domains.extend(self.domains_by_template.get(key).cloned());
                self.index_users_of(key);
                if template.made_for.is_none() {
                    self.changes.room = ChangedCliques::All;
                }
            }
            Body::Owner(owner) => {
                self.index_parts(kind, key, owner, is_added);
                self.touch_domains_of(key, owner);
            }
            Body::Leftover(leftover) => {
                self.leftovers.set(leftover.domain_uid.clone(), (leftover.kind, key.clone()), is_added);
                self.changes.inherited.insert(leftover.domain_uid.clone());
            }
            // Only a group that waits reads it, and every plan looks at those.
            Body::Quota(_) | Body::PodGroup(_) => {}
            Body::Revision(_) | Body::NvidiaDriver => self.touch_all(),
            Body::Volume(volume) => {
                self.volumes.set(volume.host().to_owned(), key.clone(), is_added);
                self.changes.room = ChangedCliques::All;
            }
            Body::VolumeClaim(_) | Body::StaticClass { .. } | Body::Budget(_) => {
                self.changes.room = ChangedCliques::All
            }
        }
    }

    fn index_parts(&mut self, kind: Kind, key: &Key, owner: &Owner, is_added: bool) {
        for (role, parts) in owner.roles.iter().map(|role| &role.parts).enumerate() {
            for (number, part) in parts.iter().enumerate() {
                self.parts.set(
                    Key::new(&key.namespace, &part.domain),
                    (kind, key.name.clone(), role, number),
                    is_added,
                );
            }
        }
    }

    /// Those of its Pods, and those that its templates name, which it adds to even before it has Pods.
    fn touch_domains_of(&mut self, key: &Key, owner: &Owner) {
        let of_pods = self.owned.get(key).filter_map(|pod| self.domain_key_of(self.pod(pod)?)).cloned();
        let by_index =
            owner.roles.iter().filter_map(|role| domain_name(&role.intent, &Default::default()).ok());
        let of_parts = owner.roles.iter().flat_map(|role| &role.parts).map(|part| part.domain.clone());
        let named = by_index
            .chain(of_parts)
            .chain(owner.injected.clone())
            .map(|name| Key::new(&key.namespace, &name));
        let domains: Vec<_> = named.filter(|key| self.domain(key).is_some()).chain(of_pods).collect();
        self.changes.domains.extend(domains);
    }

    fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut NodeInfo)) {
        self.index_node(name, false);
        self.nodes.edit(name, edit);
        self.index_node(name, true);
    }

    fn index_node(&mut self, name: &str, is_added: bool) {
        self.touch_node(name);
        if let Some(spare) = self.nodes.get(name).and_then(|node| node.spare.as_ref()) {
            self.spares.set(spare.domain.clone(), name.to_owned(), is_added);
            self.changes.domains.extend(self.domain_keys.get(&spare.domain).cloned());
        }
        if let Some(uid) = self.nodes.get(name).and_then(NodeInfo::nvidia_domain) {
            self.nvidia_nodes.set(DomainUid::new(uid), name.to_owned(), is_added);
            self.changes.inherited.insert(DomainUid::new(uid));
            self.changes.domains.extend(self.domain_keys.get(uid).cloned());
        }
    }

    fn touch_node(&mut self, name: &str) {
        let Some(node) = self.nodes.get(name) else { return };
        let of_pods: Vec<_> = node.pods.iter().filter_map(|pod| self.domain_key_of(pod)).cloned().collect();
        let changes = &mut self.changes;
        changes.nodes.insert(name.to_owned());
        changes.cliques.extend(node.holders.iter().map(|it| it.clique.clone()).chain(node.clique.clone()));
        changes.domains.extend(node.holders.iter().map(|holder| holder.domain.clone()).chain(of_pods));
    }

    fn index_ledger(&mut self, ledger: &Arc<Ledger>, is_added: bool) {
        let clique = &ledger.clique;
        self.changes.cliques.insert(clique.clone());
        self.changes.room.extend([clique.clone()]);
        if ledger.spec.shared.is_some() {
            self.nodes.share(clique, is_added.then(|| ledger.clone()));
        }
        for upgrade in &ledger.spec.upgrading {
            self.nodes.edit(&upgrade.node, |node| node.is_upgrading = is_added);
        }
        match is_added && ledger.spec.domains.iter().any(|entry| entry.exclusive) {
            true => self.exclusive_cliques.insert(clique.clone()),
            false => self.exclusive_cliques.remove(clique),
        };
        for entry in &ledger.spec.domains {
            let (domain, uid) = (Key::new(&entry.namespace, &entry.name), DomainUid::new(&entry.uid));
            for member in &entry.members {
                self.changes.nodes.insert(member.node.clone());
                self.nodes.edit(&member.node, |node| {
                    node.holders.retain(|holder| holder.clique != *clique || holder.uid != entry.uid);
                    node.holders.extend(is_added.then(|| Holder {
                        clique: clique.clone(),
                        uid: uid.clone(),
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
            self.nodes.edit(node, |node| match is_added {
                true => node.pods.push(pod.clone()),
                false => node.pods.retain(|other| other.meta.key != *key),
            });
            let holders = self.nodes.get(node).into_iter().flat_map(|node| &node.holders);
            self.changes.domains.extend(holders.map(|holder| holder.domain.clone()));
            if pod.is_daemon() {
                self.changes.has_daemons = true;
                self.touch_node(node);
            } else if pod.claims().next().is_some()
                && self.nodes.get(node).is_some_and(|node| {
                    node.holders.iter().all(|it| it.is_leaving && node.driver == Driver::Nvidia)
                })
            {
                // It may be all that keeps NVIDIA's daemon, an outdated one of ours or a reservation on the node.
                self.touch_node(node);
            }
            let count = self.priorities.entry(pod.priority).or_default();
            *count = if is_added { *count + 1 } else { *count - 1 };
            self.priorities.retain(|_, count| *count > 0);
            match is_added && !pod.requirements.anti_affinity.is_empty() {
                true => self.repellers.insert(key.clone()),
                false => self.repellers.remove(key),
            };
            if pod.requirements.repels_beyond_its_clique() {
                self.changes.room = ChangedCliques::All;
            }
        }
        if let Some(group) = pod.group_key() {
            self.grouped.set(group, key.clone(), is_added);
        }
        if let Some(workload) = pod.workload() {
            for owner in pod.controller.iter().chain([workload]) {
                self.owned.set(Key::new(&key.namespace, &owner.name), key.clone(), is_added);
            }
        }
        if let Some(it) = pod
            .annotated
            .as_ref()
            .filter(|it| it.claim.is_some() && (it.is_renamed || it.intent.segment_size.is_some()))
        {
            self.numbered.set(Key::new(&key.namespace, &it.position.workload.name), key.clone(), is_added);
        }
        if let Some(it) = pod.annotated.as_ref().filter(|it| !it.position.replica.is_empty()) {
            let replica = (Key::new(&key.namespace, &it.position.workload.name), it.position.replica.clone());
            self.replicas.set(replica, key.clone(), is_added);
        }
        for template in pod.requirements.templates().filter(|_| pod.has_opted_in()) {
            self.opted_in.set(Key::new(&key.namespace, template), key.clone(), is_added);
        }
        for source in pod.claims() {
            if let ClaimSource::Template(template, None) = source {
                self.awaiting_template.set(Key::new(&key.namespace, template), key.clone(), is_added);
            }
            let domain = self.wants(&key.namespace, source).and_then(|wants| wants.domain.as_ref());
            self.changes.domains.extend(domain.and_then(|uid| self.domain_keys.get(uid)).cloned());
        }
        self.index_domain_of(key);
    }

    fn index_claim(&mut self, claim: &Claim, is_added: bool) {
        if let Some(uid) = claim.domain() {
            self.claims_by_domain.set(DomainUid::new(uid), claim.meta.key.clone(), is_added);
            self.changes.domains.extend(self.domain_keys.get(uid).cloned());
        } else {
            self.changes.room = ChangedCliques::All;
        }
        if let Some((name, _)) = &claim.owner {
            self.index_domain_of(&Key::new(&claim.meta.key.namespace, name));
        }
    }

    fn index_users_of(&mut self, template: &Key) {
        Vec::from_iter(self.opted_in.get(template).cloned()).iter().for_each(|pod| self.index_domain_of(pod));
    }

    /// The name of a Pod's domain, which is empty while that is not known.
    fn domain_name_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        let (annotated, namespace) = (pod.annotated.as_ref()?, &pod.meta.key.namespace);
        if annotated.claim.is_some() {
            // Once its direct claim exists that decides, whatever is edited on the Pod.
            let claimed = self.direct_claim(pod).filter(|claim| claim.is_owned_by(&pod.meta));
            return Some(claimed.and_then(|claim| claim.domain_name.as_ref()).unwrap_or(&annotated.domain));
        }
        let templates = || pod.requirements.templates().map(|name| Key::new(namespace, name));
        let may_be_a_domains = |key: Key| {
            self.template(&key).is_none_or(|template| {
                template.made_for.is_some() && self.domains_by_template.get(&key).next().is_none()
            })
        };
        match templates().find_map(|key| self.domain_of_template(&key)) {
            _ if self.is_launcher(&pod.requirements) => None,
            Some(domain) => Some(&domain.name),
            None => (annotated.gate.is_some() && templates().any(may_be_a_domains)).then_some(""),
        }
    }

    fn index_domain_of(&mut self, pod: &Key) {
        let domain = self.pod(pod).and_then(|it| Some(Key::new(&pod.namespace, self.domain_name_of(it)?)));
        match domain.is_none() && self.pod(pod).is_some_and(Pod::awaits_release) {
            true => self.passing.insert(pod.clone()),
            false => self.passing.remove(pod),
        };
        let old = match domain.clone() {
            Some(domain) => self.domain_of_pod.insert(pod.clone(), domain),
            None => self.domain_of_pod.remove(pod),
        };
        for (domain, is_in) in [(old, false), (domain, true)] {
            let Some(domain) = domain else { continue };
            let object = self.get(Kind::Pod, pod).filter(|_| is_in).and_then(only!(Pod)).cloned();
            let pods = self.annotated_pods.entry(domain.clone()).or_default();
            match object {
                Some(object) => pods.insert(pod.clone(), object),
                None => pods.remove(pod),
            };
            if pods.is_empty() {
                self.annotated_pods.remove(&domain);
            }
            self.changes.domains.insert(domain);
        }
    }
}
