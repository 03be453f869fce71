//! Topology spread with `DoNotSchedule`. The scheduler counts only the node that a Pod is pinned to, so it falls to us.

use std::collections::HashMap;

use crate::model::{Pod, PodRequirements, SpreadRule, tolerates};
use crate::snapshot::{NodeInfo, Snapshot};

/// For each rule of one Pod, the Pods that it counts, by every value that its key has on a node that counts.
pub(super) struct TopologySpread<'a>(Vec<HashMap<&'a str, Vec<&'a Pod>>>);

/// The node's value of the rule's key, if the node counts.
fn value_on<'h>(node: &'h NodeInfo, own: &PodRequirements, rule: &SpreadRule) -> Option<&'h str> {
    let object = node.object.as_deref()?;
    let counts = own.spread.iter().all(|other| object.labels.contains_key(&other.term.topology_key))
        && (!rule.honours_affinity || own.selects_node(object))
        && (!rule.honours_taints || object.barring_taints().all(|taint| tolerates(&own.tolerations, taint)));
    node.label(&rule.term.topology_key).filter(|_| counts)
}

impl<'a> TopologySpread<'a> {
    pub fn of(own: &PodRequirements, snapshot: &'a Snapshot) -> Self {
        let tally = |rule: &SpreadRule| {
            let mut tally = HashMap::<_, Vec<_>>::new();
            for node in snapshot.nodes.all() {
                let Some(value) = value_on(node, own, rule) else { continue };
                let counted = node.pods().filter(|pod| pod.is_live() && rule.term.selects(&pod.requirements));
                tally.entry(value).or_default().extend(counted);
            }
            tally
        };
        Self(own.spread.iter().map(tally).collect())
    }

    /// Whether the Pod may go on a node. `planned` are Pods that are not on their node yet.
    pub fn allow<'p>(
        &self,
        own: &PodRequirements,
        node: &NodeInfo,
        stays: impl Fn(&Pod) -> bool,
        planned: impl Iterator<Item = (&'p NodeInfo, &'p PodRequirements)> + Clone,
        counts: impl Fn(&str, &str) -> bool,
    ) -> bool {
        own.spread.iter().zip(&self.0).all(|(rule, tally)| {
            let Some(here) = value_on(node, own, rule) else { return false };
            let count = |value: &str| {
                let coming = planned
                    .clone()
                    .filter(|(at, other)| rule.term.selects(other) && value_on(at, own, rule) == Some(value));
                tally[value].iter().filter(|pod| stays(pod)).count() + coming.count()
            };
            let itself = usize::from(rule.term.selects(own));
            // Once the Pod is pinned the scheduler sees too few domains, and so allows only the skew on its node.
            if rule.honours_affinity && rule.min_domains > 1 {
                let running = tally[here].iter().filter(|pod| stays(pod) && pod.node() == Some(&node.name));
                let coming =
                    planned.clone().filter(|(at, other)| at.id == node.id && rule.term.selects(other));
                if running.count() + coming.count() + itself > rule.max_skew {
                    return false;
                }
            }
            let least = (count(here) + itself).saturating_sub(rule.max_skew);
            let has_enough = |value: &&str| count(value) >= least || !counts(&rule.term.topology_key, value);
            least == 0 || (tally.len() >= rule.min_domains && tally.keys().all(has_enough))
        })
    }
}
