//! Topology spread with `DoNotSchedule`. The scheduler counts only the node that a Pod is pinned to, so it falls to us.

use std::collections::HashMap;

use cliquet_api::names::RESERVED_TAINT;

use crate::cluster::{Cluster, Host};
use crate::model::{Pod, Shape, SpreadRule, tolerates};

/// For each rule of one shape, the Pods that it counts, by every value that its key has on a node that counts.
pub(super) struct Tallies<'a>(Vec<HashMap<&'a str, Vec<&'a Pod>>>);

/// The host's value of the rule's key, if the host counts.
fn value_on<'h>(host: &'h Host, shape: &Shape, rule: &SpreadRule) -> Option<&'h str> {
    let node = host.node.as_deref()?;
    let mut barring =
        node.taints.iter().filter(|it| it.effect != "PreferNoSchedule" && it.key != RESERVED_TAINT);
    let counts = shape.spread.iter().all(|other| node.labels.contains_key(&other.term.topology_key))
        && (!rule.honours_affinity || shape.selects_node(node))
        && (!rule.honours_taints || barring.all(|taint| tolerates(&shape.tolerations, taint)));
    host.label(&rule.term.topology_key).filter(|_| counts)
}

impl<'a> Tallies<'a> {
    pub fn of(shape: &Shape, cluster: &'a Cluster) -> Self {
        let tally = |rule: &SpreadRule| {
            let mut tally = HashMap::<_, Vec<_>>::new();
            for host in cluster.hosts.all() {
                let Some(value) = value_on(host, shape, rule) else { continue };
                let residents = host.residents.iter().map(|pod| &**pod);
                let counted = residents.filter(|pod| !pod.meta.is_deleting && rule.term.selects(&pod.shape));
                tally.entry(value).or_default().extend(counted);
            }
            tally
        };
        Self(shape.spread.iter().map(tally).collect())
    }

    /// Whether the shape may go on a host. `planned` are Pods that are not residents yet.
    pub fn allow<'p>(
        &self,
        shape: &Shape,
        host: &Host,
        stays: impl Fn(&Pod) -> bool,
        planned: impl Iterator<Item = (&'p Host, &'p Shape)> + Clone,
    ) -> bool {
        shape.spread.iter().zip(&self.0).all(|(rule, tally)| {
            let Some(own) = value_on(host, shape, rule) else { return false };
            let count = |value: &str| {
                let coming = planned.clone().filter(|(at, other)| {
                    rule.term.selects(other) && value_on(at, shape, rule) == Some(value)
                });
                tally[value].iter().filter(|pod| stays(pod)).count() + coming.count()
            };
            let itself = usize::from(rule.term.selects(shape));
            // Once the Pod is pinned the scheduler sees too few domains, and so allows only the skew on its node.
            if rule.honours_affinity && rule.min_domains > 1 {
                let running = tally[own].iter().filter(|pod| stays(pod) && pod.node() == Some(&host.name));
                let coming =
                    planned.clone().filter(|(at, other)| at.id == host.id && rule.term.selects(other));
                if running.count() + coming.count() + itself > rule.max_skew {
                    return false;
                }
            }
            let least = (count(own) + itself).saturating_sub(rule.max_skew);
            least == 0 || (tally.len() >= rule.min_domains && tally.keys().all(|value| count(value) >= least))
        })
    }
}
