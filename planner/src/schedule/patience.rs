//! How long room is kept for Pods that have not come, and how long a new gang is given to show itself.

use std::time::Duration;

use cliquet_api::resources::GangPhase;
use jiff::Timestamp;

use super::memory::{Past, Timer};
use crate::gang::{Gang, Segment, Size};
use crate::settings::Settings;
use crate::timers::Timers;

/// The owners of one group are created one after another, and Helm takes longer over it than kubectl.
const SETTLE: Duration = Duration::from_millis(100);
const SETTLE_FOR_HELM: Duration = Duration::from_secs(1);
/// A group of unknown size is taken to be whole when no Pod has come for this long, or at the limit.
const QUIET: Duration = Duration::from_secs(2);
const QUIET_LIMIT: Duration = Duration::from_secs(10);
/// How long a gang whose Pods have all gone keeps its place, if its owner still wants them.
pub(super) const RESTART_GRACE: Duration = Duration::from_secs(30);
/// So many reservation timeouts are given to Pods that are still starting, as one that loads a model may be for long.
const TIMEOUTS_TO_START: u32 = 12;

/// What a gang's Pods show of how far it is.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub has_started: bool,
    has_pending: bool,
    /// A gang that has started is, whatever its record says while a further segment is being reserved.
    is_committed: bool,
    is_open_ended: bool,
    /// Whether a Pod is on a node and not ready yet.
    is_starting: bool,
    /// Whether a Pod is on a node, be it terminating.
    is_on_nodes: bool,
    live_pods: usize,
    newest: Timestamp,
}

impl Progress {
    pub fn of(gang: &Gang) -> Self {
        let mut placed = gang.segments.iter().flat_map(|it| &it.placed);
        let live = gang.segments.iter().flat_map(|it| &it.counted);
        Self {
            has_started: gang.has_started(),
            has_pending: gang.pending().next().is_some(),
            is_committed: gang.has_started() || gang.phase() == Some(GangPhase::Committed),
            is_open_ended: gang.is_open_ended,
            is_on_nodes: placed.clone().next().is_some(),
            is_starting: placed.any(|it| it.pod.is_starting && it.pod.is_live()),
            live_pods: live.clone().count(),
            newest: live.map(|it| it.pod.created).max().unwrap_or_default(),
        }
    }

    /// Whether a segment with no Pod on its nodes has a right to them. It has none while another gate holds all of its gang.
    pub fn may_keep_place(self, past: Past) -> bool {
        let had_place = matches!(past, Past::Ran { .. }) || (self.is_committed && past != Past::Finished);
        had_place && (self.has_started || self.has_pending || self.live_pods == 0)
    }

    /// Whether it is restarting, and its old Pods may still count against its quota.
    pub fn is_restarting(self, past: Past, timers: &mut Timers<Timer>) -> bool {
        self.may_keep_place(past) && (self.is_on_nodes || !timers.has_held(Timer::Restart, RESTART_GRACE))
    }

    /// Whether room is found or kept for a segment's Pods to come. A size must not hoard racks for Pods that never do.
    pub fn awaits_pods(
        self,
        segment: &Segment,
        past: Past,
        settings: &Settings,
        timers: &mut Timers<Timer>,
    ) -> bool {
        if (self.has_pending && !self.has_started) || (!segment.is_placed && !segment.pending.is_empty()) {
            return true;
        }
        if segment.counted.is_empty() && !self.may_keep_place(past) {
            return false;
        }
        if self.live_pods == 0 && !self.is_on_nodes {
            return !timers.has_held(Timer::Restart, RESTART_GRACE);
        }
        let timeout = settings.reservation_timeout;
        let is_overdue =
            timers.has_held(Timer::NoNewPod(self.live_pods, self.newest), timeout * TIMEOUTS_TO_START);
        !is_overdue
            && (self.is_starting || !timers.has_held(Timer::Settled(self.live_pods, self.newest), timeout))
    }

    /// Whether enough time has passed for all that makes up a new segment, and its gang, to have shown itself.
    pub fn is_complete(self, segment: &Segment, size: &Size, timers: &mut Timers<Timer>) -> bool {
        let since = timers.since(Timer::New);
        let mut is_quiet = |timer| timers.has_held(timer, QUIET) | timers.has_passed(since + QUIET_LIMIT);
        let has_all_segments =
            !self.is_open_ended || self.has_started || is_quiet(Timer::GangPodCount(self.live_pods));
        let has_all_pods = match size {
            Size { is_known: false, .. } => is_quiet(Timer::PodCount(segment.counted.len())),
            Size { may_grow: false, .. } => true,
            Size { is_from_helm, .. } => {
                timers.has_passed(since + if *is_from_helm { SETTLE_FOR_HELM } else { SETTLE })
            }
        };
        has_all_segments && has_all_pods
    }
}
