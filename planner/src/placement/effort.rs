//! The limit on searching. Packing is NP-hard, and every other gang waits meanwhile.

use std::cell::Cell;

use crate::model::CliqueId;

/// A step is one Pod tried on one node.
const STEPS_PER_SEARCH: usize = 30_000;
const STEPS_PER_SEGMENT: usize = 120_000;

/// What one segment's exhaustive searches have spent in this plan.
#[derive(Default)]
pub(crate) struct Effort {
    steps: Cell<usize>,
    cut_off_in: Cell<Option<CliqueId>>,
}

/// A search ran out of steps, so the Pods may fit.
pub(super) struct CutOff;

impl Effort {
    pub(super) fn last_step_of_new_search(&self) -> usize {
        STEPS_PER_SEGMENT.min(self.steps.get() + STEPS_PER_SEARCH)
    }

    pub(super) fn spend(&self, steps: usize, last_step: usize) -> Result<(), CutOff> {
        self.steps.set(self.steps.get() + steps);
        if self.steps.get() > last_step { Err(CutOff) } else { Ok(()) }
    }

    pub(super) fn note_cut_off(&self, clique: Option<&CliqueId>) {
        self.cut_off_in.set(self.cut_off_in.take().or_else(|| clique.cloned()));
    }

    /// The first clique in which a search was cut off, since this was last asked.
    pub fn take_cut_off(&self) -> Option<CliqueId> {
        self.cut_off_in.take()
    }
}
