//! Spares a gang that fitted nowhere its search, for as long as no clique offers it anything else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::memory::{CachedGangNoFit, Timer};
use crate::capacity::{Gone, When};
use crate::model::{Bulk, CliqueId};
use crate::placement::{GangSearch, SegmentRequest};
use crate::snapshot::{ChangedCliques, NodeInfo};
use crate::timers::Timers;

/// A gang with more kinds of segment than this is searched for in every plan.
const MOST_KINDS: usize = 4;
const CONFIRM_AFTER: Duration = Duration::from_secs(10);

/// What each of these cliques offers the gang. It is `None` where other cliques bear on that too.
pub(super) fn offers<'c>(
    search: &GangSearch,
    priority: i32,
    cliques: impl Iterator<Item = &'c CliqueId>,
) -> Option<BTreeMap<CliqueId, (Bulk, Vec<usize>)>> {
    let reaches_far =
        |it: &SegmentRequest| it.pods.iter().any(|it| it.requirements.reaches_beyond_its_clique());
    let samples = search.samples();
    if samples.len() > MOST_KINDS || search.segments.iter().any(reaches_far) {
        return None;
    }
    let (empty, nobody) = (search.empty(), Gone::default());
    let offer = |clique: &CliqueId| {
        let nodes = || empty.capacity.snapshot.nodes.in_clique(clique);
        let rooms = samples.iter().flat_map(|at| {
            empty.ask(&search.segments[*at], None, |it| {
                [When::Now, When::After(&nobody), When::Emptied].map(|when| it.room(clique, when))
            })
        });
        let lower =
            nodes().flat_map(NodeInfo::pods).filter(|pod| pod.is_live() && pod.priority < priority).count();
        let ending = nodes().flat_map(NodeInfo::pods).filter(|pod| !pod.is_live()).count();
        let free = empty.ask(&search.segments[0], None, |it| it.free_in(clique, When::Now));
        (clique.clone(), (free, rooms.chain([lower, ending, nodes().count()]).collect()))
    };
    Some(cliques.map(offer).collect())
}

pub(super) fn still_holds(
    cached: &CachedGangNoFit,
    search: &GangSearch,
    priority: i32,
    changed: &ChangedCliques,
    claimed: &BTreeSet<CliqueId>,
) -> bool {
    let ChangedCliques::Only(changed) = changed else { return false };
    let is_same = |now: BTreeMap<CliqueId, _>| {
        now.iter().all(|(clique, offer)| cached.offers.get(clique) == Some(offer))
    };
    !cached.saved.places.iter().any(|(clique, _)| changed.contains(clique))
        && offers(search, priority, changed.union(claimed)).is_some_and(is_same)
}

/// Offers leave out some of what a search rests on, such as who may be preempted. So any change brings one in the end.
pub(super) fn confirm_later(
    cached: &mut CachedGangNoFit,
    changed: &ChangedCliques,
    timers: &mut Timers<Timer>,
) {
    cached.confirm_at = cached.confirm_at.or((!changed.is_empty()).then(|| timers.now() + CONFIRM_AFTER));
    cached.confirm_at.inspect(|time| timers.plan_again_at(*time));
}
