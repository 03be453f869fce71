//! Takes the gangs in queue order, and decides for each: keep, place, await, preempt, move or wait.

mod backfill;
mod budgets;
mod cache;
mod choose;
mod decision;
mod destination;
mod estimate;
mod evictions;
mod failed_nodes;
mod gang_backfill;
mod gang_cache;
mod gang_choice;
mod gang_preemption;
mod gang_turn;
mod hindrance;
mod holdings;
mod kueue;
mod memory;
mod move_cause;
mod move_start;
mod moves;
mod node_quota;
mod order;
mod overdue;
mod passes;
mod patience;
mod preemption;
mod preemption_bar;
mod queue;
mod quota;
mod ranks;
mod recovery;
mod refill;
mod repack;
mod repack_start;
mod requests;
mod rollout;
mod saving;
mod spares;
mod trouble;
mod victims;
mod wholeness;

pub(crate) use budgets::BrokenBudget;
pub(crate) use decision::{
    Choice, Decision, GangDecision, GangWait, Guard, MoveStep, PartialGang, PlacedDecision, PlannedMove,
    Recovery, Spares, Verdict, Wait,
};
pub(crate) use estimate::Estimate;
pub(crate) use kueue::Objection;
pub(crate) use memory::Memory;
pub(crate) use passes::{Schedule, schedule};
pub(crate) use preemption_bar::PreemptionBar;
pub(crate) use queue::Mode;
pub(crate) use quota::{QuotaShortage, applicant};
pub(crate) use rollout::StuckRollout;
pub(crate) use trouble::{Hindrance, Outlook, Trouble};
pub(crate) use victims::Victim;
