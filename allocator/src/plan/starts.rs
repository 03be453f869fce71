//! Pods that are on their node: why they have not started, waking them, and an IMEX that ends under them.

use std::time::Duration;

use jiff::Timestamp;

use super::group::{Anchor, Group};
use super::notices::Obstacle;
use super::release::released;
use super::round::Round;
use super::{Topic, writes};
use crate::cluster::Host;
use crate::model::{Kind, Pod};

/// Longer than IMEX takes to start.
const WORTH_TELLING: Duration = Duration::from_secs(3);
/// How far a node's clock may be behind the API server's.
const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// Shorter than the time after which an Event is written again.
const NEWS_FOR: Duration = Duration::from_secs(15 * 60);

impl<'a> Round<'a> {
    pub fn wake_unblocked(&self, group: &mut Group<'a>) {
        for Anchor { pod, node, .. } in group.anchors.clone() {
            let host =
                self.cluster.hosts.get(node).filter(|_| pod.bound_to.is_some() && !pod.meta.is_deleting);
            host.iter().for_each(|host| wake_if_unblocked(group, pod, host));
        }
    }

    pub fn watch_starts(&mut self, group: &mut Group<'a>) {
        for Anchor { pod, node, .. } in group.anchors.clone() {
            let Some(host) = self.cluster.hosts.get(node).filter(|_| pod.bound_to.is_some()) else {
                continue;
            };
            // After a reboot a Pod is still Running, but has no sandbox.
            if (pod.is_pending || pod.started.is_none())
                && !pod.meta.is_deleting
                && !group.told.contains(&pod.meta.uid)
            {
                self.explain_start(group, pod, host);
            }
            self.tell_of_restart(group, pod, host);
        }
    }

    fn explain_start(&mut self, group: &mut Group<'a>, pod: &Pod, host: &Host) {
        let error =
            host.fabric.as_ref().map(|status| &status.prepare_error).filter(|error| !error.is_empty());
        let unwritable =
            error.map(|it| Obstacle::new("NodeUnable", format!("the plugin on node {} {it}", host.name)));
        let on_fabric = || {
            let unready = |why| {
                Obstacle::new("ImexNotReady", format!("IMEX is not ready on its node {}: {why}", host.name))
            };
            host.imex_fault(group.uid()).map(unready).or_else(|| group.barrier.clone())
        };
        let obstacle = unwritable.or_else(|| on_fabric().filter(|_| !host.is_off_fabric()));
        match obstacle.filter(|_| pod.started.is_none()) {
            Some(obstacle)
                if group.memory.timers.has_held(&format!("starting {}", pod.meta.uid), WORTH_TELLING) =>
            {
                self.plan.notices.push(obstacle.about(Kind::Pod, &pod.meta, Topic::Waiting));
            }
            Some(_) => {}
            None => self.plan.notices.push(released(pod, host)),
        }
    }

    /// Both times are by the clock of the Pod's node, so this needs no memory of an earlier IMEX.
    fn tell_of_restart(&mut self, group: &Group<'a>, pod: &Pod, host: &Host) {
        let imex = host
            .fabric
            .as_ref()
            .map(|status| &status.imex)
            .filter(|imex| imex.domain == host.isolation().imex_domain(group.uid()));
        let Some(since) = imex.and_then(|imex| imex.since.as_ref()).map(|time| time.0) else { return };
        if !ran_before(pod, since) || self.now >= since + NEWS_FOR {
            return;
        }
        let message = format!(
            "IMEX on node {} ended or was restarted at {} under running Pods; the GPU memory shared with that node is lost",
            host.name,
            since.strftime("%FT%TZ")
        );
        let news = Obstacle::new("ImexRestarted", message);
        let pods =
            group.anchors.iter().filter(|it| ran_before(it.pod, since)).map(|it| (Kind::Pod, &it.pod.meta));
        let told = pods.chain(group.domain.map(|domain| (Kind::ComputeDomain, &domain.meta)));
        self.plan.notices.extend(told.map(|(kind, meta)| news.about(kind, meta, Topic::Restart)));
    }
}

/// A Pod's times are cut to whole seconds.
fn ran_before(pod: &Pod, time: Timestamp) -> bool {
    pod.started.is_some_and(|started| started.as_second() < time.as_second())
}

/// Kubelet retries a failed Prepare after a minute, or as soon as the Pod changes.
fn wake_if_unblocked(group: &mut Group, pod: &Pod, host: &Host) {
    let Some(time) = host.fabric.as_ref().and_then(|status| status.unblocked_at.as_ref()) else { return };
    let cause = time.0.to_string();
    if pod.started.is_none() && pod.created <= time.0 + CLOCK_SKEW && pod.woken_for.as_ref() != Some(&cause) {
        group.writes.push(writes::wake_pod(pod, &cause));
    }
}
