//! Where a Pod stands in its workload.

use k8s_openapi::api::core::v1::PodTemplateSpec;

use crate::containers::channel_containers;
use crate::intent::Intent;

/// A workload within a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    /// The API group of its top-level object.
    pub group: String,
    /// That object's kind.
    pub kind: String,
    /// Its name.
    pub name: String,
}

/// Where a Pod stands in its workload. Parts that its controller lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The workload.
    pub workload: WorkloadId,
    /// The part of the workload that is replicated, such as a JobSet's replicated job.
    pub unit: String,
    /// Which copy of that part the Pod is in.
    pub replica: String,
    /// Which template the Pod was made from, such as leader or worker.
    pub role: String,
    /// The number that its controller gives the Pod.
    pub ordinal: Option<u32>,
    /// Its number among the Pods of its replica that are split into segments together, from 0.
    pub rank: Option<u32>,
    /// The number of Pods in its replica, if the Pod says.
    pub stated_size: Option<u32>,
    /// How many Pods its replica's first segment has beyond the others, as the workload's own grouping has it.
    pub extra_leaders: u32,
}

/// The Pods that an owner makes from one template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    /// As [`Position::unit`].
    pub unit: String,
    /// As [`Position::role`].
    pub name: String,
    /// The template.
    pub template: PodTemplateSpec,
    /// How many of these Pods should exist at once in each replica.
    pub pods: u32,
    /// Whether some have ended for good. Which ones are still to run is then not known.
    pub has_finished_pods: bool,
    /// How many replicas the unit has.
    pub replicas: u32,
    /// Their ordinals and ranks.
    pub numbering: Numbering,
    /// Whether they may come much later or never, as a workflow's steps do, and so count only once one exists.
    pub is_on_demand: bool,
    /// As [`Position::extra_leaders`].
    pub extra_leaders: u32,
    /// What their controller adds to the template, or to some of the Pods.
    pub exclusive: Vec<Exclusive>,
}

impl Role {
    pub(super) fn starting_at(mut self, ordinal: u32) -> Self {
        self.numbering.first_ordinal = ordinal;
        self
    }

    /// What its template asks for, if its Pods get a channel.
    pub fn intent(&self) -> Option<Intent> {
        let intent = Intent::parse(self.template.metadata.as_ref()?.annotations.as_ref()).ok()??;
        (!channel_containers(self.template.spec.as_ref()?, &intent).ok()?.is_empty()).then_some(intent)
    }

    /// Where its Pod with this number, from 0, stands in a replica.
    pub fn position(&self, workload: WorkloadId, replica: String, number: u32) -> Position {
        let ordinal = self.numbering.first_ordinal.saturating_add(number);
        Position {
            workload,
            unit: self.unit.clone(),
            replica,
            role: self.name.clone(),
            ordinal: Some(ordinal),
            rank: self.numbering.rank_of(ordinal),
            stated_size: None,
            extra_leaders: self.extra_leaders,
        }
    }
}

/// How the Pods of a role are numbered within a replica.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Numbering {
    /// The ordinal of the first.
    pub first_ordinal: u32,
    /// How many ordinals they take over time. A Job goes through more than it runs at once.
    pub ordinals: u32,
    /// The rank of the first. `None` if the template shows no channel.
    pub first_rank: Option<u32>,
    /// Whether each replica's ordinals go on from those of the one before.
    pub runs_through_replicas: bool,
}

impl Numbering {
    /// The rank of the Pod with this ordinal.
    pub fn rank_of(self, ordinal: u32) -> Option<u32> {
        let number = ordinal.checked_sub(self.first_ordinal)?;
        let number = if self.runs_through_replicas { number.checked_rem(self.ordinals)? } else { number };
        self.first_rank?.checked_add(number)
    }
}

/// The Pods of a replica or subgroup share a topology domain, and no other of the kind may be in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Exclusive {
    /// The node label.
    pub topology_key: String,
    /// The Pod label that tells one replica or subgroup from another.
    pub label: &'static str,
    /// `None` is the whole replica.
    pub subgroup_size: Option<u32>,
}
