//! What Cliquet knows of workload controllers: where a Pod stands in its workload, and how large that is.

mod facts;
mod table;
pub mod templates;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use serde_json::Value;

use facts::PodFacts;
pub use table::CONTROLLERS;

/// The only variables of a container that are read.
pub(crate) const SIZE_VARIABLES: [&str; 3] = ["MASTER_ADDR", "PET_NNODES", "GROVE_PCSG_TEMPLATE_NUM_PODS"];

/// A workload within a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadId {
    /// The kind of its top-level object.
    pub kind: String,
    /// That object's name.
    pub name: String,
}

/// Where a Pod stands in its workload. Parts that its controller lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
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
}

/// The Pods that an owner makes from one template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    /// As [`Member::unit`].
    pub unit: String,
    /// As [`Member::role`].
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
}

/// One kind of workload.
pub struct Controller {
    /// The API group of its top-level object.
    pub group: &'static str,
    /// The version that is read.
    pub version: &'static str,
    /// The kind.
    pub kind: &'static str,
    /// The plural name.
    pub plural: &'static str,
    /// Where that object has Pod specs, as JSON pointers in which `*` is every item.
    pod_specs: &'static [&'static str],
    /// Recognises the controller's Pods. The caller fills in the workload's kind.
    member: fn(&PodFacts) -> Option<Member>,
    /// Expands the top-level object.
    roles: fn(&Value) -> Vec<Role>,
    /// Whether that object has some of its Pods created only once others run.
    pub is_staged: fn(&Value) -> bool,
}

impl Controller {
    /// The roles of one of this controller's objects. A suspended, finished or deleted one has none.
    pub fn roles(&self, object: &Value) -> Vec<Role> {
        if facts::is_at_rest(object) { Vec::new() } else { (self.roles)(object) }
    }

    /// What [`Member::replica`] would be for the Pods of a role's replica with this number.
    pub fn replica_name(&self, object: &Value, role: &Role, number: u32) -> String {
        table::replica_name(self.kind, object, role, number)
    }

    /// Whether a role's Pods belong to a larger workload, as those of a JobSet's Job do.
    pub fn is_nested(&self, role: &Role) -> bool {
        let pod = Pod { metadata: role.template.metadata.clone().unwrap_or_default(), ..Pod::default() };
        let mut earlier = CONTROLLERS.iter().take_while(|other| other.kind != self.kind);
        earlier.any(|other| (other.member)(&PodFacts(&pod)).is_some())
    }
}

/// Where a Pod stands. It reads only the Pod, which at admission may have no name yet.
pub fn member(pod: &Pod) -> Member {
    let facts = PodFacts(pod);
    let known =
        CONTROLLERS.iter().find_map(|controller| Some((controller.kind, (controller.member)(&facts)?)));
    let (kind, mut member) = known.unwrap_or_else(|| table::other_member(&facts));
    kind.clone_into(&mut member.workload.kind);
    member
}

/// The Pod's controller, which may be part of a larger workload.
pub fn controller_of(pod: &Pod) -> Option<WorkloadId> {
    PodFacts(pod).controller().map(|owner| WorkloadId { kind: owner.kind.clone(), name: owner.name.clone() })
}

impl WorkloadId {
    /// Whether a Pod's controller is known to replace one that is deleted. Some, as of workflows, fail instead.
    pub fn replaces_pods(&self) -> bool {
        ["ReplicaSet", "ReplicationController", "PodClique"].contains(&self.kind.as_str())
            || CONTROLLERS.iter().any(|controller| controller.kind == self.kind)
    }
}
