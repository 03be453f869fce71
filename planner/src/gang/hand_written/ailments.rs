//! What goes wrong where a scheduler places a hand-written domain one Pod at a time.

use std::collections::BTreeMap;

use cliquet_api::names::label::PLACE_CLAIMS;
use cliquet_api::reason::Reason;
use cliquet_api::words::counted;

use super::affinity::{circles, members};
use super::racks::rack_size;
use crate::model::{CliqueId, Domain, Pod};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

pub(crate) struct Ailment<'a> {
    pub wait: WaitReason,
    /// The Pods that hold GPUs in vain, or without NVLink to the others.
    pub wasted: Vec<&'a Pod>,
    pub waiting: Vec<&'a Pod>,
}

fn is_refused(pod: &Pod) -> bool {
    pod.annotated.is_none() && pod.is_live() && pod.bound_to.is_none() && pod.unschedulable.is_some()
}

/// A Deployment's Pod that is ready serves, whatever becomes of further ones.
fn holds_in_vain(pod: &Pod) -> bool {
    let serves = pod.is_ready && pod.controller.as_ref().is_some_and(|it| it.kind == "ReplicaSet");
    pod.is_live() && pod.bound_to.is_some() && !serves
}

/// Some Pods of a circle are on nodes, and their scheduler finds none for the others.
pub(crate) fn stranded<'a>(snapshot: &'a Snapshot, domain: &'a Domain) -> Option<Ailment<'a>> {
    (!domain.is_ours && snapshot.users(domain).any(|(_, pod)| is_refused(pod))).then_some(())?;
    let (mut wasted, mut waiting) = (Vec::new(), Vec::new());
    for circle in circles(&members(snapshot, domain)) {
        let bound = circle.pods.iter().filter(|pod| holds_in_vain(pod));
        let refused = circle.pods.iter().filter(|pod| is_refused(pod));
        if bound.clone().next().is_some() && refused.clone().next().is_some() {
            wasted.extend(bound);
            waiting.extend(refused);
        }
    }
    waiting.first()?;
    let message = format!(
        "the scheduler has bound {} of its {}, and finds no node for the rest; \
         Cliquet places such groups whole in a namespace with the label {PLACE_CLAIMS}=true",
        wasted.len(),
        counted(wasted.len() + waiting.len(), "Pod"),
    );
    Some(Ailment { wait: WaitReason::new(Reason::Stranded, message), wasted, waiting })
}

/// Pods that no affinity ties are in more cliques than they need.
pub(crate) fn split<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    domain: &'a Domain,
) -> Option<Ailment<'a>> {
    (!domain.is_ours).then_some(())?;
    let circle = circles(&members(snapshot, domain)).into_iter().find(|it| it.name.is_none())?;
    let mut by_clique = BTreeMap::<&CliqueId, Vec<&Pod>>::new();
    for pod in circle.pods.into_iter().filter(|pod| pod.is_live() && pod.annotated.is_none()) {
        let clique = pod.bound_to.as_ref().and_then(|name| snapshot.nodes.get(name)?.clique.as_ref());
        clique.into_iter().for_each(|clique| by_clique.entry(clique).or_default().push(pod));
    }
    let mut groups = Vec::from_iter(by_clique.into_values());
    groups.sort_by_key(|pods| std::cmp::Reverse(pods.len()));
    let pods: usize = groups.iter().map(Vec::len).sum();
    let needed = pods.div_ceil(rack_size(snapshot, settings));
    let wasted = groups.get(needed..).filter(|further| !further.is_empty())?.concat();
    let message = format!(
        "its {pods} Pods run in {} racks with no NVLink between them, and would fit in {needed}",
        groups.len()
    );
    Some(Ailment { wait: WaitReason::new(Reason::Split, message), wasted, waiting: Vec::new() })
}
