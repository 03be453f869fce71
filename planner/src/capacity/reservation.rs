//! Every reason why a node, or a part of it, is taken, and whom it keeps off for how long.

use std::collections::HashSet;

use jiff::Timestamp;

use super::When;
use crate::model::{DomainUid, Pod};
use crate::snapshot::{Holder, NodeInfo};

#[derive(Clone, Copy)]
pub(crate) enum Reservation<'a> {
    /// A Pod is bound, pinned or nominated there. It takes only what it asks for.
    Pod(&'a Pod),
    /// A ledger lists the node for a domain.
    Ledger(&'a Holder),
    /// NVIDIA's daemon serves a domain there, and no ledger says so.
    Unlisted(&'a DomainUid),
    /// This plan has given the node to a domain.
    Assigned(&'a DomainUid),
    /// A domain has it once what is ending there is gone.
    Awaited(&'a DomainUid),
    /// It is being saved up for a domain that others keep overtaking, and lent to those that end by this time.
    Backfill(&'a DomainUid, Option<Timestamp>),
    /// It is a spare of a domain with this priority.
    Spare(&'a DomainUid, i32),
    /// This plan sets it aside, for its daemon to be replaced.
    DaemonUpgrade,
}

/// Who asks for a node.
#[derive(Clone, Copy)]
pub(crate) struct Claimant<'a> {
    pub domain: &'a DomainUid,
    /// Whether it has Pods on nodes already.
    pub is_placed: bool,
    /// Whether any segment of its gang has.
    pub is_running: bool,
    pub priority: i32,
    /// Whether it leaves the spares of a lower priority alone too.
    pub respects_spares: bool,
    /// When it should end if it started now.
    pub ends_by: Option<Timestamp>,
}

/// Those that the snapshot shows, and then what this plan has promised.
pub(crate) fn reservations_on<'a>(
    node: &'a NodeInfo,
    promised: Option<Reservation<'a>>,
) -> impl Iterator<Item = Reservation<'a>> {
    let spare = node.spare.iter().map(|it| Reservation::Spare(&it.domain, it.priority));
    node.holders
        .iter()
        .map(Reservation::Ledger)
        .chain(node.pods().map(Reservation::Pod))
        .chain(node.unlisted_domain.iter().map(Reservation::Unlisted))
        .chain(spare)
        .chain(promised)
}

impl<'a> Reservation<'a> {
    /// The domain that it is for, if it is for a whole one.
    pub fn domain(self) -> Option<&'a DomainUid> {
        match self {
            Self::Ledger(holder) => Some(&holder.uid),
            Self::Unlisted(uid)
            | Self::Assigned(uid)
            | Self::Awaited(uid)
            | Self::Backfill(uid, _)
            | Self::Spare(uid, _) => Some(uid),
            Self::Pod(_) | Self::DaemonUpgrade => None,
        }
    }

    /// When it should be over, where that is known.
    pub fn end(self) -> Option<Timestamp> {
        match self {
            Self::Pod(pod) => pod.ends_by,
            _ => None,
        }
    }

    /// Whether it keeps the claimant off the whole node. `unsettled` domains are expected to leave by themselves.
    pub fn closes(self, node: &NodeInfo, to: Claimant, when: When, unsettled: &HashSet<DomainUid>) -> bool {
        let stays = |holder: &Holder| {
            when.is_now()
                || (!holder.is_leaving && when.keeps_domain(&holder.uid) && !unsettled.contains(&holder.uid))
        };
        match self {
            Self::Pod(_) => false,
            Self::Ledger(holder) => node.is_closed_by(holder, Some(to.domain)) && stays(holder),
            _ if self.domain() == Some(to.domain) => false,
            Self::Unlisted(uid) => when.keeps_domain(uid),
            Self::Assigned(_) if !node.is_shared() => true,
            Self::Assigned(_) if to.is_placed && node.is_held_by(to.domain) => false,
            // What its Pods leave of a shared node is open again once they have come, if they are coming.
            Self::Assigned(uid) => {
                when.is_now() || node.holders.iter().any(|it| it.uid == *uid && it.is_exclusive && stays(it))
            }
            // A running group that lacks a Pod goes first. A shared node would keep its taint under a borrower.
            Self::Backfill(_, lent_until) => {
                let ends_in_time = to.ends_by.zip(lent_until).is_some_and(|(end, needed)| end <= needed);
                !(to.is_running || (ends_in_time && when.is_now() && !node.is_shared()))
            }
            // A higher priority that finds no other room takes a spare, rather than evict the whole gang.
            Self::Spare(uid, priority) => {
                when.keeps_domain(uid)
                    && !node.is_held_by(to.domain)
                    && (to.priority == priority || (to.priority > priority && to.respects_spares))
            }
            Self::Awaited(_) | Self::DaemonUpgrade => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::Gone;
    use crate::fixtures::{Cluster, uid};

    #[test]
    fn each_kind_keeps_off_whom_it_should() {
        let mut cluster = Cluster::new(&[1]);
        cluster.ledger("owner", &["a1"]).plain("a1", 1);
        let (node, [owner, other]) =
            (cluster.node("a1"), ["owner", "other"].map(|name| DomainUid::new(&uid(name))));
        // Its own domain, one that runs elsewhere, and a new one.
        for (reservation, keeps_off) in [
            (Reservation::Pod(&node.pods[0]), [false, false, false]),
            (Reservation::Ledger(&node.holders[0]), [false, true, true]),
            (Reservation::Assigned(&owner), [false, true, true]),
            (Reservation::Awaited(&owner), [false, true, true]),
            (Reservation::Backfill(&owner, None), [false, false, true]),
            (Reservation::Spare(&owner, 0), [false, true, true]),
            (Reservation::Spare(&owner, 1), [false, false, false]),
            (Reservation::DaemonUpgrade, [true, true, true]),
        ] {
            let closes = |(domain, is_placed)| {
                reservation.closes(
                    node,
                    Claimant {
                        domain,
                        is_placed,
                        is_running: is_placed,
                        priority: 0,
                        respects_spares: false,
                        ends_by: None,
                    },
                    When::Now,
                    &HashSet::new(),
                )
            };
            assert_eq!([(&owner, false), (&other, true), (&other, false)].map(closes), keeps_off);
        }
    }

    #[test]
    fn a_ledgers_ends_with_its_domain() {
        let mut cluster = Cluster::new(&[1]);
        cluster.ledger("owner", &["a1"]);
        let (node, to) = (
            cluster.node("a1"),
            Claimant {
                domain: &DomainUid::new("other"),
                is_placed: false,
                is_running: false,
                priority: 0,
                respects_spares: false,
                ends_by: None,
            },
        );
        let gone = Gone { domains: [&*node.holders[0].uid].into(), ..Gone::default() };
        let closes = |when| reservations_on(node, None).any(|it| it.closes(node, to, when, &HashSet::new()));
        assert_eq!(
            [When::After(&Gone::default()), When::After(&gone), When::Emptied].map(closes),
            [true, false, false]
        );
    }
}
