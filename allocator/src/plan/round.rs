//! What one plan has decided so far.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cliquet_api::resources::CliqueSpec;
use jiff::Timestamp;

use super::group::{Group, Memory};
use super::notices::Obstacle;
use super::preempt::Unit;
use super::{Forecast, Plan, Settings, Topic, Write};
use crate::cluster::{Cluster, HostId, Stirred};
use crate::model::{Key, Kind, Pod, Shape};

/// Most nodes get their Pod sooner, and are spared two writes.
const TAINT_AFTER: Duration = Duration::from_millis(250);
/// For a node whose Pod is only a few writes away. Under load, the taint would delay those more than it guards.
const TAINT_RELEASE_AFTER: Duration = Duration::from_secs(5);
/// Longer than any wait that is planned.
const STALLED_AFTER: Duration = Duration::from_secs(12);

/// A group's claim on a node against the groups behind it in the queue.
pub(super) struct Mark<'a> {
    pub uid: &'a str,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// The group has it now.
    Seat,
    /// The group has it once what is ending there is gone.
    Awaited,
    /// It is only being saved up, and may still go to a running group that lacks a Pod.
    Saved,
}

/// A Pod that has a node in this plan, but is not yet a resident in the snapshot.
pub(super) struct Arrival<'a> {
    /// That of its domain.
    pub uid: &'a str,
    pub host: HostId,
    pub shape: Arc<Shape>,
    pub is_direct: bool,
}

pub(super) struct Round<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub plan: Plan,
    /// The ledgers as they should become.
    pub ledgers: BTreeMap<&'a str, CliqueSpec>,
    /// The same before any group was planned. Only these bear on decisions.
    pub tidied: BTreeMap<&'a str, CliqueSpec>,
    pub marks: HashMap<HostId, Mark<'a>>,
    /// The cliques in which the groups of this plan or the last may have another claim on room than before.
    pub marked: BTreeSet<String>,
    pub stirred: Stirred,
    pub arriving: Vec<Arrival<'a>>,
    pub unsettled: HashSet<String>,
    /// The victims of this plan and of evictions under way. Their room is as good as made.
    pub doomed: Vec<Unit<'a>>,
    /// One group at a time may have a clique drained for it.
    pub is_draining: bool,
    pub is_forecast: bool,
}

impl<'a> Round<'a> {
    pub fn new(
        cluster: &'a Cluster,
        settings: &'a Settings,
        now: Timestamp,
        unsettled: HashSet<String>,
    ) -> Self {
        let (plan, ledgers, marks, arriving) = Default::default();
        Self {
            cluster,
            settings,
            now,
            plan,
            ledgers,
            tidied: BTreeMap::new(),
            marks,
            marked: BTreeSet::new(),
            stirred: Stirred::All,
            arriving,
            unsettled,
            doomed: Vec::new(),
            is_draining: false,
            is_forecast: false,
        }
    }

    /// The cliques in which this plan has promised room.
    pub fn promised(&self) -> BTreeSet<String> {
        let hosts = self.marks.keys().chain(self.arriving.iter().map(|arrival| &arrival.host));
        let cliques: BTreeSet<_> = hosts.map(|host| self.cluster.hosts[*host].clique()).collect();
        cliques.into_iter().map(str::to_owned).collect()
    }

    /// Tells a Pod why it waits, and has every later plan look at its group.
    pub fn hold_up(&mut self, group: &mut Group, pod: &Pod, obstacle: &Obstacle) {
        self.plan.notices.push(obstacle.about(Kind::Pod, &pod.meta, Topic::Waiting));
        group.told.insert(pod.meta.uid.clone());
        group.obstacle.get_or_insert_with(|| obstacle.clone());
        group.memory.is_waiting = true;
    }

    /// Tells the Pods that are held up by a refused write, or by anything else that nothing has explained.
    pub fn explain_stall(&mut self, group: &mut Group<'a>, shared_obstacle: Option<&Obstacle>) {
        let is_repeated =
            |(purpose, _): &mut (&str, _)| group.writes.iter().any(|write| write.purpose == *purpose);
        group.memory.refusal.take_if(|refusal| !is_repeated(refusal));
        let is_ours_to_release = |pod: &&Pod| {
            pod.enrolment
                .as_ref()
                .is_some_and(|it| !it.has_other_gates && (it.gate.is_some() || it.fixed_to.is_some()))
        };
        let unreleased =
            self.cluster.members(&group.key).filter(|pod| pod.pinned_to().is_none() && !pod.meta.is_deleting);
        for pod in unreleased.filter(|pod| pod.is_pending) {
            if let Some((_, refusal)) = group.memory.refusal.clone() {
                self.hold_up(group, pod, &refusal);
            } else if is_ours_to_release(&pod)
                && !group.told.contains(&pod.meta.uid)
                && group.memory.timers.has_held(&format!("unexplained {}", pod.meta.uid), STALLED_AFTER)
            {
                let stalled = Obstacle::new(
                    "Stalled",
                    "its writes are not getting through; see cliquet-allocator's log",
                );
                self.hold_up(group, pod, shared_obstacle.unwrap_or(&stalled));
            }
        }
    }

    /// Moves a group's results into the plan, and gives back what is worth remembering.
    pub fn conclude(&mut self, mut group: Group<'a>) -> Option<(Key, Memory)> {
        if let Some((domain, obstacle)) = group.domain.zip(group.obstacle.as_ref()) {
            self.plan.notices.push(obstacle.about(Kind::ComputeDomain, &domain.meta, Topic::Waiting));
        }
        if self.is_forecast {
            let (reason, message) = group.obstacle.take().map(|it| (it.reason, it.message)).unzip();
            self.plan.forecasts.push(Forecast {
                domain: group.key.clone(),
                reason,
                message,
                ..group.forecast.clone()
            });
        }
        let (uid, memory) = (group.uid(), &mut group.memory);
        let reserved = group.guarded.iter().map(|host| &self.cluster.hosts[*host]).filter(|host| {
            let is_vacated = memory.seats.values().any(|node| *node == host.name);
            let delay = if group.releasing.contains(&host.id) { TAINT_RELEASE_AFTER } else { TAINT_AFTER };
            host.reserved_for() == Some(uid)
                || is_vacated
                || memory.timers.has_held(&format!("guarding {}", host.name), delay)
        });
        memory.reserved = reserved.map(|host| (host.name.clone(), uid.to_owned())).collect();

        let exists = group.domain.is_some() || !group.writes.is_empty() || memory.is_waiting;
        let writes = group.writes.into_iter().map(|write| Write { domain: Some(group.key.clone()), ..write });
        self.plan.writes.extend(writes);
        exists.then_some((group.key, group.memory))
    }
}
