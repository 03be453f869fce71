//! Sorts Pods into sets that no filter tells apart, so that a search need not try each in another's place.

use super::request::PodRequest;
use crate::model::Term;
use crate::snapshot::Snapshot;

/// Never empty.
pub(super) struct Batch<'t, 'a>(Vec<&'t PodRequest<'a>>);

impl<'t, 'a> Batch<'t, 'a> {
    pub fn model(&self) -> &'t PodRequest<'a> {
        self.0[0]
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|request| request.count).sum()
    }

    /// The request of each Pod.
    pub fn pods(&self) -> impl Iterator<Item = &'t PodRequest<'a>> {
        self.0.iter().flat_map(|request| std::iter::repeat_n(*request, request.count))
    }
}

/// In the order of their first requests.
pub(super) fn batches<'t, 'a>(snapshot: &'a Snapshot, requests: &[&'t PodRequest<'a>]) -> Vec<Batch<'t, 'a>> {
    let mut terms: Vec<&Term> = Vec::new();
    for term in requests.iter().flat_map(|request| request.requirements.terms()) {
        if !terms.contains(&term) {
            terms.push(term);
        }
    }
    let mut found: Vec<(_, Batch)> = Vec::new();
    for &request in requests {
        let own = &*request.requirements;
        let others = || requests.iter().map(|it| &*it.requirements).filter(|it| !std::ptr::eq(*it, own));
        let claims = own.claims.iter().map(|(_, source)| source);
        let shared =
            claims.filter(|source| source.is_named() && others().any(|it| own.shares_claim_with(it, source)));
        // Labels, claims and volumes differ from Pod to Pod, and matter only by their effects.
        let effects = (
            request.neighbours(snapshot).0.repelled_from(),
            (&request.demand, &request.reach, request.is_direct),
            Vec::from_iter(terms.iter().map(|term| term.selects(own))),
            Vec::from_iter(shared),
        );
        let likeness = (effects, request.bare());
        match found.iter_mut().find(|(other, _)| *other == likeness) {
            Some((_, batch)) => batch.0.push(request),
            None => found.push((likeness, Batch(vec![request]))),
        }
    }
    found.into_iter().map(|(_, batch)| batch).collect()
}
