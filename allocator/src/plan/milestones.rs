//! How long groups wait, and how long their domains take to form.

use std::time::Duration;

use super::group::Group;
use super::round::Round;

/// Creation times are cut to this.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// A wait that has just ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Milestone {
    /// From a group's first Pod until it had its nodes.
    Placed(Duration),
    /// From a domain's first node until all were connected.
    Formed(Duration),
}

impl Round<'_> {
    pub fn time_milestones(&mut self, group: &mut Group, is_connected: bool) {
        let (now, first_pod) = (self.now, group.waiting_since());
        let (memory, since) = (&mut group.memory, |start| now.duration_since(start).unsigned_abs());
        if group.is_placed {
            self.plan
                .milestones
                .extend(memory.queued_since.take().map(|start| Milestone::Placed(since(start))));
        } else {
            // A group that an earlier leader saw first has waited since its Pod was made.
            let start = first_pod.map(|created| now.min(created + CLOCK_STEP));
            memory.queued_since = start.map(|start| memory.queued_since.unwrap_or(start));
        }
        let has_nodes = self.cluster.ledgers_of(&group.key).next().is_some();
        if is_connected {
            self.plan
                .milestones
                .extend(memory.forming_since.take().map(|start| Milestone::Formed(since(start))));
        } else if !has_nodes {
            memory.forming_since = (!group.kept.is_empty()).then_some(now);
        }
    }
}
