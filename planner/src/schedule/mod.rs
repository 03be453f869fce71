//! Takes the gangs in queue order, and decides for each: keep, place, await, preempt or wait.

mod backfill;
mod cache;
mod choose;
mod decision;
mod evictions;
mod holdings;
mod kueue;
mod memory;
mod overdue;
mod preemption;
mod preemption_bar;
mod queue;
mod recovery;
mod refill;
mod requests;
mod victims;

#[cfg(test)]
pub(crate) use decision::Assigned;
pub(crate) use decision::{Choice, Decision, Guard, PlacedDecision, Recovery, Wait};
pub(crate) use kueue::Objection;
pub(crate) use memory::Memory;
pub(crate) use preemption_bar::PreemptionBar;
pub(crate) use queue::{Mode, Schedule, schedule};
pub(crate) use victims::Victim;
