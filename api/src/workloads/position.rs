//! Where a Pod stands in its workload.

use k8s_openapi::api::core::v1::PodTemplateSpec;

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
    /// The Pod's number within its replica.
    pub ordinal: Option<u32>,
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
    /// How many replicas the unit has.
    pub replicas: u32,
    /// The ordinal of the first of them.
    pub first_ordinal: u32,
    /// How many ordinals they take over time. A Job goes through more than it runs at once.
    pub ordinals: u32,
    /// As [`Position::extra_leaders`].
    pub extra_leaders: u32,
    /// What their controller adds to the template, or to some of the Pods.
    pub exclusive: Vec<Exclusive>,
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
