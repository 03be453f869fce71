//! Whether a Pod fits on a node. A pin is final, so these must refuse all that kube-scheduler would.

use std::borrow::Cow;
use std::collections::BTreeSet;

use cliquet_api::resources::LedgerDomain;
use strum::Display;

use super::request::PodRequest;
use crate::capacity::{Capacity, Claimant, Reservation, When, is_ending};
use crate::model::{
    ClaimSource, CliqueId, Demand, DomainUid, Node, Pod, PodRequirements, Shortage, node_matches, tolerates,
};
use crate::snapshot::{NodeId, NodeInfo, NodeProblem};

/// Why a node will not do. Each reads as in "3 in use".
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub(crate) enum FilterFailure<'a> {
    #[strum(to_string = "{0}")]
    Problem(NodeProblem),
    #[strum(to_string = "refused by the scheduler a moment ago")]
    Avoided,
    #[strum(to_string = "in use")]
    InUse,
    #[strum(to_string = "reserved for an earlier group")]
    Reserved,
    #[strum(to_string = "with no free IMEX channel")]
    NoChannel,
    #[strum(to_string = "outside its node selector or affinity")]
    NodeSelector,
    #[strum(to_string = "out of reach of its volumes or claims")]
    OutOfReach,
    #[strum(to_string = "tainted {0}")]
    Taint(&'a str),
    #[strum(to_string = "short of {0}")]
    Lacks(&'a str),
    #[strum(to_string = "with its host port taken")]
    HostPort,
    #[strum(to_string = "ruled out by Pod affinity")]
    PodAffinity,
    #[strum(to_string = "ruled out by its topology spread")]
    TopologySpread,
}

type Verdict<'a> = Result<(), FilterFailure<'a>>;

/// Why a segment passes a node over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AvoidedNode {
    /// The scheduler would not bind a Pod there.
    Refused,
    /// It should have come free long ago. It will do if it does.
    Overdue,
}

/// One segment's view of the capacity.
pub(crate) struct Trial<'t, 'a> {
    pub capacity: &'t Capacity<'a>,
    pub claimant: Claimant<'a>,
    pub avoided: Vec<(NodeId, AvoidedNode)>,
    /// The domains whose channels should have come free long ago.
    pub overdue_channels: &'t BTreeSet<(CliqueId, DomainUid)>,
}

/// One Pod on one node, beside those of its segment that have been given a node already.
struct Candidate<'c, 't, 'a> {
    trial: &'c Trial<'t, 'a>,
    request: &'t PodRequest<'a>,
    node: &'a NodeInfo,
    object: &'a Node,
    siblings: &'c [(&'t PodRequest<'a>, &'a NodeInfo)],
    when: When<'c>,
}

impl<'t, 'a> Trial<'t, 'a> {
    /// Every filter, in the order in which their failures are told.
    pub(super) fn check(
        &self,
        request: &'t PodRequest<'a>,
        node: &'a NodeInfo,
        siblings: &[(&'t PodRequest<'a>, &'a NodeInfo)],
        when: When,
    ) -> Verdict<'t> {
        self.check_open(node, when)?;
        let object = node.object.as_deref().ok_or(FilterFailure::Problem(NodeProblem::NoPlugin))?;
        let candidate = Candidate { trial: self, request, node, object, siblings, when };
        candidate.node_selector()?;
        candidate.reach()?;
        candidate.taints()?;
        candidate.resources()?;
        candidate.host_ports()?;
        candidate.channel_device()?;
        candidate.neighbours()
    }

    /// Whether the segment may have this node at all.
    pub fn check_open(&self, node: &'a NodeInfo, when: When) -> Verdict<'static> {
        if matches!(when, When::Ideally) {
            return Ok(());
        }
        if let Some(problem) = node.problem_for(Some(self.claimant.domain)) {
            return Err(FilterFailure::Problem(problem));
        }
        match self.avoided.iter().find(|(id, _)| *id == node.id) {
            Some((_, AvoidedNode::Refused)) => return Err(FilterFailure::Avoided),
            Some((_, AvoidedNode::Overdue)) if !when.is_now() => return Err(FilterFailure::InUse),
            _ => {}
        }
        match self.capacity.closed_by(node, self.claimant, when) {
            Some(Reservation::Ledger(_)) => Err(FilterFailure::InUse),
            Some(_) => Err(FilterFailure::Reserved),
            None => require(self.has_channel(node, when), FilterFailure::NoChannel),
        }
    }

    fn has_channel(&self, node: &NodeInfo, when: When) -> bool {
        let is_overdue = |entry: &LedgerDomain| {
            self.overdue_channels.iter().any(|(clique, uid)| node.is_in(clique) && *uid == entry.uid)
        };
        self.capacity.has_channel(node, self.claimant.domain, |entry| {
            !when.keeps_domain(&entry.uid)
                || (!when.is_now() && is_ending(self.capacity.snapshot, entry) && !is_overdue(entry))
        })
    }
}

fn require(holds: bool, otherwise: FilterFailure) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl<'t, 'a> Candidate<'_, 't, 'a> {
    fn staying(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.node.pods().filter(|pod| self.when.keeps(pod))
    }

    /// The Pods that this plan puts on the node, each with whether its claim is direct.
    fn coming(&self) -> impl Iterator<Item = (&PodRequirements, bool)> + Clone {
        let own = self.siblings.iter().filter(|(_, at)| at.id == self.node.id);
        let others = self.trial.capacity.incoming_on(self.node, self.when);
        own.map(|(it, _)| (&*it.requirements, it.is_direct))
            .chain(others.map(|it| (&*it.requirements, it.is_direct)))
    }

    fn others(&self) -> impl Iterator<Item = &PodRequirements> {
        self.staying()
            .map(|pod| &*pod.requirements)
            .chain(self.coming().map(|(requirements, _)| requirements))
    }

    fn node_selector(&self) -> Verdict<'t> {
        require(self.request.requirements.selects_node(self.object), FilterFailure::NodeSelector)
    }

    fn reach(&self) -> Verdict<'t> {
        let matches = |selector| node_matches(selector, &self.node.name, &self.object.labels);
        require(
            self.request.reach.iter().all(|choices| choices.iter().copied().any(matches)),
            FilterFailure::OutOfReach,
        )
    }

    fn taints(&self) -> Verdict<'t> {
        let is_passing =
            |key: &str| matches!(self.when, When::Ideally) && key.starts_with("node.kubernetes.io/");
        let tolerations = &self.request.requirements.tolerations;
        match self
            .object
            .barring_taints()
            .find(|taint| !is_passing(&taint.key) && !tolerates(tolerations, taint))
        {
            Some(taint) => Err(FilterFailure::Taint(&taint.key)),
            None => Ok(()),
        }
    }

    fn used(&self) -> Cow<'a, Demand> {
        let mut used = match self.when.keeps_all_pods_of(self.node) {
            true => Cow::Borrowed(&self.node.requested),
            false => Cow::Owned(Demand::sum(self.staying().map(|pod| &pod.requirements.demand))),
        };
        self.coming().for_each(|(other, _)| used.to_mut().add(&other.demand));
        self.trial.capacity.snapshot.add_claims(&mut used, self.node, self.others());
        used
    }

    fn resources(&self) -> Verdict<'t> {
        let (own, used) = (&*self.request.requirements, self.used());
        let supply = self.node.supply().ok_or(FilterFailure::Problem(NodeProblem::NoPlugin))?;
        let Some(shortage) = supply.shortage(&self.request.demand, &used) else { return Ok(()) };
        // A claim that another Pod has here already takes nothing more.
        let is_shared =
            |source: &ClaimSource| self.others().any(|other| own.shares_claim_with(other, source));
        if own.claims.iter().any(|(_, source)| is_shared(source)) {
            let rest = self.trial.capacity.snapshot.demand_of(own, |source| !is_shared(source));
            return require(supply.shortage(&rest, &used).is_none(), FilterFailure::InUse);
        }
        Err(match shortage {
            Shortage::BusyGpus => FilterFailure::InUse,
            Shortage::Of(resource) => FilterFailure::Lacks(resource),
        })
    }

    fn host_ports(&self) -> Verdict<'t> {
        let own = &self.request.requirements;
        require(
            own.ports.is_empty() || !self.others().any(|other| own.shares_port_with(other)),
            FilterFailure::HostPort,
        )
    }

    /// A node has one device for claims from the template. Unless it is shared, it withdraws that for direct ones.
    fn channel_device(&self) -> Verdict<'t> {
        if self.request.is_direct {
            return Ok(());
        }
        let (snapshot, node) = (self.trial.capacity.snapshot, self.node);
        let takes_device = |is_direct: bool| !is_direct || !node.is_shared();
        let has_device = |pod: &Pod| {
            takes_device(pod.annotated.as_ref().is_some_and(|it| it.is_direct()))
                && snapshot.domain_key_of(pod).is_some()
        };
        let own = node.clique.as_ref().filter(|_| node.is_held_by(self.trial.claimant.domain));
        let entry = own.and_then(|clique| snapshot.ledger(clique)?.spec.holder(&node.name));
        let is_taken = entry.is_some_and(|(_, member)| member.direct && takes_device(true))
            || self.coming().any(|(_, is_direct)| takes_device(is_direct))
            || self.staying().any(has_device);
        require(!is_taken, FilterFailure::InUse)
    }

    fn neighbours(&self) -> Verdict<'t> {
        let (capacity, own) = (self.trial.capacity, &*self.request.requirements);
        let siblings = self.siblings.iter().map(|(other, at)| (*at, &*other.requirements));
        let planned = siblings.chain(capacity.incoming(self.when).map(|it| (it.node, &*it.requirements)));
        let ((affinity, spread), stays) =
            (self.request.neighbours(capacity.snapshot), |pod: &Pod| self.when.keeps(pod));
        require(affinity.allow(own, self.node, stays, planned.clone()), FilterFailure::PodAffinity)?;
        require(spread.allow(own, self.node, stays, planned), FilterFailure::TopologySpread)
    }
}
