use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use cliquet_api::names::label;
use k8s_openapi::api::core::v1::NodeSelector;

use super::affinity::PodAffinity;
use super::spread::TopologySpread;
use crate::gang::{AnnotatedPod, likely_sibling};
use crate::model::{Bulk, ClaimSource, Demand, DeviceRequest, Domain, PodRequirements};
use crate::snapshot::{NodeInfo, Snapshot};

/// One Pod of a request, and its node.
pub(crate) type Seat<'t, 'a> = (&'t PodRequest<'a>, &'a NodeInfo);

/// Their nodes, each once.
pub(crate) fn by_name<'a>(seats: &[Seat<'_, 'a>]) -> Vec<&'a NodeInfo> {
    BTreeMap::from_iter(seats.iter().map(|(_, node)| (&node.name, *node))).into_values().collect()
}

/// A pending Pod to find a node for, or some that are alike and cannot be placed yet.
pub(crate) struct PodRequest<'a> {
    pub requirements: Arc<PodRequirements>,
    /// `None` if room is only to be kept.
    pub pod: Option<AnnotatedPod<'a>>,
    pub count: usize,
    /// A claim from the template takes the node's only device.
    pub is_direct: bool,
    /// Whether it stands in for a Pod that exists and is blocked.
    pub is_blocked: bool,
    /// For each of its volumes and allocated claims, the selectors of which its node must meet one.
    pub(super) reach: Vec<Vec<&'a NodeSelector>>,
    /// What it asks of its node's devices, each with the name of its claim if other Pods may have that too.
    pub(super) devices: Vec<(Option<&'a String>, &'a DeviceRequest)>,
    /// Of each of its Pods, with their claims.
    pub(super) demand: Demand,
    /// The least that each adds to a node. A claim that has a name may be there already.
    pub(super) least_bulk: Bulk,
    bare: OnceCell<PodRequirements>,
    neighbours: OnceCell<(PodAffinity<'a>, TopologySpread<'a>)>,
}

/// Room for one Pod. Without the Pod, it is kept for one to come.
#[derive(Clone)]
pub(crate) struct Assigned<'a> {
    pub node: &'a NodeInfo,
    pub requirements: Arc<PodRequirements>,
    pub pod: Option<AnnotatedPod<'a>>,
    pub is_direct: bool,
}

impl<'a> Assigned<'a> {
    /// Whether its Pod, if it has one, has all the claims that it needs to be released.
    pub fn has_claim(&self, snapshot: &Snapshot, domain: &Domain) -> bool {
        self.pod.is_none_or(|it| match self.is_direct {
            true => it.claim.is_some(),
            false => !snapshot.awaits_template_claim(it.pod, domain),
        })
    }

    pub fn of((request, node): &Seat<'_, 'a>) -> Self {
        Self {
            node,
            requirements: request.requirements.clone(),
            pod: request.pod,
            is_direct: request.is_direct,
        }
    }
}

impl<'a> PodRequest<'a> {
    pub fn pending(snapshot: &'a Snapshot, pod: AnnotatedPod<'a>) -> Self {
        Self::new(snapshot, pod.pod.requirements.clone(), Some(pod), pod.annotated.is_direct())
    }

    pub fn blocked(snapshot: &'a Snapshot, pod: AnnotatedPod<'a>, among: &[AnnotatedPod]) -> Self {
        let volumes = pod.pod.requirements.volumes.clone();
        let likely = PodRequirements { volumes, ..likely_sibling(snapshot, pod, among) };
        Self { is_blocked: true, ..Self::new(snapshot, likely.into(), None, pod.annotated.is_direct()) }
    }

    /// For a Pod like this one, with its volumes and any host that its author has named.
    pub fn replacing(snapshot: &'a Snapshot, pod: AnnotatedPod<'a>, among: &[AnnotatedPod]) -> Self {
        let (volumes, node_selector) =
            (pod.pod.requirements.volumes.clone(), pod.pod.requirements.node_selector.clone());
        let likely = PodRequirements { volumes, node_selector, ..likely_sibling(snapshot, pod, among) };
        Self::new(snapshot, likely.into(), None, pod.annotated.is_direct())
    }

    pub fn missing(
        snapshot: &'a Snapshot,
        likely: Arc<PodRequirements>,
        count: usize,
        is_direct: bool,
    ) -> Self {
        Self { count, ..Self::new(snapshot, likely, None, is_direct) }
    }

    fn new(
        snapshot: &'a Snapshot,
        requirements: Arc<PodRequirements>,
        pod: Option<AnnotatedPod<'a>>,
        is_direct: bool,
    ) -> Self {
        let namespace = &requirements.namespace;
        let volumes = snapshot
            .volume_claims_of(&requirements)
            .filter_map(|claim| snapshot.volume_reach(namespace, claim));
        let allocated = |source: &ClaimSource| {
            snapshot.claim(namespace, source.claim()?).filter(|claim| claim.is_allocated && pod.is_some())
        };
        let sources = requirements.claims.iter().map(|(_, source)| source);
        let devices = sources.filter_map(|source| Some(vec![allocated(source)?.reach.as_ref()?]));
        let reach = volumes.chain(devices).collect();
        let devices = requirements.claims.iter().flat_map(|(_, source)| {
            let shared =
                source.claim().filter(|_| source.is_named()).and_then(|name| snapshot.claim(namespace, name));
            let wants =
                snapshot.wants(namespace, source).filter(|_| !shared.is_some_and(|it| it.is_allocated));
            let requests = wants
                .into_iter()
                .flat_map(|it| &it.devices)
                .filter(|it| !snapshot.nodes.catalogue.may_roam(it));
            requests.map(move |request| (shared.map(|claim| &claim.meta.key.name), request))
        });
        let (devices, demand) = (devices.collect(), snapshot.demand_of(&requirements, |_| true));
        let least_bulk = snapshot.demand_of(&requirements, |source| !source.is_named()).least_bulk();
        Self {
            least_bulk,
            bare: OnceCell::new(),
            requirements,
            pod,
            count: 1,
            is_direct,
            is_blocked: false,
            reach,
            devices,
            demand,
            neighbours: OnceCell::new(),
        }
    }

    /// What it asks of devices, whatever its claims are called.
    pub(super) fn device_requests(&self) -> Vec<&'a DeviceRequest> {
        self.devices.iter().map(|(_, request)| *request).collect()
    }

    /// How many GPUs it takes on a node.
    pub fn gpus(&self, node: &NodeInfo) -> i64 {
        node.supply().map_or(0, |supply| supply.gpus_of(&self.demand))
    }

    /// From the hardest to the easiest. Those drawn to other Pods follow them.
    pub fn packing_order(&self) -> impl Ord + use<> {
        let own = &*self.requirements;
        let is_bound_to_node = !self.reach.is_empty() || own.node_selector.contains_key(label::HOSTNAME);
        let follows = own.affinity.iter().any(|term| !term.selects(own));
        (follows, !is_bound_to_node, !own.is_tied(), Reverse(self.demand.bulk()))
    }

    /// Its requirements, less what differs among the Pods of one template.
    pub(super) fn bare(&self) -> &PodRequirements {
        let (labels, claims, volumes, volumes_to_come, billing) = Default::default();
        self.bare.get_or_init(|| PodRequirements {
            labels,
            claims,
            volumes,
            volumes_to_come,
            billing,
            ..(*self.requirements).clone()
        })
    }

    /// The Pods of the snapshot that its affinity and its spread count. They are looked for once.
    pub(super) fn neighbours(&self, snapshot: &'a Snapshot) -> &(PodAffinity<'a>, TopologySpread<'a>) {
        let own = &self.requirements;
        self.neighbours.get_or_init(|| (PodAffinity::of(own, snapshot), TopologySpread::of(own, snapshot)))
    }
}
