//! What is evicted as one, and evictions that are under way.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::memory::{Notes, PendingVictims, Timer};
use crate::capacity::Gone;
use crate::gang::Segment;
use crate::model::{CliqueId, Domain, DomainUid, Key, Pod};
use crate::snapshot::{NodeInfo, Snapshot};
use crate::timers::Timers;

/// Evictions that have not happened by now are decided afresh.
const EVICTION_LIMIT: Duration = Duration::from_secs(30);

/// A whole group, or a Pod in none.
#[derive(Clone)]
pub(crate) struct Victim<'a> {
    pub domain: Option<&'a Domain>,
    /// A Pod in no domain is the only one.
    pub pods: Vec<&'a Pod>,
}

impl<'a> Victim<'a> {
    /// That of its domain, or else of its Pod.
    pub fn key(&self) -> &'a Key {
        self.domain.map_or(&self.pods[0].meta.key, |domain| &domain.meta.key)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.key() == other.key()
    }

    pub(super) fn gpus(&self) -> i64 {
        self.pods.iter().map(|pod| pod.requirements.request.gpus()).fold(0, i64::saturating_add)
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

pub(super) fn begin_eviction(victims: &[Victim], now: Timestamp) -> PendingVictims {
    let pods = victims.iter().flat_map(|victim| &victim.pods);
    PendingVictims {
        pods: pods.map(|pod| (pod.meta.key.clone(), pod.meta.uid.clone())).collect(),
        decided: now,
    }
}

/// The Pods that are still to be evicted for a segment, each by itself.
pub(super) fn continue_eviction<'a>(
    snapshot: &'a Snapshot,
    segment: &Segment,
    notes: &mut Notes,
    timers: &mut Timers<Timer>,
) -> Vec<Victim<'a>> {
    let Some(pending) = notes.pending_victims.take() else { return Vec::new() };
    let pods =
        pending.pods.iter().filter_map(|(key, uid)| snapshot.pod(key).filter(|pod| pod.meta.uid == *uid));
    let remaining: Vec<_> = pods.filter(|pod| pod.is_live()).collect();
    let is_moot = segment.pending.is_empty() && remaining.len() == pending.pods.len();
    if remaining.is_empty() || is_moot || timers.has_passed(pending.decided + EVICTION_LIMIT) {
        return Vec::new();
    }
    notes.pending_victims = Some(pending);
    timers.include_in_next_plan();
    remaining.into_iter().map(|pod| Victim { domain: snapshot.domain_of(pod), pods: vec![pod] }).collect()
}
