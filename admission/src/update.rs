//! Warns of an update that could wait for ever in a full rack.

use cliquet_api::rollout::{SURGE_CURE, cure_for_new_domain, needs_surge};
use cliquet_api::workloads::templates::describe;
use serde_json::Value;

use crate::Policy;

/// The warning for a change to a workload, if it needs one.
pub fn check_update(old: &Value, new: &Value, policy: &Policy) -> Option<String> {
    let kind = policy
        .workloads
        .kind_of(new)
        .filter(|_| old["spec"]["replicas"].as_u64().is_some_and(|count| count > 0))?;
    let (before, after) = (kind.roles(old), kind.roles(new));
    let is_rolled = new["spec"]["strategy"]["type"] != "Recreate";
    before.iter().zip(&after).filter(|(old, new)| is_rolled && old.template != new.template).find_map(|(was, is)| {
        let intent = is.intent()?;
        let problem = if was.intent().is_none_or(|earlier| !earlier.names_domains_as(&intent)) {
            format!("its new Pods are in another domain, and need room for all while the old ones run; if there is none, {}", cure_for_new_domain(kind.name))
        } else if needs_surge(kind, new) {
            format!("this update needs room for a further Pod in the same rack; if there is none, {SURGE_CURE}")
        } else {
            return None;
        };
        Some(format!("{}: {problem}", describe(new)))
    })
}
