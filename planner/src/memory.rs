use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::health::Health;
use crate::model::{CliqueId, Key};
use crate::writes::Write;
use crate::{maintain, report, schedule};

/// What one plan leaves for the next. It is only timers and hints, so a new leader can start without it.
///
/// Each stage has a part of its own, and sees no other.
#[derive(Debug, Default)]
pub struct Memory {
    /// The cliques whose daemons wait for a canary.
    pub(crate) postponed: BTreeSet<CliqueId>,
    pub(crate) health: Health,
    pub(crate) schedule: schedule::Memory,
    /// The domains with a Pod that waits for another's taint to go.
    pub(crate) awaiting_taint: BTreeSet<Key>,
    pub(crate) maintain: maintain::Memory,
    pub(crate) report: report::Memory,
}

impl Memory {
    /// Notes whether the API server has refused a write, so that the Pods that wait for it are told.
    pub fn note_answer(&mut self, write: &Write, refusal: Option<&str>) {
        self.report.note_answer(write, refusal);
    }

    /// Notes that a write has taken effect. The next plan then tells of an eviction.
    pub fn note_made(&mut self, write: &Write) {
        self.report.note_made(write);
    }

    /// Notes that writes wait for their turn at this many a second, or that none does.
    pub fn note_backlog(&mut self, per_second: Option<u32>) {
        self.report.note_backlog(per_second);
    }

    /// When to plan again if nothing changes.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let times = [
            self.health.wake_at(),
            self.schedule.domains.wake_at(),
            self.maintain.domains.wake_at(),
            self.report.domains.wake_at(),
        ];
        times.into_iter().flatten().min()
    }

    /// A segment of a hand-written domain goes with its Pods, and must be planned once more to be forgotten.
    pub(crate) fn segments_of(&self, domain: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        let noted =
            self.schedule.domains.segments_of(domain).chain(self.maintain.domains.segments_of(domain));
        noted.chain(self.report.domains.segments_of(domain))
    }

    /// The domains that wait, and those of which a timer has run out.
    pub(crate) fn due(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        let timed = self.schedule.domains.due(now).chain(self.maintain.domains.due(now));
        timed.chain(self.report.domains.due(now)).chain(&self.awaiting_taint)
    }
}
