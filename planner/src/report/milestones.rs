//! How long groups wait, and how long their domains take to form.

use std::time::Duration;

use jiff::Timestamp;

use super::memory::{Notes, OutageCause};
use crate::commit::Outcome;
use crate::snapshot::Snapshot;

/// Creation times are cut to this.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// A wait that has just ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// From a group's first Pod until it had its nodes.
    Placed(Duration),
    /// From a domain's first node until all were connected.
    Formed(Duration),
    /// From a fault, or a move's first eviction, until all of a segment's Pods ran again.
    Recovered(Duration),
    /// A further part of such a time.
    Incomplete(OutageCause, Duration),
}

pub(super) fn milestones(
    snapshot: &Snapshot,
    outcome: &Outcome,
    is_formed: bool,
    notes: &mut Notes,
    now: Timestamp,
) -> Vec<Milestone> {
    let (segment, mut reached) = (outcome.decision.segment, Vec::new());
    let since = |start| now.duration_since(start).unsigned_abs();
    if segment.is_placed {
        reached.extend(notes.queued_since.take().map(|start| Milestone::Placed(since(start))));
    } else {
        // A group that an earlier leader saw first has waited since its Pod was made.
        let start = segment.pending_since().map(|created| now.min(created + CLOCK_STEP));
        notes.queued_since = start.map(|start| notes.queued_since.unwrap_or(start));
    }
    if is_formed {
        reached.extend(notes.forming_since.take().map(|start| Milestone::Formed(since(start))));
    } else if snapshot.ledgers_of(&segment.key.domain()).next().is_none() {
        notes.forming_since = (!outcome.nodes.is_empty()).then_some(now);
    }
    reached
}
