use cliquet_api::reason::Reason;
use jiff::Timestamp;
use strum::{IntoStaticStr, VariantArray};

use super::evictions::EvictionNews;
use crate::model::Key;
use crate::timers::PerDomain;
use crate::wait::WaitReason;
use crate::writes::{Purpose, Write};

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub domains: PerDomain<Notes, Timer>,
    /// A ledger or node that the API server will not let us write. It may hold up any gang.
    pub(super) refusal: Option<(Key, WaitReason)>,
    /// Present while there are more writes than can be made.
    pub(super) backlog: Option<WaitReason>,
    pub(super) evictions: EvictionNews,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub(super) queued_since: Option<Timestamp>,
    pub(super) forming_since: Option<Timestamp>,
    /// A write for the domain that the API server refuses.
    pub(super) refusal: Option<(Purpose, WaitReason)>,
    pub(super) outage: Option<Outage>,
    /// Whether its owner was told of a fault or a drain, and not of its end.
    pub(super) is_warned: bool,
}

/// Why a segment that has run is not whole.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs, reason = "all but the last are reasons")]
pub enum OutageCause {
    NodeFailed,
    PodStranded,
    CliqueShort,
    Moving,
    /// Its new Pods are being made, placed or started.
    Restarting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Outage {
    pub began: Timestamp,
    pub counted_until: Timestamp,
    pub cause: OutageCause,
}

/// What mostly passes before anyone would read of it. Pods are named by their uid.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Timer {
    RoomComing,
    /// A scheduler finds no node for some Pods of a hand-written domain.
    Stranded,
    /// A Pod is neither released nor told why not.
    Unexplained(String),
    /// A Pod is on its node, and cannot start.
    Starting(String),
    /// The status of this version of the ComputeDomain is outdated.
    Status(u64),
}

impl Memory {
    pub fn note_answer(&mut self, write: &Write, refusal: Option<&str>) {
        let refusal = refusal.map(|why| refused(write, why));
        match (&write.domain, refusal) {
            (Some(domain), Some(refusal)) => {
                let (notes, timers) = self.domains.entry(domain);
                notes.refusal = Some((write.purpose, refusal));
                timers.include_in_next_plan();
            }
            (Some(domain), None) => {
                self.domains
                    .get_mut(domain)
                    .and_then(|notes| notes.refusal.take_if(|it| it.0 == write.purpose));
            }
            (None, Some(refusal)) => self.refusal = Some((write.key.clone(), refusal)),
            (None, None) => drop(self.refusal.take_if(|(key, _)| *key == write.key)),
        }
    }

    pub fn note_made(&mut self, write: &Write) {
        self.evictions.note_made(write);
    }

    pub fn note_backlog(&mut self, per_second: Option<u32>) {
        self.backlog = per_second.map(|rate| {
            let message = format!("other groups are being released first, with up to {rate} writes a second");
            WaitReason::new(Reason::Backlog, message)
        });
    }
}

/// It names nothing of another namespace than that of the Pods that are told.
fn refused(Write { purpose, key, domain, .. }: &Write, why: &str) -> WaitReason {
    let is_own = domain.as_ref().is_some_and(|domain| domain.namespace == key.namespace);
    let message = match is_own || key.namespace.is_empty() {
        true => format!("Cliquet cannot {purpose} {key}: {why}"),
        false => format!("Cliquet cannot {purpose} in another namespace; cliquet-allocator's log says why"),
    };
    WaitReason::new(Reason::WriteRefused, message)
}
