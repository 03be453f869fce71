//! Whether a Pod fits on a node. A pin is final, so these must refuse all that kube-scheduler would.

use std::collections::BTreeSet;

use cliquet_api::names::label;
use cliquet_api::resources::LedgerDomain;
use strum::Display;

use super::effort::Effort;
use super::occupants::Occupants;
use super::request::{PodRequest, Seat};
use super::supplies::{has_volumes, lacking_devices};
use crate::capacity::{Capacity, Claimant, Reservation, When, is_ending};
use crate::model::{
    Bulk, ClaimSource, CliqueId, DomainUid, Node, Pod, PodRequirements, Shortage, node_matches, tolerates,
};
use crate::snapshot::{NodeId, NodeInfo, NodeProblem};

/// Why a node will not do. Each reads as in "3 in use".
#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub(crate) enum FilterFailure<'a> {
    #[strum(to_string = "{0}")]
    Problem(NodeProblem),
    #[strum(to_string = "refused by the scheduler a moment ago")]
    Avoided,
    #[strum(to_string = "where its IMEX has just failed")]
    ImexFailed,
    #[strum(to_string = "in use")]
    InUse,
    #[strum(to_string = "reserved for an earlier group")]
    Reserved,
    #[strum(to_string = "kept as another gang's spare")]
    Spare,
    #[strum(to_string = "being drained")]
    Draining,
    #[strum(to_string = "taken by its other segments")]
    Sibling,
    #[strum(to_string = "beside another gang, where one is exclusive")]
    Exclusive,
    #[strum(to_string = "outside the part of the network that it must stay within")]
    OutsideArea,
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
    #[strum(to_string = "short of {0} devices")]
    LacksDevices(&'a str),
    #[strum(to_string = "short of local volumes")]
    LacksVolumes,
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
    /// A Pod of it was evicted there, because IMEX had failed.
    ImexFailed,
}

/// One segment's view of the capacity.
pub(crate) struct Trial<'t, 'a> {
    pub capacity: &'t Capacity<'a>,
    pub claimant: Claimant<'a>,
    pub avoided: Vec<(NodeId, AvoidedNode)>,
    /// The domains whose channels should have come free long ago.
    pub overdue_channels: &'t BTreeSet<(CliqueId, DomainUid)>,
    pub effort: Effort,
}

/// One Pod on one node.
struct Candidate<'c, 't, 'a> {
    trial: &'c Trial<'t, 'a>,
    request: &'t PodRequest<'a>,
    node: &'a NodeInfo,
    object: &'a Node,
    when: When<'c>,
    occupants: Occupants<'c, 't, 'a>,
}

impl<'t, 'a> Trial<'t, 'a> {
    /// Every filter, in the order in which their failures are told.
    pub(super) fn check(
        &self,
        request: &'t PodRequest<'a>,
        node: &'a NodeInfo,
        siblings: &[Seat<'t, 'a>],
        when: When,
    ) -> Verdict<'t> {
        let candidate = self.check_lasting(request, node, siblings, when)?;
        if request.requirements.affinity.is_empty() && request.requirements.spread.is_empty() {
            return Ok(());
        }
        // Another Pod on another node can make one of these pass.
        candidate.affinity()?;
        candidate.spread(|_, _| true)
    }

    /// Whether it passes, or could once further Pods of its segment have nodes in the same clique.
    pub(super) fn may_pass(
        &self,
        request: &'t PodRequest<'a>,
        node: &'a NodeInfo,
        siblings: &[Seat<'t, 'a>],
        when: When,
    ) -> bool {
        let nodes = || node.clique.iter().flat_map(|clique| self.capacity.snapshot.nodes.in_clique(clique));
        let is_out_of_reach = |key: &str, value: &str| nodes().all(|other| other.label(key) != Some(value));
        self.check_lasting(request, node, siblings, when).is_ok_and(|it| it.spread(is_out_of_reach).is_ok())
    }

    /// The filters that no further Pod can make pass. A new filter most likely belongs in this list.
    ///
    /// The search takes Pods that differ only in labels, claims or volumes for alike, unless `batches` sees an effect.
    #[inline(always)]
    fn check_lasting<'c>(
        &'c self,
        request: &'t PodRequest<'a>,
        node: &'a NodeInfo,
        siblings: &'c [Seat<'t, 'a>],
        when: When<'c>,
    ) -> Result<Candidate<'c, 't, 'a>, FilterFailure<'t>> {
        self.check_open(node, when)?;
        let object = node.object.as_deref().ok_or(FilterFailure::Problem(NodeProblem::NoPlugin))?;
        let occupants = Occupants { capacity: self.capacity, node, siblings, when };
        let candidate = Candidate { trial: self, request, node, object, when, occupants };
        candidate.node_selector()?;
        candidate.reach()?;
        candidate.taints()?;
        candidate.resources()?;
        candidate.devices()?;
        candidate.volumes()?;
        candidate.host_ports()?;
        candidate.channel_device()?;
        candidate.anti_affinity()?;
        Ok(candidate)
    }

    /// What a node has left for the segment.
    pub(super) fn free_on(&self, node: &'a NodeInfo, siblings: &[Seat<'t, 'a>], when: When) -> Bulk {
        let supply = node.supply().filter(|_| self.check_open(node, when).is_ok());
        supply
            .map(|it| it.free(&Occupants { capacity: self.capacity, node, siblings, when }.used()))
            .unwrap_or_default()
    }

    /// Whether the segment may have this node at all.
    pub fn check_open(&self, node: &'a NodeInfo, when: When) -> Verdict<'static> {
        let capacity = self.capacity;
        require(
            capacity.gang.area.is_none_or(|(key, value)| node.label(key) == Some(value)),
            FilterFailure::OutsideArea,
        )?;
        require(!capacity.is_siblings(node, self.claimant.domain), FilterFailure::Sibling)?;
        if matches!(when, When::Ideally) {
            return Ok(());
        }
        if let Some(problem) = node.problem_for(Some(self.claimant.domain)) {
            return Err(FilterFailure::Problem(problem));
        }
        require(!node.is_draining || self.claimant.is_placed, FilterFailure::Draining)?;
        match self.avoided.iter().find(|(id, _)| *id == node.id) {
            Some((_, AvoidedNode::Refused)) => return Err(FilterFailure::Avoided),
            Some((_, AvoidedNode::ImexFailed)) => return Err(FilterFailure::ImexFailed),
            Some((_, AvoidedNode::Overdue)) if !when.is_now() => return Err(FilterFailure::InUse),
            _ => {}
        }
        match self.capacity.closed_by(node, self.claimant, when) {
            Some(Reservation::Ledger(_) | Reservation::Unlisted(_)) => Err(FilterFailure::InUse),
            Some(Reservation::Spare(..)) => Err(FilterFailure::Spare),
            Some(_) => Err(FilterFailure::Reserved),
            None if capacity.is_excluded(node, self.claimant, when) => Err(FilterFailure::Exclusive),
            None => require(self.has_channel(node, when), FilterFailure::NoChannel),
        }
    }

    fn has_channel(&self, node: &NodeInfo, when: When) -> bool {
        let is_overdue = |entry: &LedgerDomain| {
            self.overdue_channels.iter().any(|(clique, uid)| node.is_in(clique) && *uid == entry.uid)
        };
        let is_awaited =
            || node.clique.as_ref().is_some_and(|it| self.capacity.awaited_channels.contains(it));
        if node.is_shared() && !self.claimant.is_running && !matches!(when, When::Emptied) && is_awaited() {
            return false;
        }
        self.capacity.has_channel(node, self.claimant.domain, |entry| {
            !when.keeps_domain(&entry.uid)
                || (!when.is_now()
                    && is_ending(
                        self.capacity.snapshot,
                        entry,
                        self.capacity.unsettled.contains(entry.uid.as_str()),
                    )
                    && !is_overdue(entry))
        })
    }
}

fn require(holds: bool, otherwise: FilterFailure) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

// Most have nothing to check for most Pods, and a search calls each for every node.
impl<'t, 'a> Candidate<'_, 't, 'a> {
    #[inline(always)]
    fn node_selector(&self) -> Verdict<'t> {
        let own = &self.request.requirements;
        // A sick node gets its clique label back with its health.
        let would_match = || {
            let clique = self.node.clique.as_ref().filter(|_| matches!(self.when, When::Ideally))?;
            let mut labels = self.object.labels.clone();
            labels.insert(label::CLIQUE.to_owned(), clique.to_string());
            own.selects_labels(&self.node.name, &labels).then_some(())
        };
        require(
            !own.is_tied() || own.selects_node(self.object) || would_match().is_some(),
            FilterFailure::NodeSelector,
        )
    }

    #[inline(always)]
    fn reach(&self) -> Verdict<'t> {
        let matches = |selector| node_matches(selector, &self.node.name, &self.object.labels);
        require(
            self.request.reach.iter().all(|choices| choices.iter().copied().any(matches)),
            FilterFailure::OutOfReach,
        )
    }

    #[inline(always)]
    fn taints(&self) -> Verdict<'t> {
        if !self.node.has_taints {
            return Ok(());
        }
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

    #[inline(always)]
    fn resources(&self) -> Verdict<'t> {
        let (own, used) = (&*self.request.requirements, self.occupants.used());
        let supply = self.node.supply().ok_or(FilterFailure::Problem(NodeProblem::NoPlugin))?;
        let Some(shortage) = supply.shortage(&self.request.demand, &used) else { return Ok(()) };
        // A claim that another Pod has here already takes nothing more.
        let is_shared =
            |source: &ClaimSource| self.occupants.all().any(|other| own.shares_claim_with(other, source));
        if own.claims.iter().any(|(_, source)| is_shared(source)) {
            let rest = self.trial.capacity.snapshot.demand_of(own, |source| !is_shared(source));
            return require(supply.shortage(&rest, &used).is_none(), FilterFailure::InUse);
        }
        Err(match shortage {
            Shortage::BusyGpus => FilterFailure::InUse,
            Shortage::Of(resource) => FilterFailure::Lacks(resource),
        })
    }

    #[inline(always)]
    fn devices(&self) -> Verdict<'t> {
        if self.request.devices.is_empty() {
            return Ok(());
        }
        lacking_devices(&self.occupants, self.request)
            .map_or(Ok(()), |class| Err(FilterFailure::LacksDevices(class)))
    }

    #[inline(always)]
    fn volumes(&self) -> Verdict<'t> {
        require(
            self.request.reach.is_empty()
                || has_volumes(&self.occupants, self.object, &self.request.requirements),
            FilterFailure::LacksVolumes,
        )
    }

    #[inline(always)]
    fn host_ports(&self) -> Verdict<'t> {
        let own = &self.request.requirements;
        require(
            own.ports.is_empty() || !self.occupants.all().any(|other| own.shares_port_with(other)),
            FilterFailure::HostPort,
        )
    }

    /// A node has one device for claims from the template. Unless it is shared, it withdraws that for direct ones.
    #[inline(always)]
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
            || self.occupants.coming().any(|(_, is_direct)| takes_device(is_direct))
            || self.occupants.staying().any(has_device);
        require(!is_taken, FilterFailure::InUse)
    }

    #[inline(always)]
    fn anti_affinity(&self) -> Verdict<'t> {
        let (capacity, repels) =
            (self.trial.capacity, |it: &PodRequest| !it.requirements.anti_affinity.is_empty());
        let has_repellers = capacity.has_incoming_repellers || capacity.snapshot.has_repellers();
        if !has_repellers
            && !repels(self.request)
            && !self.occupants.siblings.iter().any(|(it, _)| repels(it))
        {
            return Ok(());
        }
        let ((affinity, _), own) =
            (self.request.neighbours(self.trial.capacity.snapshot), &self.request.requirements);
        require(
            !affinity.repels(own, self.node, |pod| self.when.keeps(pod), self.planned()),
            FilterFailure::PodAffinity,
        )
    }

    fn affinity(&self) -> Verdict<'t> {
        let ((affinity, _), own) =
            (self.request.neighbours(self.trial.capacity.snapshot), &self.request.requirements);
        require(
            affinity.attracts(own, self.node, |pod| self.when.keeps(pod), self.planned()),
            FilterFailure::PodAffinity,
        )
    }

    /// Against the topology domains that `counts` picks by key and value.
    fn spread(&self, counts: impl Fn(&str, &str) -> bool) -> Verdict<'t> {
        let ((_, spread), own) =
            (self.request.neighbours(self.trial.capacity.snapshot), &self.request.requirements);
        require(
            spread.allow(own, self.node, |pod| self.when.keeps(pod), self.planned(), counts),
            FilterFailure::TopologySpread,
        )
    }

    /// The Pods that this plan puts on any node.
    fn planned(&self) -> impl Iterator<Item = (&NodeInfo, &PodRequirements)> + Clone {
        let siblings = self.occupants.siblings.iter().map(|(other, at)| (*at, &*other.requirements));
        siblings.chain(self.trial.capacity.incoming(self.when).map(|it| (it.node, &*it.requirements)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::Cluster;
    use crate::model::Kind;
    use crate::placement::tests::with_search;

    /// For a Pod of 2 GPUs with this in its spec, on a node with this patch that runs a Pod of 1 GPU with a host port.
    fn failure(spec: serde_json::Value, node: serde_json::Value) -> Option<String> {
        let mut cluster = Cluster::new(&[2]);
        cluster.group("g", 1, 2, spec).put(Kind::Node, "a1", node).plain("a1", 1);
        let sidecar =
            json!({"name": "s", "restartPolicy": "Always", "ports": [{"containerPort": 1, "hostPort": 80}]});
        cluster.put(Kind::Pod, "on-a1", json!({"spec": {"initContainers": [sidecar]}}));
        with_search(&cluster, |search| {
            let node = search.snapshot().nodes.get("a1").unwrap();
            search.base.check(search.requests[0], node, When::Now).err().map(|it| it.to_string())
        })
    }

    #[test]
    fn each_filter_refuses_a_node_in_its_own_words() {
        let (nothing, host) = (json!({}), "kubernetes.io/hostname");
        let tainted = json!({"spec": {"taints": [{"key": "special", "effect": "NoSchedule"}]}});
        let affinity = |kind: &str, labels| {
            let term = json!({"topologyKey": host, "labelSelector": {"matchLabels": labels}});
            json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
        };
        let spread = json!({"maxSkew": 1, "topologyKey": host, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}});
        for (spec, node, words) in [
            (json!({}), &nothing, None),
            (json!({}), &json!({"spec": {"unschedulable": true}}), Some("cordoned")),
            (
                json!({"nodeSelector": {"ssd": "yes"}}),
                &nothing,
                Some("outside its node selector or affinity"),
            ),
            (json!({}), &tainted, Some("tainted special")),
            (json!({"tolerations": [{"operator": "Exists"}]}), &tainted, None),
            (json!({}), &json!({"status": {"allocatable": {"nvidia.com/gpu": "2"}}}), Some("in use")),
            (json!({"overhead": {"cpu": "9"}}), &nothing, Some("short of cpu")),
            (
                json!({"hostNetwork": true, "containers": [{"name": "c", "ports": [{"containerPort": 80}]}]}),
                &nothing,
                Some("with its host port taken"),
            ),
            (affinity("podAntiAffinity", json!({})), &nothing, Some("ruled out by Pod affinity")),
            (affinity("podAffinity", json!({"app": "absent"})), &nothing, Some("ruled out by Pod affinity")),
            (
                json!({"topologySpreadConstraints": [spread]}),
                &nothing,
                Some("ruled out by its topology spread"),
            ),
        ] {
            assert_eq!(failure(spec.clone(), node.clone()).as_deref(), words, "{spec} on {node}");
        }
    }
}
