//! Whether Pods fit on nodes, by trying every way. It reads the API objects, and shares no code with the planner.

use cliquet_api::names::{GPU, POD_CLAIM, RESERVED_TAINT, annotation, label};
use cliquet_planner::model::Kind;
use serde_json::Value;

use crate::build::{Json, has_labels};
use crate::world::Cluster;

/// A Node, and the Pods on it.
pub type Occupied<'a> = (&'a Value, Vec<&'a Value>);

/// Whether there is any way to put all these Pods on these nodes.
pub fn fits<'a>(world: &Cluster, pods: &[&'a Value], nodes: &mut [Occupied<'a>]) -> bool {
    let Some((pod, rest)) = pods.split_first() else { return true };
    (0..nodes.len()).any(|at| {
        if !takes(world, &nodes[at], pod) {
            return false;
        }
        nodes[at].1.push(pod);
        let is_found = fits(world, rest, nodes);
        nodes[at].1.pop();
        is_found
    })
}

/// The nodes of one clique.
pub struct Rack<'a> {
    /// Those that may be used.
    pub nodes: Vec<Occupied<'a>>,
    /// Whether domains may share them.
    pub is_shared: bool,
    /// How many more domains it takes.
    pub channels: usize,
}

/// The same for Pods in the order of their domains, each of which takes one rack. `last` is the Pod before, and its rack.
pub fn gang_fits<'a>(
    world: &Cluster,
    pods: &[&'a Value],
    racks: &mut [Rack<'a>],
    last: Option<(&Value, usize)>,
) -> bool {
    let Some((pod, rest)) = pods.split_first() else { return true };
    let domain = |pod: &Value| pod["metadata"]["labels"][label::DOMAIN].clone();
    let only = last
        .filter(|(before, _)| {
            domain(before) == domain(pod) && segment_by_size(before) == segment_by_size(pod)
        })
        .map(|(_, rack)| rack);
    let allowed =
        (0..racks.len()).filter(|rack| only.map_or(racks[*rack].channels > 0, |only| only == *rack));
    let places =
        Vec::from_iter(allowed.flat_map(|rack| (0..racks[rack].nodes.len()).map(move |at| (rack, at))));
    places.into_iter().any(|(rack, at)| {
        let node = &racks[rack].nodes[at];
        let is_anothers =
            |other: &&Value| other["spec"]["nodeName"].is_null() && domain(other) != domain(pod);
        if !takes(world, node, pod) || (!racks[rack].is_shared && node.1.iter().any(is_anothers)) {
            return false;
        }
        racks[rack].nodes[at].1.push(pod);
        racks[rack].channels -= usize::from(only.is_none());
        let is_found = gang_fits(world, rest, racks, Some((pod, rack)));
        racks[rack].channels += usize::from(only.is_none());
        racks[rack].nodes[at].1.pop();
        is_found
    })
}

fn segment_by_size(pod: &Value) -> Option<usize> {
    let number = |text: &Value| text.text().parse::<usize>().ok();
    let size = number(&pod["metadata"]["annotations"][annotation::SEGMENT_SIZE])?;
    Some(number(&pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"])? / size)
}

/// Whether a scheduler would bind the Pod there. It knows only the kinds of constraint that the tests' Pods have.
pub fn takes(world: &Cluster, (node, others): &Occupied, pod: &Value) -> bool {
    let has_enough = |resource: &str| {
        let asked = others.iter().chain([&pod]).map(|pod| amount(&limits(pod)[resource]));
        asked.sum::<u64>() <= amount(&node["status"]["allocatable"][resource])
    };
    let is_tolerated = |taint: &Value| {
        taint["key"] == RESERVED_TAINT
            || pod["spec"]["tolerations"].items().iter().any(|it| it["key"] == taint["key"])
    };
    [GPU, "cpu"].into_iter().all(has_enough)
        && has_labels(node, &pod["spec"]["nodeSelector"])
        && node["spec"]["taints"].items().iter().all(is_tolerated)
        && !(needs_template_device(pod) && others.iter().any(|other| needs_template_device(other)))
        && !others.iter().any(|other| repels(pod, other) || repels(other, pod))
        && pod["spec"]["volumes"].items().iter().all(|volume| node_of_volume(world, volume) == node.name())
}

/// Whether a Pod takes the one channel that a node offers to its scheduler.
pub fn needs_template_device(pod: &Value) -> bool {
    let entry = &pod["spec"]["resourceClaims"][0];
    entry["name"] == "imex" || (entry["name"] == POD_CLAIM && entry["resourceClaimTemplateName"].is_string())
}

fn limits(pod: &Value) -> &Value {
    &pod["spec"]["containers"][0]["resources"]["limits"]
}

fn amount(quantity: &Value) -> u64 {
    quantity.as_str().map_or(0, |text| text.parse().expect("it is a whole number"))
}

/// From its own node.
fn repels(pod: &Value, other: &Value) -> bool {
    let terms = &pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    terms.items().iter().any(|term| has_labels(other, &term["labelSelector"]["matchLabels"]))
}

fn node_of_volume<'w>(world: &'w Cluster, volume: &Value) -> &'w str {
    let claim = world.get(Kind::PersistentVolumeClaim, volume["persistentVolumeClaim"]["claimName"].text());
    let stored =
        claim.and_then(|claim| world.get(Kind::PersistentVolume, claim["spec"]["volumeName"].text()));
    let terms = &stored.expect("its claim is bound")["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"];
    terms[0]["matchFields"][0]["values"][0].text()
}
