//! Whether a node's devices and local volumes go round. Each serves one claim, and not every one serves every claim.

use std::collections::HashSet;
use std::iter::repeat_n;

use super::occupants::Occupants;
use super::request::PodRequest;
use crate::capacity::When;
use crate::model::{ClaimSource, DeviceRequest, Node, PodRequirements};
use crate::snapshot::devices_in;

/// Gives each need one of its choices, and moves earlier needs to other choices where that helps.
#[derive(Default)]
struct Matching<T> {
    needs: Vec<Vec<T>>,
    /// Each thing that is taken, and the position of its need.
    taken: Vec<(T, usize)>,
}

impl<T: Copy + PartialEq> Matching<T> {
    fn add(&mut self, choices: Vec<T>) -> bool {
        self.needs.push(choices);
        self.serve(self.needs.len() - 1, &mut Vec::new())
    }

    fn serve(&mut self, need: usize, tried: &mut Vec<T>) -> bool {
        for thing in self.needs[need].clone() {
            if tried.contains(&thing) {
                continue;
            }
            tried.push(thing);
            match self.taken.iter().position(|(other, _)| *other == thing) {
                None => self.taken.push((thing, need)),
                Some(at) if self.serve(self.taken[at].1, tried) => self.taken[at].1 = need,
                Some(_) => continue,
            }
            return true;
        }
        false
    }
}

/// The class of the first of a Pod's requests that the node cannot serve beside its other Pods.
pub(super) fn lacking_devices<'t>(occupants: &Occupants<'_, 't, '_>, own: &'t PodRequest) -> Option<&'t str> {
    let (snapshot, mut named) = (occupants.capacity.snapshot, HashSet::new());
    let staying = occupants.staying().map(|pod| (&*pod.requirements, true));
    let (mut held, mut asked) = (Vec::new(), Vec::new());
    for (pod, is_on_node) in staying.chain(occupants.coming().map(|(pod, _)| (pod, false))) {
        for (_, source) in &pod.claims {
            if matches!(source, ClaimSource::Named(name) if !named.insert((&pod.namespace, name))) {
                continue;
            }
            // A Pod to come bears the name of the claim that was made for its sibling.
            let claim = source.claim().filter(|_| is_on_node || source.is_named());
            match claim.and_then(|name| snapshot.claim(&pod.namespace, name)).filter(|it| it.is_allocated) {
                Some(claim) => held.extend(&claim.held),
                None => asked
                    .extend(snapshot.wants(&pod.namespace, source).into_iter().flat_map(|it| &it.devices)),
            }
        }
    }
    let (devices, mut matching) = (Vec::from_iter(devices_in(&occupants.node.slices)), Matching::default());
    let mut serve = |request: &DeviceRequest| {
        let is_ideal = matches!(occupants.when, When::Ideally);
        let mut choices = Vec::from_iter(
            (0..devices.len()).filter(|at| snapshot.nodes.catalogue.serves(devices[*at], request, is_ideal)),
        );
        let count = request.count.unwrap_or(choices.len().max(1));
        let mut shareable = 0;
        choices.retain(|at| {
            let (slice, device) = (devices[*at].0, &devices[*at].0.devices[devices[*at].1]);
            shareable += usize::from(device.is_shareable);
            !device.is_shareable
                && !held.iter().any(|it| it.each_ref() == [&slice.driver, &slice.pool, &device.name])
        });
        repeat_n(choices, count.saturating_sub(shareable)).all(|choices| matching.add(choices))
    };
    asked.into_iter().for_each(|request| _ = serve(request));
    let is_there = |name: &String| named.contains(&(&own.requirements.namespace, name));
    let mut requests = own.devices.iter().filter(|(shared, _)| !shared.is_some_and(is_there));
    requests.find(|(_, request)| !serve(request)).map(|(_, request)| request.filters[0].class.as_str())
}

/// Whether each unbound claim of the Pod gets a volume of its own there, beside those of the Pods that come with it.
pub(super) fn has_volumes(occupants: &Occupants, node: &Node, own: &PodRequirements) -> bool {
    let snapshot = occupants.capacity.snapshot;
    let pods = occupants.all().chain([own]);
    let mut seen = HashSet::new();
    let claims = pods.flat_map(|pod| snapshot.volume_claims_of(pod).map(move |claim| (pod, claim)));
    let claims = Vec::from_iter(
        claims.filter(|(pod, it)| it.volume.is_none() && seen.insert((&pod.namespace, &it.name))),
    );
    let mut matching = Matching { needs: Vec::new(), taken: Vec::new() };
    // Its reach has shown that there is one.
    claims.len() < 2
        || claims.into_iter().all(|(pod, claim)| {
            let open = snapshot.open_volumes(&pod.namespace, claim, node);
            let choices = open.map(|all| all.into_iter().map(std::ptr::from_ref).collect());
            choices.is_none_or(|choices| matching.add(choices)) || !std::ptr::eq(pod, own)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_need_makes_way_for_a_choosier_one() {
        let mut matching = Matching::default();
        assert_eq!(
            [vec![1, 2], vec![1], vec![1, 2]].map(|choices| matching.add(choices)),
            [true, true, false]
        );
    }
}
