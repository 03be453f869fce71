//! Spares a segment that fitted nowhere the search of cliques in which nothing has happened since.

use std::collections::BTreeSet;

use super::choose::Turn;
use super::memory::CachedNoFit;
use super::{Choice, Wait};
use crate::model::CliqueId;
use crate::placement::{NoFit, PodRequest};
use crate::snapshot::ChangedCliques;

/// A narrow search can only confirm the last result. Every other is that of a full one.
pub(super) fn choose_cheaply<'a>(
    turn: &Turn<'_, 'a>,
    cached: Option<&CachedNoFit>,
    among: Option<&[&'a CliqueId]>,
) -> (Choice<'a>, Option<CachedNoFit>) {
    let search = |among| {
        let (choice, roomiest) = turn.choose(among);
        let no_fit = roomiest.zip(choice.waits.last()).filter(|_| choice.assigned.is_empty());
        let no_fit = no_fit.map(|(roomiest, (_, wait))| CachedNoFit {
            wait: wait.clone(),
            roomiest: roomiest.clone(),
            allowance: turn.saver.allowance,
            backfill: choice.backfill.as_ref().map(|(clique, _)| CliqueId::clone(clique)),
        });
        (choice, no_fit)
    };
    let confirmed = among.map(|_| search(among)).filter(|(_, no_fit)| no_fit.as_ref() == cached);
    confirmed.unwrap_or_else(|| search(None))
}

/// `None` is all cliques.
pub(super) fn worth_a_look<'a>(
    turn: &Turn<'_, 'a>,
    cached: &CachedNoFit,
    changed: &ChangedCliques,
    claimed: &BTreeSet<CliqueId>,
) -> Option<Vec<&'a CliqueId>> {
    let ChangedCliques::Only(changed) = changed else { return None };
    let reaches_far = |request: &PodRequest| request.requirements.reaches_beyond_its_clique();
    // The runner-up for backfill is not known, and may be the better one now.
    let is_outdated = cached.backfill.as_ref().is_some_and(|clique| changed.contains(clique));
    if is_outdated || !turn.pending_victims.is_empty() || turn.requests.iter().any(reaches_far) {
        return None;
    }
    let cut_off = match &cached.wait {
        Wait::NoFit { why: NoFit::SearchLimit { clique }, .. } => Some(clique),
        _ => None,
    };
    let ids: BTreeSet<_> = changed
        .iter()
        .chain(claimed)
        .chain([&cached.roomiest])
        .chain(&cached.backfill)
        .chain(cut_off)
        .collect();
    let existing = ids.into_iter().filter_map(|id| turn.capacity.snapshot.nodes.cliques.get_key_value(id));
    Some(existing.map(|(id, _)| id).collect())
}
