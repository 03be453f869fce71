//! What one plan has decided so far.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cliquet_api::resources::CliqueSpec;
use jiff::Timestamp;

use super::group::{Group, Memory};
use super::notices::Obstacle;
use super::{Plan, Settings, Topic, Write};
use crate::cluster::{Cluster, HostId};
use crate::model::{Key, Kind, Pod, Shape};

/// Most nodes get their Pod sooner, and are spared two writes.
const TAINT_AFTER: Duration = Duration::from_millis(250);

/// A group's claim on a node against the groups behind it in the queue.
pub(super) struct Mark<'a> {
    pub uid: &'a str,
    /// A node that is only being saved up may still go to a running group that lacks a Pod.
    pub is_firm: bool,
}

pub(super) struct Round<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    pub now: Timestamp,
    pub plan: Plan,
    /// The ledgers as they should become.
    pub ledgers: BTreeMap<&'a str, CliqueSpec>,
    pub marks: HashMap<HostId, Mark<'a>>,
    /// Pods that have a node in this plan, but are not yet residents in the snapshot.
    pub arriving: Vec<(HostId, Arc<Shape>)>,
    pub unsettled: HashSet<String>,
    /// One group at a time may have a clique drained for it.
    pub is_draining: bool,
}

impl<'a> Round<'a> {
    pub fn new(
        cluster: &'a Cluster,
        settings: &'a Settings,
        now: Timestamp,
        unsettled: HashSet<String>,
    ) -> Self {
        let (plan, ledgers, marks, arriving) = Default::default();
        Self { cluster, settings, now, plan, ledgers, marks, arriving, unsettled, is_draining: false }
    }

    /// Tells a Pod why it waits, and has every later plan look at its group.
    pub fn hold_up(&mut self, group: &mut Group, pod: &Pod, obstacle: &Obstacle) {
        self.plan.notices.push(obstacle.about(Kind::Pod, &pod.meta, Topic::Waiting));
        group.obstacle.get_or_insert_with(|| obstacle.clone());
        group.memory.is_waiting = true;
    }

    /// Moves a group's results into the plan, and gives back what is worth remembering.
    pub fn conclude(&mut self, mut group: Group<'a>) -> Option<(Key, Memory)> {
        let is_refused =
            |(purpose, _): &mut (&str, _)| group.writes.iter().any(|write| write.purpose == *purpose);
        group.memory.refusal.take_if(|refusal| !is_refused(refusal));
        if let Some((_, obstacle)) = group.memory.refusal.clone() {
            let members = self.cluster.members(&group.key);
            let held = members.filter(|pod| pod.is_pending && pod.pinned_to().is_none());
            held.for_each(|pod| self.hold_up(&mut group, pod, &obstacle));
        }
        if let Some((domain, obstacle)) = group.domain.zip(group.obstacle.as_ref()) {
            self.plan.notices.push(obstacle.about(Kind::ComputeDomain, &domain.meta, Topic::Waiting));
        }
        let (uid, memory) = (group.uid(), &mut group.memory);
        let guarded = group.guarded.iter().map(|host| &self.cluster.hosts[*host].name);
        let reserved =
            guarded.filter(|node| memory.timers.has_held(&format!("guarding {node}"), TAINT_AFTER));
        memory.reserved = reserved.map(|node| (node.clone(), uid.to_owned())).collect();

        let exists = group.domain.is_some() || !group.writes.is_empty() || memory.is_waiting;
        let writes = group.writes.into_iter().map(|write| Write { domain: Some(group.key.clone()), ..write });
        self.plan.writes.extend(writes);
        exists.then_some((group.key, group.memory))
    }
}
