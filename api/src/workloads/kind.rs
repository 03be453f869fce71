//! One kind of object that has Pod templates.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde_json::Value;

use super::controller::Controller;
use super::facts::is_at_rest;
use super::ranks::rank;
use super::templates::{Template, children};
use super::{Position, Role, WorkloadId};
use crate::intent::{BadAnnotation, GangScope, Intent};
use crate::names::annotation::{SCOPE, SEGMENT_SIZE};

/// It is known by its group and name. Versions that different controllers run each have an entry.
#[derive(Clone, Copy)]
pub struct WorkloadKind {
    /// Its API group.
    pub group: &'static str,
    /// The version that is read.
    pub version: &'static str,
    /// The kind.
    pub name: &'static str,
    /// The plural name.
    pub plural: &'static str,
    /// Whether it makes workloads under other names, which are then its Pods' own.
    pub makes_workloads: bool,
    /// Where its objects have Pod specs, as JSON pointers in which `*` is every item.
    pub(super) pod_specs: &'static [&'static str],
    /// Present if the size of a group is read from its objects.
    pub(super) controller: Option<&'static dyn Controller>,
}

impl WorkloadKind {
    pub(super) const fn new(
        group: &'static str,
        version: &'static str,
        name: &'static str,
        plural: &'static str,
        pod_specs: &'static [&'static str],
    ) -> Self {
        Self { group, version, name, plural, makes_workloads: false, pod_specs, controller: None }
    }

    pub(super) const fn run_by(self, controller: &'static dyn Controller) -> Self {
        Self { controller: Some(controller), ..self }
    }

    pub(super) const fn making_workloads(self) -> Self {
        Self { makes_workloads: true, ..self }
    }

    /// Whether its controller puts each Pod together from parts, so that it has roles but no templates to edit.
    pub fn is_assembled(&self) -> bool {
        self.pod_specs.is_empty()
    }

    /// Whether the size of a group is read from its objects.
    pub fn is_sized(&self) -> bool {
        self.controller.is_some()
    }

    /// Which of its segments start together, unless a Pod or the chart says otherwise.
    pub fn gang(&self) -> GangScope {
        self.controller.map_or(GangScope::Domain, Controller::gang)
    }

    /// Its object of this name.
    pub fn id(&self, name: &str) -> WorkloadId {
        WorkloadId { group: self.group.to_owned(), kind: self.name.to_owned(), name: name.to_owned() }
    }

    /// Whether a workload is of this kind.
    pub fn has(&self, id: &WorkloadId) -> bool {
        self.group == id.group && self.name == id.kind
    }

    /// The roles of one of its objects. A suspended, finished or deleted one has none.
    pub fn roles(&self, object: &Value) -> Vec<Role> {
        if is_at_rest(object) { Vec::new() } else { self.roles_when_running(object) }
    }

    /// The same, even if it is suspended.
    pub fn roles_when_running(&self, object: &Value) -> Vec<Role> {
        let mut roles = self.controller.map(|it| it.roles(object)).unwrap_or_default();
        rank(&mut roles);
        roles
    }

    /// Where a Pod stands, given what it shows itself and this object, which is its workload.
    pub fn complete(
        &self,
        position: Position,
        intent: &Intent,
        object: &Value,
    ) -> Result<Position, BadAnnotation> {
        let mut roles = self.roles_when_running(object).into_iter();
        let Some(role) = roles.find(|it| it.unit == position.unit && it.name == position.role) else {
            return Ok(position);
        };
        if let Some(cure) = self.controller.and_then(Controller::cure_for_no_numbers) {
            let lacks = |what| format!("this Pod of a {} does not show its {what}; {cure}", self.name);
            let lacks_replica = position.replica.is_empty() && role.replicas > 1;
            match intent.segment_size {
                Some(size) if lacks_replica || position.ordinal.is_none() => {
                    return Err(BadAnnotation::new(SEGMENT_SIZE, size, lacks("ordinal and replica")));
                }
                None if lacks_replica => return Err(BadAnnotation::new(SCOPE, "replica", lacks("replica"))),
                _ => {}
            }
        }
        let rank = position.ordinal.and_then(|ordinal| role.numbering.rank_of(ordinal));
        Ok(Position { rank: rank.or(position.rank), ..position })
    }

    /// What [`Position::replica`] would be for the Pods of a role's replica with this number.
    pub fn replica_name(&self, object: &Value, role: &Role, number: u32) -> String {
        self.controller.map(|it| it.replica_name(object, role, number)).unwrap_or_default()
    }

    /// Whether an object has some of its Pods created only once others run.
    pub fn is_staged(&self, object: &Value) -> bool {
        self.controller.is_some_and(|it| it.is_staged(object))
    }

    /// The templates of an object of this kind. A Pod is its own.
    pub fn templates(&self, object: &Value) -> Vec<Template> {
        let specs = self.pod_specs.iter().flat_map(|pattern| {
            pattern.split('/').skip(1).fold(vec![(String::new(), object)], |found, token| {
                let steps = found.into_iter().flat_map(|(path, value)| match token {
                    "*" => children(&path, value),
                    _ => vec![(format!("{path}/{token}"), &value[token])],
                });
                steps.collect()
            })
        });
        specs.filter(|(_, spec)| spec.is_object()).map(|(path, _)| Template::at(path)).collect()
    }

    fn key(&self) -> (&str, &str, &str) {
        (self.group, self.name, self.version)
    }
}

impl fmt::Debug for WorkloadKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.group, self.name)
    }
}

impl PartialEq for WorkloadKind {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for WorkloadKind {}

impl PartialOrd for WorkloadKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for WorkloadKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl Hash for WorkloadKind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
