//! Which of the waiting gangs may have cliques saved up.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::estimate::Estimate;
use crate::capacity::Capacity;
use crate::model::CliqueId;

/// Each costs a search in every plan.
const MOST_GANGS: usize = 12;
/// Gangs that are neither the first nor starving are served until one clique in so many is saved.
const ONE_CLIQUE_IN: usize = 3;

/// What may be saved for one gang.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Allowance {
    Nothing,
    /// Nothing yet, but a forecast wants its start.
    EstimateOnly,
    /// Only cliques with an estimate. Their nodes can be lent, so saving them costs little.
    WithEstimate,
    Any,
}

/// Against the patience for backfill, and that for starvation.
#[derive(Clone, Copy)]
pub(super) enum Waited {
    Briefly,
    Long,
    TooLong,
}

/// The gangs of this plan so far.
#[derive(Default)]
pub(super) struct Savings<'a> {
    pub cliques: BTreeSet<&'a CliqueId>,
    searches: usize,
}

impl Allowance {
    pub fn covers(self, estimate: Estimate) -> bool {
        self != Self::WithEstimate || estimate != Estimate::Unknown
    }
}

impl<'a> Savings<'a> {
    /// For the gang whose turn it is.
    pub fn allowance(&self, capacity: &Capacity, waited: Waited, is_forecast: bool) -> Allowance {
        let may_search = self.searches < MOST_GANGS;
        let has_room = self.cliques.len() * ONE_CLIQUE_IN < capacity.snapshot.nodes.cliques.len();
        match waited {
            Waited::Long | Waited::TooLong if self.cliques.is_empty() => Allowance::Any,
            Waited::TooLong if may_search => Allowance::Any,
            Waited::Long if may_search && has_room && capacity.gang.ends_by.is_some() => {
                Allowance::WithEstimate
            }
            _ if is_forecast => Allowance::EstimateOnly,
            _ => Allowance::Nothing,
        }
    }

    /// Once for each gang that has looked.
    pub fn note(&mut self, saved: impl Iterator<Item = &'a CliqueId>) {
        self.cliques.extend(saved);
        self.searches += 1;
    }
}

/// While the clique stays, the time never moves later. Else borrowers that start slowly could put it off for ever.
pub(super) fn lending_deadline(earlier: Option<Timestamp>, estimate: Option<Estimate>) -> Option<Timestamp> {
    earlier.into_iter().chain(estimate.and_then(Estimate::time)).min()
}
