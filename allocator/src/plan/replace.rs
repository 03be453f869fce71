//! Evicts a Pod that can never start where it is, at no cost to its workload.

use std::time::Duration;

use super::group::Group;
use super::notices::Obstacle;
use super::round::Round;
use super::{Topic, writes};
use crate::cluster::Cluster;
use crate::model::{Kind, Pod, Tracking};

/// A node that another domain is leaving is usually free sooner than this.
const WORTH_TELLING: Duration = Duration::from_secs(1);

impl<'a> Round<'a> {
    /// A pin cannot be undone, so the only cure is a new Pod. It returns whether the Pod is on its way out.
    pub fn give_up_on(
        &mut self,
        group: &mut Group<'a>,
        pod: &Pod,
        obstacle: &Obstacle,
        deadline: Duration,
    ) -> bool {
        let stuck = format!("stuck {}", pod.meta.uid);
        if !group.memory.timers.has_held(&stuck, WORTH_TELLING) {
            return false;
        }
        if let Some(doubt) = doubt_of_replacement(self.cluster, pod) {
            let message = format!("{}. {doubt}", obstacle.message.trim_end_matches('.'));
            self.hold_up(group, pod, &Obstacle::new(obstacle.reason, message));
            return false;
        }
        let is_overdue = group.memory.timers.has_held(&stuck, deadline);
        // A Job would count the eviction as a failure.
        let step = match pod.tracking {
            Tracking::Yes(position) => writes::suspend_tracking(pod, position),
            _ => writes::evict_unchanged(pod),
        };
        let refusal = group.memory.refusal.clone().filter(|it| is_overdue && it.0 == step.purpose);
        self.hold_up(group, pod, refusal.as_ref().map_or(obstacle, |(_, refusal)| refusal));
        if is_overdue {
            let message = format!("being evicted, to be placed afresh: {}", obstacle.message);
            let notice = Obstacle::new("Replaced", message).about(Kind::Pod, &pod.meta, Topic::Eviction);
            self.plan.notices.push(notice);
            group.writes.push(step);
        }
        is_overdue
    }
}

fn doubt_of_replacement(cluster: &Cluster, pod: &Pod) -> Option<String> {
    let Some(owner) = &pod.controller else {
        return Some("No controller would replace this Pod, so recreate it by hand".to_owned());
    };
    // Kubelet gives a Pod that is bound the phase Failed, even if it never started.
    let known = cluster.owner(&pod.meta.key.namespace, &owner.kind, &owner.name);
    if pod.bound_to.is_some() && known.is_some_and(|it| it.fails_with_pods) {
        return Some(format!("Evicting it could fail the Job {} by its podFailurePolicy", owner.name));
    }
    (!owner.replaces_pods())
        .then(|| format!("Delete this Pod if the {} {} would replace it", owner.kind, owner.name))
}

/// A Pod that got its node before its eviction must count for its Job again, or the Job would never complete.
pub(super) fn resume_tracking(group: &mut Group, pod: &Pod) {
    let Tracking::Suspended(others) = &pod.tracking else { return };
    let is_going = group.writes.iter().any(|write| write.kind == Kind::Pod && write.key == pod.meta.key);
    if !is_going && !pod.meta.is_deleting {
        group.writes.push(writes::resume_tracking(pod, others));
    }
}
