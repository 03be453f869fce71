//! Spares a group that fitted nowhere the search of cliques in which nothing has happened since.

use std::collections::BTreeSet;

use super::decide::{Decision, Standing};
use crate::plan::fit::Need;
use crate::plan::group::Group;
use crate::plan::notices::Obstacle;
use crate::plan::round::Round;

/// The result of a search that found no room, now or soon.
#[derive(Debug, PartialEq)]
pub(in crate::plan) struct DeadEnd {
    obstacle: Obstacle,
    roomiest: String,
    may_drain: bool,
    draining: Option<String>,
}

impl DeadEnd {
    fn of(decision: &Decision) -> Option<Self> {
        let (_, obstacle) = decision.held_up.first()?;
        let is_stuck = decision.seats.is_empty() && decision.victims.is_empty();
        Some(Self {
            obstacle: obstacle.clone(),
            roomiest: decision.roomiest.filter(|_| is_stuck)?.to_owned(),
            may_drain: decision.may_drain,
            draining: decision.draining.map(str::to_owned),
        })
    }
}

impl<'a> Round<'a> {
    /// A narrow search can only confirm the last result. Every other is that of a full one.
    pub(super) fn decide_cheaply(
        &self,
        group: &mut Group<'a>,
        needs: &[Need<'a>],
        standing: Standing,
    ) -> Decision<'a> {
        let confirmed = group.dead_end.as_ref().and_then(|known| {
            let decision = self.decide(group, needs, standing, Some(&self.worth_a_look(known, needs)?));
            (DeadEnd::of(&decision).as_ref() == Some(known)).then_some(decision)
        });
        let decision = confirmed.unwrap_or_else(|| self.decide(group, needs, standing, None));
        group.memory.dead_end = DeadEnd::of(&decision);
        decision
    }

    /// `None` is all cliques.
    fn worth_a_look(&self, known: &DeadEnd, needs: &[Need]) -> Option<Vec<&'a str>> {
        let stirred = self.stirred.cliques()?;
        let reaches_far = |Need { shape, .. }: &Need| {
            shape.repels_beyond_its_clique() || !shape.together.is_empty() || !shape.spread.is_empty()
        };
        // The runner-up for draining is not known, and may be the better one now.
        let is_outdated = known.draining.as_ref().is_some_and(|clique| stirred.contains(clique));
        if is_outdated || !self.doomed.is_empty() || needs.iter().any(reaches_far) {
            return None;
        }
        let names: BTreeSet<_> =
            stirred.iter().chain(&self.marked).chain([&known.roomiest]).chain(&known.draining).collect();
        let existing = names.into_iter().filter_map(|name| self.cluster.hosts.cliques.get_key_value(name));
        Some(existing.map(|(name, _)| name.as_str()).collect())
    }
}
