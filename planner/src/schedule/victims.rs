//! What is evicted as one.

use std::collections::{BTreeMap, HashSet};

use crate::capacity::{Capacity, Gone};
use crate::gang::domains_with;
use crate::model::{CliqueId, Domain, DomainUid, Key, Kind, Meta, Pod};
use crate::snapshot::{NodeInfo, Snapshot};

/// A whole gang, or a Pod in none.
#[derive(Clone)]
pub(crate) struct Victim<'a> {
    /// The first stands for all.
    pub domains: Vec<&'a Domain>,
    /// A Pod in no domain is the only one.
    pub pods: Vec<&'a Pod>,
}

impl<'a> Victim<'a> {
    /// A Pod and a ComputeDomain may have one name.
    pub fn kind(&self) -> Kind {
        if self.domains.is_empty() { Kind::Pod } else { Kind::ComputeDomain }
    }

    pub fn meta(&self) -> &'a Meta {
        self.domains.first().map_or_else(|| &self.pods[0].meta, |domain| &domain.meta)
    }

    pub fn key(&self) -> &'a Key {
        &self.meta().key
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        (self.kind(), self.key()) == (other.kind(), other.key())
            || other.domains.iter().any(|it| self.has(&it.uid))
    }

    pub(super) fn has(&self, domain: &DomainUid) -> bool {
        self.domains.iter().any(|it| it.uid == *domain)
    }

    pub(super) fn gpus(&self, snapshot: &Snapshot) -> i64 {
        self.pods.iter().map(|pod| snapshot.gpus_held_by(pod)).fold(0, i64::saturating_add)
    }
}

pub(super) fn gone<'v, 'a: 'v>(victims: impl IntoIterator<Item = &'v Victim<'a>>) -> Gone<'a> {
    let mut gone = Gone::default();
    for victim in victims {
        gone.pod_uids.extend(victim.pods.iter().map(|pod| pod.meta.uid.as_str()));
        gone.domains.extend(victim.domains.iter().map(|domain| &*domain.uid));
    }
    gone
}

/// All that runs in a clique and is wholly below a priority, but for one domain's gang.
pub(super) fn victims_below<'a>(
    capacity: &Capacity<'a>,
    clique: &CliqueId,
    priority: i32,
    except: &DomainUid,
) -> Vec<Victim<'a>> {
    let (snapshot, mut victims, mut seen) = (capacity.snapshot, BTreeMap::new(), HashSet::new());
    let mut domains = Vec::new();
    for node in snapshot.nodes.in_clique(clique) {
        for pod in node.pods().filter(|pod| is_running(pod) && pod.priority < priority) {
            match snapshot.domain_of(pod) {
                Some(domain) => domains.push(domain),
                None => drop(
                    victims.insert((false, &pod.meta.key), Victim { domains: Vec::new(), pods: vec![pod] }),
                ),
            }
        }
        // A gang that starts in stages holds racks in which it has no Pod yet.
        domains.extend(
            node.holders
                .iter()
                .filter(|_| has_no_member(snapshot, node))
                .filter_map(|it| snapshot.domain_by_uid(&it.uid)),
        );
    }
    for domain in domains {
        if seen.insert(&domain.uid) {
            let keys = domains_with(snapshot, capacity.settings, &domain.meta.key);
            let victim = whole_gang(snapshot, keys.iter().filter_map(|key| snapshot.domain(key)).collect());
            seen.extend(victim.domains.iter().map(|it| &it.uid));
            victims.insert((true, victim.key()), victim);
        }
    }
    let may_go = |victim: &Victim| {
        !victim.has(except)
            && !victim.pods.is_empty()
            && victim.pods.iter().all(|pod| pod.priority < priority && !pod.belongs_to_node())
    };
    victims.into_values().filter(may_go).collect()
}

fn is_running(pod: &Pod) -> bool {
    pod.node().is_some() && pod.is_live()
}

fn has_no_member(snapshot: &Snapshot, node: &NodeInfo) -> bool {
    node.pods().all(|pod| snapshot.domain_key_of(pod).is_none())
}

fn whole_gang<'a>(snapshot: &'a Snapshot, domains: Vec<&'a Domain>) -> Victim<'a> {
    let all = domains.iter().flat_map(|domain| {
        snapshot.annotated_pods(&domain.meta.key).chain(snapshot.users(domain).map(|(_, pod)| pod))
    });
    let pods: BTreeMap<_, _> = all.filter(|pod| is_running(pod)).map(|pod| (&pod.meta.key, pod)).collect();
    Victim { domains, pods: pods.into_values().collect() }
}
