//! Who would be on a node.

use std::borrow::Cow;

use super::request::Seat;
use crate::capacity::{Capacity, When};
use crate::model::{Demand, Pod, PodRequirements};
use crate::snapshot::NodeInfo;

/// The Pods that stay on a node, and those that this plan puts there.
pub(super) struct Occupants<'c, 't, 'a> {
    pub capacity: &'c Capacity<'a>,
    pub node: &'a NodeInfo,
    /// The Pods of the segment that have been given a node already, be it this one or another.
    pub siblings: &'c [Seat<'t, 'a>],
    pub when: When<'c>,
}

impl<'a> Occupants<'_, '_, 'a> {
    pub fn staying(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.node.pods().filter(|pod| self.when.keeps(pod))
    }

    /// Each with whether its claim is direct.
    pub fn coming(&self) -> impl Iterator<Item = (&PodRequirements, bool)> + Clone {
        let own = self.siblings.iter().filter(|(_, at)| at.id == self.node.id);
        let others = self.capacity.incoming_on(self.node, self.when);
        own.map(|(it, _)| (&*it.requirements, it.is_direct))
            .chain(others.map(|it| (&*it.requirements, it.is_direct)))
    }

    pub fn all(&self) -> impl Iterator<Item = &PodRequirements> {
        self.staying()
            .map(|pod| &*pod.requirements)
            .chain(self.coming().map(|(requirements, _)| requirements))
    }

    #[inline(always)]
    pub fn used(&self) -> Cow<'a, Demand> {
        let node = self.node;
        let is_as_it_stands = self.siblings.iter().all(|(_, at)| at.id != node.id)
            && !self.capacity.may_have_incoming(node)
            && self.when.keeps_all_pods_of(node)
            && node.slices.is_empty();
        if is_as_it_stands { Cow::Borrowed(&node.requested) } else { self.sum() }
    }

    fn sum(&self) -> Cow<'a, Demand> {
        let mut used = match self.when.keeps_all_pods_of(self.node) {
            true => Cow::Borrowed(&self.node.requested),
            false => Cow::Owned(Demand::sum(self.staying().map(|pod| &pod.requirements.demand))),
        };
        self.coming().for_each(|(other, _)| used.to_mut().add(&other.demand));
        self.capacity.snapshot.add_claims(&mut used, self.node, self.all());
        used
    }
}
