//! The kinds of workload that one installation knows.

use std::str::FromStr;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::described::Described;
use super::facts::{POD_INDEX, PodFacts};
use super::table::BUILT_IN;
use super::templates::group_of;
use super::{Position, Role, WorkloadId, WorkloadKind, controller_of};
use crate::intent::{GangScope, Intent, Scope};
use crate::names::annotation::ORDINAL;

const POD_GROUP: &str = "PodGroup";

/// It is made once, when a program starts, and handed to all that needs it. The default has the built-in kinds.
#[derive(Clone, Copy, Debug)]
pub struct Registry(&'static [WorkloadKind]);

impl Default for Registry {
    fn default() -> Self {
        Self(BUILT_IN)
    }
}

/// The built-in kinds, and those of a JSON list as in the chart's value `workloadKinds`.
impl FromStr for Registry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let described: Vec<Described> =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
                .map_err(|error| error.to_string())?;
        if described.is_empty() {
            return Ok(Self::default());
        }
        // They come first, as they may build on Jobs or StatefulSets.
        let mut kinds = Vec::<WorkloadKind>::new();
        for kind in described.into_iter().map(Described::into_kind) {
            let kind = kind?;
            if kinds.iter().chain(BUILT_IN).any(|known| known.has(&kind.id(""))) {
                return Err(format!("the kind {:?} of {:?} is known already", kind.name, kind.group));
            }
            kinds.push(kind);
        }
        kinds.extend(BUILT_IN);
        Ok(Self(kinds.leak()))
    }
}

impl Registry {
    /// Every kind. The first that recognises a Pod has it.
    pub fn all(self) -> impl Iterator<Item = &'static WorkloadKind> {
        self.0.iter()
    }

    /// Those from whose objects the size of a group is read.
    pub fn sized(self) -> impl Iterator<Item = &'static WorkloadKind> {
        self.all().filter(|kind| kind.is_sized())
    }

    /// The kind of this group and name.
    pub fn get(self, group: &str, name: &str) -> Option<&'static WorkloadKind> {
        self.all().find(|kind| (kind.group, kind.name) == (group, name))
    }

    /// Which segments of a workload start together by its kind. Kueue admits a Pod group as one.
    pub fn gang_of(self, workload: &WorkloadId) -> GangScope {
        match self.get(&workload.group, &workload.kind) {
            None if workload.kind == POD_GROUP => GangScope::Workload,
            kind => kind.map_or(GangScope::Domain, WorkloadKind::gang),
        }
    }

    /// The kind of a manifest.
    pub fn kind_of(self, object: &Value) -> Option<&'static WorkloadKind> {
        let api_version = object["apiVersion"].as_str()?;
        let first = self.get(group_of(api_version), object["kind"].as_str()?)?;
        let is_exact = |it: &&WorkloadKind| {
            (it.group, it.name) == (first.group, first.name)
                && api_version.rsplit('/').next() == Some(it.version)
        };
        self.all().find(is_exact).or(Some(first))
    }

    fn recognise(self, pod: &Pod) -> Option<(&'static WorkloadKind, Position)> {
        self.all().find_map(|kind| {
            let position = kind.controller?.position(&PodFacts(pod))?;
            Some((kind, Position { workload: kind.id(&position.workload.name), ..position }))
        })
    }

    /// Where a Pod stands by what its controller has put on it. At admission it may have no name yet.
    pub fn shown_by(self, pod: &Pod) -> Position {
        let position = self.recognise(pod).map_or_else(|| other_position(pod), |(_, position)| position);
        Position { rank: position.rank.or(position.ordinal), ..position }
    }

    /// Where a Pod stands that has been admitted.
    pub fn position_of(self, pod: &Pod) -> Position {
        let position = self.shown_by(pod);
        Position { rank: PodFacts(pod).number(ORDINAL).or(position.rank), ..position }
    }

    /// The kind and name of a Pod's workload, if its domain cannot be told without reading that.
    pub fn owner_to_read(self, pod: &Pod) -> Option<(&'static WorkloadKind, String)> {
        let intent = Intent::parse(pod.metadata.annotations.as_ref()).ok()??;
        let is_split = intent.segment_size.is_some();
        let (kind, position) =
            (is_split || intent.scope == Scope::Replica).then(|| self.recognise(pod))??;
        let controller = kind.controller.filter(|it| !it.is_told_by_pod(&PodFacts(pod)))?;
        let may_lack_replica = position.replica.is_empty() && controller.cure_for_no_numbers().is_some();
        (is_split || may_lack_replica).then_some((kind, position.workload.name))
    }

    /// Whether the Pods of a role of this kind belong to a larger workload, as those of a JobSet's Job do.
    pub fn is_nested(self, kind: &WorkloadKind, role: &Role) -> bool {
        let pod = Pod { metadata: role.template.metadata.clone().unwrap_or_default(), ..Pod::default() };
        let mut earlier = self.all().take_while(|other| *other != kind).filter_map(|other| other.controller);
        earlier.any(|other| other.position(&PodFacts(&pod)).is_some())
    }

    /// Whether a Pod's controller is known to replace one that is deleted. Some, as of workflows, fail instead.
    pub fn replaces_pods(self, controller: &WorkloadId) -> bool {
        const PARTS: [(&str, &str); 4] = [
            ("apps", "ReplicaSet"),
            ("", "ReplicationController"),
            ("grove.io", "PodClique"),
            ("workloads.x-k8s.io", "RoleInstance"),
        ];
        PARTS.contains(&(&controller.group, &controller.kind))
            || self
                .all()
                .any(|kind| kind.has(controller) && kind.controller.is_some_and(|it| it.replaces_pods()))
    }
}

/// A Pod that no kind recognises: one of a Kueue Pod group, of an unknown controller, or of none.
fn other_position(pod: &Pod) -> Position {
    let facts = PodFacts(pod);
    let named = |kind: &str, name: &str| WorkloadId {
        group: String::new(),
        kind: kind.to_owned(),
        name: name.to_owned(),
    };
    if let Some(group) = facts.tag("kueue.x-k8s.io/pod-group-name") {
        let ordinal = facts.number("kueue.x-k8s.io/pod-group-pod-index");
        let stated_size = facts.number("kueue.x-k8s.io/pod-group-total-count");
        return Position { workload: named(POD_GROUP, group), ordinal, stated_size, ..Position::default() };
    }
    match controller_of(pod) {
        Some(workload) => Position { workload, ordinal: facts.number(POD_INDEX), ..Position::default() },
        None => Position { workload: named("Pod", facts.name()), ..Position::default() },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_of_another_group_is_not_taken_for_the_one_of_its_name() {
        let judge = |api_version: &str| {
            let owner = json!({"apiVersion": api_version, "kind": "Job", "name": "j", "uid": "u", "controller": true});
            let labels = json!({"batch.kubernetes.io/job-completion-index": "1"});
            let pod =
                serde_json::from_value(json!({"metadata": {"ownerReferences": [owner], "labels": labels}}));
            let position = Registry::default().position_of(&pod.unwrap());
            (position.ordinal, Registry::default().replaces_pods(&position.workload))
        };
        assert_eq!([judge("batch/v1"), judge("example.com/v1")], [(Some(1), true), (None, false)]);
    }
}
