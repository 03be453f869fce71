//! Takes the gangs in queue order, and decides for each: keep, place, await, preempt or wait.

mod afresh;
mod backfill;
mod cache;
mod choose;
mod decision;
mod evictions;
mod gang_backfill;
mod gang_cache;
mod gang_choice;
mod gang_preemption;
mod gang_turn;
mod holdings;
mod kueue;
mod memory;
mod node_quota;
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
mod requests;
mod rollout;
mod victims;
mod wholeness;

pub(crate) use decision::{
    Choice, Decision, GangDecision, GangWait, Guard, PartialGang, PlacedDecision, Recovery, Verdict, Wait,
};
pub(crate) use kueue::Objection;
pub(crate) use memory::Memory;
pub(crate) use passes::{Schedule, schedule};
pub(crate) use preemption_bar::PreemptionBar;
pub(crate) use queue::Mode;
pub(crate) use quota::QuotaShortage;
pub(crate) use rollout::StuckRollout;
pub(crate) use victims::Victim;
