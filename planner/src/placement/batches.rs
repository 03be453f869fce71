//! Sorts Pods into sets that no filter tells apart, so that a search need not try each in another's place.

use std::collections::HashMap;
use std::iter::repeat_n;

use super::request::PodRequest;
use crate::model::{PodRequirements, Term};
use crate::snapshot::Snapshot;

/// The request of each Pod. It is never empty.
pub(super) type Batch<'t, 'a> = Vec<&'t PodRequest<'a>>;

/// In the order of their first requests.
pub(super) fn batches<'t, 'a>(snapshot: &'a Snapshot, requests: &[&'t PodRequest<'a>]) -> Vec<Batch<'t, 'a>> {
    let mut terms: Vec<&Term> = Vec::new();
    for term in requests.iter().flat_map(|request| request.requirements.terms()) {
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    let mut users = HashMap::<_, usize>::new();
    for request in requests {
        named_claims(&request.requirements)
            .for_each(|claim| *users.entry(claim).or_default() += request.count);
    }
    let mut found: Vec<(_, Batch)> = Vec::new();
    for &request in requests {
        let own = &*request.requirements;
        let shared = named_claims(own).filter(|claim| users[claim] > 1);
        // Labels, claims and volumes differ from Pod to Pod, and matter only by their effects.
        let effects = (
            request.neighbours(snapshot).0.repelled_from(),
            (&request.demand, &request.reach, request.device_requests(), request.is_direct),
            Vec::from_iter(terms.iter().map(|term| term.selects(own))),
            Vec::from_iter(shared),
        );
        let likeness = (effects, request.bare());
        match found.iter_mut().find(|(other, _)| *other == likeness) {
            Some((_, batch)) => batch.extend(repeat_n(request, request.count)),
            None => found.push((likeness, vec![request; request.count])),
        }
    }
    found.into_iter().map(|(_, batch)| batch).collect()
}

fn named_claims(pod: &PodRequirements) -> impl Iterator<Item = &str> {
    pod.claims.iter().filter(|(_, source)| source.is_named()).filter_map(|(_, source)| source.claim())
}
