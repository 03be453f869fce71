//! Nodes for some of a gang's segments, on a trial copy of the capacity.

use std::collections::BTreeSet;

use super::filters::{AvoidedNode, Trial};
use super::packing::Packing;
use super::request::{Assigned, PodRequest};
use super::search::{Search, Strategy};
use crate::capacity::{Capacity, IncomingPod, Reservation};
use crate::model::{CliqueId, DomainUid};
use crate::snapshot::{NodeId, NodeInfo};

/// A segment that has no Pod on a node.
pub(crate) struct SegmentRequest<'t, 'a> {
    pub domain: &'a DomainUid,
    /// In packing order, and never empty.
    pub pods: &'t [PodRequest<'a>],
    pub avoided: Vec<(NodeId, AvoidedNode)>,
    pub overdue_channels: &'t BTreeSet<(CliqueId, DomainUid)>,
    /// The clique in which its terminating Pods still run.
    pub confined_to: Option<&'a CliqueId>,
    /// The nodes of one clique that were chosen for it before, or that it holds.
    pub home: Vec<&'a NodeInfo>,
}

impl<'a> SegmentRequest<'_, 'a> {
    pub fn pod_count(&self) -> usize {
        self.pods.iter().map(|request| request.count).sum()
    }

    pub fn home_clique(&self) -> Option<&'a CliqueId> {
        self.home.first()?.clique.as_ref()
    }
}

#[derive(Clone)]
pub(crate) struct Layout<'a> {
    pub capacity: Capacity<'a>,
    /// By the position of their segment. One that has no place yet has none.
    pub seats: Vec<Vec<Assigned<'a>>>,
}

impl<'a> Layout<'a> {
    /// Asks something of the search for one more segment, in one clique or in all.
    pub fn ask<T>(
        &self,
        segment: &SegmentRequest<'_, 'a>,
        only: Option<&'a CliqueId>,
        ask: impl FnOnce(&Search<'_, 'a>) -> T,
    ) -> T {
        let trial = Trial {
            capacity: &self.capacity,
            claimant: self.capacity.claimant(segment.domain, false),
            avoided: segment.avoided.clone(),
            overdue_channels: segment.overdue_channels,
            effort: Default::default(),
        };
        ask(&Search {
            base: Packing::new(&trial),
            requests: segment.pods.iter().collect(),
            confined_to: only.or(segment.confined_to),
            among: None,
            preferred: None,
            strategy: Strategy::Tightest,
        })
    }

    pub fn take(&mut self, position: usize, segment: &SegmentRequest<'_, 'a>, seats: Vec<Assigned<'a>>) {
        for Assigned { node, requirements, is_direct, .. } in seats.iter().cloned() {
            self.capacity.promise(node, Reservation::Assigned(segment.domain));
            self.capacity.expect(IncomingPod { domain: segment.domain, node, requirements, is_direct });
        }
        self.seats[position] = seats;
    }

    pub fn clique_of(&self, position: usize) -> Option<&'a CliqueId> {
        self.seats[position].first()?.node.clique.as_ref()
    }

    pub fn cliques(&self) -> impl Iterator<Item = &'a CliqueId> {
        (0..self.seats.len()).filter_map(|position| self.clique_of(position))
    }

    pub fn is_whole(&self) -> bool {
        self.seats.iter().all(|seats| !seats.is_empty())
    }
}
