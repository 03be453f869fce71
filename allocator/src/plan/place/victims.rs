//! Evicting the victims of a preemption, and telling each side what it may know.

use std::time::Duration;

use crate::model::{Domain, Kind};
use crate::plan::group::Group;
use crate::plan::notices::{Obstacle, listed};
use crate::plan::preempt::{Eviction, Unit};
use crate::plan::round::Round;
use crate::plan::{Topic, writes};

/// Evictions that have not happened by now are decided afresh.
const EVICTION_LIMIT: Duration = Duration::from_secs(30);

impl<'a> Round<'a> {
    pub(super) fn evict(&mut self, group: &mut Group<'a>, domain: &Domain, victims: Vec<Unit<'a>>) {
        if victims.is_empty() {
            return;
        }
        let (key, priority) = (&group.key, group.priority());
        let named = Obstacle::new(
            "Preempted",
            format!("preempted by the NVLink group {key} with priority {priority}"),
        );
        let unnamed = Obstacle::new(
            "Preempted",
            "preempted by an NVLink group of higher priority in another namespace",
        );
        let notices = &mut self.plan.notices;
        for unit in &victims {
            let is_foreign = unit.name.namespace != key.namespace;
            let told = if is_foreign { &unnamed } else { &named };
            notices.extend(unit.pods.iter().map(|pod| told.about(Kind::Pod, &pod.meta, Topic::Eviction)));
            let own = unit.domain.and_then(|uid| self.cluster.domain_by_uid(uid));
            let (kind, meta) =
                own.map_or((Kind::Pod, &unit.pods[0].meta), |it| (Kind::ComputeDomain, &it.meta));
            notices.extend(is_foreign.then(|| named.about(kind, meta, Topic::Preemption)));
        }
        if victims.iter().any(|unit| unit.name.namespace != key.namespace) {
            let news = Obstacle::new(
                "Preempting",
                format!("preempted {}", listed(victims.iter().map(|it| it.name))),
            );
            notices.push(news.about(Kind::ComputeDomain, &domain.meta, Topic::Preemption));
        }
        let pods = victims.iter().flat_map(|unit| &unit.pods);
        group.writes.extend(pods.clone().copied().map(writes::evict));
        let pods = pods.map(|pod| (pod.meta.key.clone(), pod.meta.uid.clone())).collect();
        group.memory.eviction = Some(Eviction { pods, decided: self.now });
        self.doomed.extend(victims);
    }

    pub fn see_eviction_through(&mut self, group: &mut Group<'a>) {
        let Some(eviction) = group.memory.eviction.take() else { return };
        let cluster = self.cluster;
        let pods =
            eviction.pods.iter().filter_map(|(key, uid)| cluster.pod(key).filter(|pod| pod.meta.uid == *uid));
        let remaining: Vec<_> = pods.filter(|pod| !pod.meta.is_deleting).collect();
        let is_moot = group.waiting.is_empty() && remaining.len() == eviction.pods.len();
        if !remaining.is_empty()
            && !is_moot
            && !group.memory.timers.has_passed(eviction.decided + EVICTION_LIMIT)
        {
            group.writes.extend(remaining.iter().copied().map(writes::evict));
            self.doomed.extend(remaining.into_iter().map(|pod| {
                let domain =
                    cluster.domain_key_of(pod).and_then(|key| cluster.domain(key)).map(|domain| &domain.meta);
                Unit {
                    name: &domain.unwrap_or(&pod.meta).key,
                    domain: domain.map(|it| it.uid.as_str()),
                    pods: vec![pod],
                }
            }));
            (group.memory.eviction, group.memory.is_waiting) = (Some(eviction), true);
        }
    }
}
