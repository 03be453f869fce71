use serde_json::Value;

use super::facts::PodFacts;
use super::{Position, Role};
use crate::intent::GangScope;

/// How the controller of one kind makes Pods.
pub(super) trait Controller: Sync {
    /// Recognises its Pods. The caller fills in the workload's kind, and the rank unless the controller knows better.
    fn position(&self, pod: &PodFacts) -> Option<Position>;

    /// Expands the top-level object. The roles of a unit are in the order of their Pods' ranks.
    fn roles(&self, object: &Value) -> Vec<Role>;

    /// [`Position::replica`] for a role's replica with this number.
    fn replica_name(&self, _object: &Value, _role: &Role, _number: u32) -> String {
        String::new()
    }

    /// Which of its segments are of no use without each other.
    fn gang(&self) -> GangScope {
        GangScope::Domain
    }

    /// Whether it creates some Pods only once others run.
    fn is_staged(&self, _object: &Value) -> bool {
        false
    }

    /// Whether it replaces a Pod that is deleted, rather than fail.
    fn replaces_pods(&self) -> bool {
        true
    }

    /// Whether this Pod shows all that its domain's name rests on, whatever its owner says.
    fn is_told_by_pod(&self, _pod: &PodFacts) -> bool {
        false
    }

    /// What to do about a Pod that does not show its replica or its ordinal.
    fn cure_for_no_numbers(&self) -> Option<&str> {
        None
    }
}
