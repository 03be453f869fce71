//! One kind of object that has Pod templates.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde_json::Value;

use super::facts::{PodFacts, is_at_rest};
use super::templates::{Template, children};
use super::{Position, Role, WorkloadId};

/// It is known by its group and name, and compares by those alone.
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
    pub(super) controller: Option<Controller>,
}

/// How a controller makes Pods.
#[derive(Clone, Copy)]
pub(super) struct Controller {
    /// Recognises its Pods. The caller fills in the workload's kind.
    pub position: fn(&PodFacts) -> Option<Position>,
    /// Expands the top-level object.
    pub roles: fn(&Value) -> Vec<Role>,
    pub replica_name: fn(&Value, &Role, u32) -> String,
    pub is_staged: fn(&Value) -> bool,
}

impl WorkloadKind {
    /// Whether the size of a group is read from its objects.
    pub fn is_sized(&self) -> bool {
        self.controller.is_some()
    }

    /// Its object of this name.
    pub fn id(&self, name: &str) -> WorkloadId {
        WorkloadId { group: self.group.to_owned(), kind: self.name.to_owned(), name: name.to_owned() }
    }

    /// Whether a workload is of this kind.
    pub fn has(&self, id: &WorkloadId) -> bool {
        self.key() == (&id.group, &id.kind)
    }

    /// The roles of one of its objects. A suspended, finished or deleted one has none.
    pub fn roles(&self, object: &Value) -> Vec<Role> {
        self.controller.filter(|_| !is_at_rest(object)).map(|it| (it.roles)(object)).unwrap_or_default()
    }

    /// What [`Position::replica`] would be for the Pods of a role's replica with this number.
    pub fn replica_name(&self, object: &Value, role: &Role, number: u32) -> String {
        self.controller.map(|it| (it.replica_name)(object, role, number)).unwrap_or_default()
    }

    /// Whether an object has some of its Pods created only once others run.
    pub fn is_staged(&self, object: &Value) -> bool {
        self.controller.is_some_and(|it| (it.is_staged)(object))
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

    fn key(&self) -> (&str, &str) {
        (self.group, self.name)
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
