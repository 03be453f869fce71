//! When a clique should have room, by the durations that its Pods state.

use std::time::Duration;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::victims::{Victim, gone};
use crate::capacity::When;
use crate::model::{CliqueId, Pod};
use crate::placement::Search;
use crate::snapshot::Snapshot;

/// Limits are mostly far too long, so work that states none is not taken to outlast all that does.
const UNKNOWN_COUNTS_AS: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Estimate {
    At(Timestamp),
    /// Work is past its time. It is guessed to run as long again, until this time.
    Overrun(Timestamp),
    /// Work states no duration.
    Unknown,
    /// Work is moving out of its way.
    AfterMoves,
}

impl Estimate {
    /// Nothing has to end. It does not follow the clock, so that plans agree.
    pub(super) const ALREADY: Self = Self::At(Timestamp::MIN);

    pub fn time(self) -> Option<Timestamp> {
        match self {
            Self::At(time) => Some(time),
            Self::Overrun(_) | Self::Unknown | Self::AfterMoves => None,
        }
    }

    /// For a gang that does not fit: if no work has to end, something else is in its way.
    pub(super) fn or_unknown(self) -> Self {
        if self == Self::ALREADY { Self::Unknown } else { self }
    }

    /// For choosing among cliques.
    pub(super) fn guess(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) | Self::Overrun(time) => time,
            Self::Unknown => now + UNKNOWN_COUNTS_AS,
            Self::AfterMoves => now,
        }
    }

    /// For all of them to have come.
    pub(super) fn of_all(all: impl IntoIterator<Item = Self>, now: Timestamp) -> Self {
        let both = |one, other| match (one, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::At(one), Self::At(other)) => Self::At(one.max(other)),
            _ => Self::Overrun(one.guess(now).max(other.guess(now))),
        };
        all.into_iter().fold(Self::ALREADY, both)
    }

    /// For all of this work to have ended.
    pub(super) fn of_work<'v, 'a: 'v>(
        snapshot: &Snapshot,
        work: impl IntoIterator<Item = &'v Victim<'a>>,
        now: Timestamp,
    ) -> Self {
        let pods = work.into_iter().flat_map(|it| &it.pods);
        Self::of_all(pods.map(|pod| Self::of_pod(snapshot, pod, now)), now)
    }

    fn of_pod(snapshot: &Snapshot, pod: &Pod, now: Timestamp) -> Self {
        // In whole minutes, so that it does not change with every plan.
        let minutes = TimestampRound::new().smallest(Unit::Minute).mode(RoundMode::Ceil);
        let end = snapshot.duration_of(pod).and_then(|it| pod.started.unwrap_or(now).checked_add(it).ok());
        match end.and_then(|it| it.round(minutes).ok()) {
            Some(end) if end >= now => Self::At(end),
            Some(end) => now.checked_add(now.duration_since(end)).map_or(Self::Unknown, Self::Overrun),
            None => Self::Unknown,
        }
    }
}

/// When enough of what is running in a clique has ended for the search's Pods to fit.
pub(super) fn estimate<'a>(
    search: &Search<'_, 'a>,
    clique: &'a CliqueId,
    running: &[Victim<'a>],
    now: Timestamp,
) -> Estimate {
    let end_of = |it| Estimate::of_work(search.snapshot(), [it], now);
    let mut ending = Vec::from_iter(
        running.iter().map(|it| (end_of(it), it)).filter(|(end, _)| *end != Estimate::Unknown),
    );
    ending.sort_by_key(|(end, _)| end.guess(now));
    let fits_after = |count: usize| {
        search.within(clique, When::After(&gone(ending[..count].iter().map(|it| it.1)))).is_some()
    };
    if !fits_after(ending.len()) {
        return Estimate::Unknown;
    }
    let count = Vec::from_iter(0..ending.len()).partition_point(|count| !fits_after(*count));
    Estimate::of_all(ending[..count].iter().map(|it| it.0), now)
}
