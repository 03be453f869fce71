//! What is evicted as one.

use std::collections::BTreeMap;

use crate::capacity::Gone;
use crate::model::{CliqueId, Domain, DomainUid, Key, Kind, Meta, Pod};
use crate::snapshot::{NodeInfo, Snapshot};

/// A whole group, or a Pod in none.
#[derive(Clone)]
pub(crate) struct Victim<'a> {
    pub domain: Option<&'a Domain>,
    /// A Pod in no domain is the only one.
    pub pods: Vec<&'a Pod>,
}

impl<'a> Victim<'a> {
    /// A Pod and a ComputeDomain may have one name.
    pub fn kind(&self) -> Kind {
        if self.domain.is_some() { Kind::ComputeDomain } else { Kind::Pod }
    }

    pub fn meta(&self) -> &'a Meta {
        self.domain.map_or(&self.pods[0].meta, |domain| &domain.meta)
    }

    pub fn key(&self) -> &'a Key {
        &self.meta().key
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        (self.kind(), self.key()) == (other.kind(), other.key())
    }

    pub(super) fn gpus(&self, snapshot: &Snapshot) -> i64 {
        let of = |pod: &&Pod| {
            let supply = snapshot.nodes.get(pod.node()?)?.supply()?;
            Some(supply.gpus_of(&snapshot.demand_of(&pod.requirements, |_| true)))
        };
        self.pods.iter().filter_map(of).fold(0, i64::saturating_add)
    }
}

pub(super) fn gone<'v, 'a: 'v>(victims: impl IntoIterator<Item = &'v Victim<'a>>) -> Gone<'a> {
    let mut gone = Gone::default();
    for victim in victims {
        gone.pod_uids.extend(victim.pods.iter().map(|pod| pod.meta.uid.as_str()));
        gone.domains.extend(victim.domain.map(|domain| &*domain.uid));
    }
    gone
}

/// All that runs in a clique and is wholly below a priority, but for one domain.
pub(super) fn victims_below<'a>(
    snapshot: &'a Snapshot,
    clique: &CliqueId,
    priority: i32,
    except: &DomainUid,
) -> Vec<Victim<'a>> {
    let is_running = |pod: &&Pod| pod.node().is_some() && pod.is_live();
    let pods = snapshot.nodes.in_clique(clique).flat_map(NodeInfo::pods).filter(is_running);
    let mut victims = BTreeMap::new();
    for pod in pods.filter(|pod| pod.priority < priority) {
        let Some(domain) = snapshot.domain_of(pod) else {
            victims.insert((false, &pod.meta.key), Victim { domain: None, pods: vec![pod] });
            continue;
        };
        victims.entry((true, &domain.meta.key)).or_insert_with(|| {
            let all =
                snapshot.annotated_pods(&domain.meta.key).chain(snapshot.users(domain).map(|(_, pod)| pod));
            let pods: BTreeMap<_, _> = all.filter(is_running).map(|pod| (&pod.meta.key, pod)).collect();
            Victim { domain: Some(domain), pods: pods.into_values().collect() }
        });
    }
    let may_go = |victim: &Victim| {
        victim.domain.is_none_or(|domain| domain.uid != *except)
            && victim.pods.iter().all(|pod| pod.priority < priority && !pod.belongs_to_node())
    };
    victims.into_values().filter(may_go).collect()
}
