//! Whether a Pod fits on a node. A pin is final, so this must refuse all that kube-scheduler would.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashSet;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use cliquet_api::names::GPU;
use cliquet_api::names::RESERVED_TAINT;
use cliquet_api::resources::LedgerDomain;
use k8s_openapi::api::core::v1::NodeSelector;

use super::group::{Group, Member, Shunned};
use super::neighbours::Neighbours;
use super::notices::Obstacle;
use super::round::{Mark, Purpose, Round};
use super::spread::Tallies;
use crate::cluster::{Cluster, Holder, Host, HostId};
use crate::model::{ClaimSource, Node, Pod, Resources, Shape, node_matches, tolerates};

/// One Pod to find a node for. It may not exist yet.
#[derive(Clone)]
pub(super) struct Need<'a> {
    pub shape: Arc<Shape>,
    pub member: Option<Member<'a>>,
    /// A claim from the template takes the node's only device.
    pub is_direct: bool,
    /// Whether it stands in for a Pod that exists and is held back.
    pub is_held_back: bool,
    /// For each of its volumes and allocated claims, the selectors of which its node must meet one.
    reach: Vec<Vec<&'a NodeSelector>>,
    /// The GPUs that it asks for through DRA. `None` is all of a node's.
    dra_gpus: Option<i64>,
    neighbours: Rc<OnceCell<(Neighbours<'a>, Tallies<'a>)>>,
}

impl<'a> Need<'a> {
    pub fn new(cluster: &'a Cluster, shape: Arc<Shape>, member: Option<Member<'a>>, is_direct: bool) -> Self {
        let volumes = shape.volumes.iter().filter_map(|name| cluster.volume_reach(&shape.namespace, name));
        let allocated = |source: &ClaimSource| {
            let claim = cluster.claim(&shape.namespace, source.claim()?);
            claim.filter(|claim| claim.is_allocated && member.is_some())
        };
        let sources = shape.claims.iter().map(|(_, source)| source);
        let reach = volumes
            .chain(sources.clone().filter_map(|source| Some(vec![allocated(source)?.reach.as_ref()?])))
            .collect();
        let dra_gpus =
            dra_gpus(cluster, &shape.namespace, sources.filter(|source| allocated(source).is_none()));
        Self { shape, member, is_direct, is_held_back: false, reach, dra_gpus, neighbours: Rc::default() }
    }

    pub fn held_back(self) -> Self {
        Self { is_held_back: true, ..self }
    }

    /// How many GPUs it takes on a host, in either way.
    pub fn gpus(&self, host: &Host) -> i64 {
        self.shape
            .request
            .gpus()
            .saturating_add(self.dra_gpus.unwrap_or_else(|| host.dra_gpus.values().sum()))
    }

    /// Packing goes from the hardest to the easiest. Those drawn to other Pods follow them.
    pub fn ease(&self) -> impl Ord + use<> {
        let is_bound_to_host = !self.reach.is_empty()
            || self.shape.node_selector.contains_key(cliquet_api::names::label::HOSTNAME);
        let follows = self.shape.together.iter().any(|term| !term.selects(&self.shape));
        let bulk = (self.dra_gpus.unwrap_or(i64::MAX), self.shape.request.bulk());
        (follows, !is_bound_to_host, !self.shape.is_tied(), std::cmp::Reverse(bulk))
    }
}

fn dra_gpus<'s>(
    cluster: &Cluster,
    namespace: &str,
    sources: impl Iterator<Item = &'s ClaimSource>,
) -> Option<i64> {
    let mut counts = sources.filter_map(|source| cluster.wants(namespace, source)).map(|wants| wants.gpus);
    counts.try_fold(0i64, |sum, count| Some(sum.saturating_add(count?)))
}

/// How many of a host's GPUs these Pods have through DRA. A claim that they share counts once.
pub(super) fn used_dra_gpus<'s>(
    cluster: &Cluster,
    host: &Host,
    pods: impl Iterator<Item = &'s Shape>,
) -> i64 {
    let (all, mut shared) = (host.dra_gpus.values().sum(), HashSet::new());
    let of = |pod: &'s Shape| {
        let is_new = |source: &&'s ClaimSource| !matches!(source, ClaimSource::Named(name) if !shared.insert((&pod.namespace, name)));
        dra_gpus(cluster, &pod.namespace, pod.claims.iter().map(|(_, it)| it).filter(is_new))
    };
    pods.map(of).fold(0i64, |sum, gpus| sum.saturating_add(gpus.unwrap_or(all)))
}

/// Pods and domains that are taken to be gone, by uid.
pub(super) type Victims<'a> = HashSet<&'a str>;

/// Which state of the cluster a question is about.
#[derive(Clone, Copy)]
pub(super) enum Outlook<'v> {
    Now,
    /// Once the terminating Pods and these victims are gone.
    After(&'v Victims<'v>),
    /// Once every Pod that could ever end has.
    Drained,
    /// Drained, and with every node back in service.
    Ideal,
}

impl Outlook<'_> {
    fn keeps(self, pod: &Pod) -> bool {
        match self {
            Self::Now => true,
            Self::After(victims) => !pod.meta.is_deleting && !victims.contains(pod.meta.uid.as_str()),
            Self::Drained | Self::Ideal => pod.belongs_to_node(),
        }
    }
}

/// Why a node will not do. It reads as in "3 in use".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Misfit<'a> {
    Is(&'static str),
    Tainted(&'a str),
    Lacks(&'a str),
}

const IN_USE: Misfit = Misfit::Is("in use");
pub(super) const NO_CHANNEL: Misfit = Misfit::Is("with no free IMEX channel");

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(state) => write!(out, "{state}"),
            Self::Tainted(key) => write!(out, "tainted {key}"),
            Self::Lacks(resource) => write!(out, "short of {resource}"),
        }
    }
}

/// Nodes for some of one group's Pods.
#[derive(Clone)]
pub(super) struct Packing<'r, 'a> {
    round: &'r Round<'a>,
    uid: &'a str,
    is_placed: bool,
    shunned: Vec<(HostId, Shunned)>,
    stuck_channels: Vec<(String, String)>,
    pub seats: Vec<(&'r Need<'a>, &'a Host)>,
}

impl<'r, 'a> Packing<'r, 'a> {
    pub fn new(round: &'r Round<'a>, group: &Group<'a>) -> Self {
        let shunned = group
            .memory
            .shunned
            .iter()
            .filter_map(|(node, (why, _))| Some((round.cluster.hosts.get(node)?.id, *why)));
        Self {
            round,
            uid: group.uid(),
            is_placed: group.is_placed,
            shunned: shunned.collect(),
            stuck_channels: group.memory.stuck_channels.iter().cloned().collect(),
            seats: Vec::new(),
        }
    }

    /// Seats a Pod on the first of these hosts that takes it.
    pub fn seat(&mut self, need: &'r Need<'a>, hosts: &[&'a Host], outlook: Outlook) -> bool {
        let host = hosts.iter().find(|host| self.check(need, host, outlook).is_ok());
        self.seats.extend(host.map(|host| (need, *host)));
        host.is_some()
    }

    /// Whether the group may have this host at all.
    pub fn check_host(&self, host: &Host, outlook: Outlook) -> Result<(), Misfit<'static>> {
        let is_gone = |holder: &Holder| match outlook {
            Outlook::Now => false,
            Outlook::After(victims) => {
                holder.is_leaving
                    || victims.contains(holder.uid.as_str())
                    || self.round.unsettled.contains(&holder.uid)
            }
            Outlook::Drained | Outlook::Ideal => true,
        };
        if matches!(outlook, Outlook::Ideal) {
            return Ok(());
        }
        host.trouble_for(self.uid).map_or(Ok(()), |trouble| Err(Misfit::Is(trouble)))?;
        match self.shunned.iter().find(|(id, _)| *id == host.id) {
            Some((_, Shunned::Refused)) => return Err(Misfit::Is("refused by the scheduler a moment ago")),
            Some((_, Shunned::Stuck)) if !matches!(outlook, Outlook::Now) => return Err(IN_USE),
            _ => {}
        }
        if host.rivals(self.uid).any(|holder| !is_gone(holder)) {
            return Err(IN_USE);
        }
        let is_stuck = |uid: &str| self.stuck_channels.iter().any(|it| it.0 == host.clique() && it.1 == uid);
        let has_left = |entry: &LedgerDomain| match outlook {
            Outlook::Now => false,
            Outlook::After(victims) => {
                victims.contains(entry.uid.as_str()) || (self.round.is_ending(entry) && !is_stuck(&entry.uid))
            }
            Outlook::Drained | Outlook::Ideal => true,
        };
        let is_reserved = |mark: &Mark| match mark.purpose {
            Purpose::Seat if host.is_shared() && self.is_placed && host.is_held_by(self.uid) => false,
            Purpose::Seat if !host.is_shared() || matches!(outlook, Outlook::Now) => true,
            // What its Pods leave of a shared node is open again once they have come, if they are coming.
            Purpose::Seat => {
                host.holders.iter().any(|it| it.uid == mark.uid && it.is_exclusive && !is_gone(it))
            }
            Purpose::Awaited => true,
            Purpose::Saved => !self.is_placed,
        };
        match self.round.marks.get(&host.id).filter(|mark| mark.uid != self.uid && is_reserved(mark)) {
            Some(_) => Err(Misfit::Is("reserved for an earlier group")),
            None => self.round.has_channel_for(host, self.uid, has_left).then_some(()).ok_or(NO_CHANNEL),
        }
    }

    /// Says which clique has no channel left.
    pub fn no_channel(&self, clique: &str) -> Obstacle {
        self.round.no_channel(clique)
    }

    pub fn check(&self, need: &'r Need<'a>, host: &'a Host, outlook: Outlook) -> Result<(), Misfit<'r>> {
        self.check_host(host, outlook)?;
        let (node, shape) = (host.node.as_deref().ok_or(Misfit::Is("gone"))?, &*need.shape);
        check_node(need, node, outlook)?;

        let own =
            self.seats.iter().filter(|(_, at)| at.id == host.id).map(|(it, _)| (&*it.shape, it.is_direct));
        let arriving = self.round.arriving.iter().filter(|arrival| match outlook {
            Outlook::Now => true,
            Outlook::After(victims) => !victims.contains(arrival.uid),
            Outlook::Drained | Outlook::Ideal => false,
        });
        // Pods arrive only on hosts that a ledger or this plan has given away.
        let is_given =
            !host.holders.is_empty() || (host.is_shared() && self.round.marks.contains_key(&host.id));
        let coming = own.chain(
            arriving
                .clone()
                .take_while(|_| is_given)
                .filter(|it| it.host == host.id)
                .map(|it| (&*it.shape, it.is_direct)),
        );
        let planned = coming.clone().map(|(shape, _)| shape);
        let staying = host.residents.iter().filter(|pod| outlook.keeps(pod));
        let is_unchanged = match outlook {
            Outlook::After(victims) => victims.is_empty() && !host.has_terminating,
            _ => matches!(outlook, Outlook::Now),
        };
        let mut used = match is_unchanged {
            true => Cow::Borrowed(&host.used),
            false => Cow::Owned(Resources::sum(staying.clone().map(|pod| &pod.shape.request))),
        };
        planned.clone().for_each(|other| used.to_mut().add(&other.request));
        if let Some(resource) = shape.request.shortage(&node.allocatable, &used) {
            let is_only_busy = resource == GPU && node.allocatable.gpus() >= shape.request.gpus();
            return Err(if is_only_busy { IN_USE } else { Misfit::Lacks(resource) });
        }
        let others = staying.clone().map(|pod| &*pod.shape).chain(planned.clone());
        if !shape.ports.is_empty() && others.clone().any(|other| shape.shares_port_with(other)) {
            return Err(Misfit::Is("with its host port taken"));
        }
        if need.dra_gpus != Some(0) {
            self.check_dra_gpus(need, host, others)?;
        }
        if !need.is_direct {
            // Unless it is shared, a node that serves direct claims has withdrawn the device for the others.
            let takes_device = |is_direct: bool| !is_direct || !host.is_shared();
            let has_device = |pod: &Arc<Pod>| {
                let is_direct =
                    pod.enrolment.as_ref().is_some_and(|it| matches!(it.claim, ClaimSource::Named(_)));
                takes_device(is_direct) && self.round.cluster.domain_key_of(pod).is_some()
            };
            let is_withdrawn = takes_device(true) && self.serves_direct_claims(host);
            if is_withdrawn
                || coming.clone().any(|(_, is_direct)| takes_device(is_direct))
                || staying.clone().any(has_device)
            {
                return Err(IN_USE);
            }
        }

        let hosts = &self.round.cluster.hosts;
        let planned = self
            .seats
            .iter()
            .map(|(other, at)| (*at, &*other.shape))
            .chain(arriving.map(|it| (&hosts[it.host], &*it.shape)));
        let (cluster, stays) = (self.round.cluster, |pod: &Pod| outlook.keeps(pod));
        let (neighbours, tallies) =
            need.neighbours.get_or_init(|| (Neighbours::of(shape, cluster), Tallies::of(shape, cluster)));
        if !neighbours.allow(shape, host, stays, planned.clone()) {
            return Err(Misfit::Is("ruled out by Pod affinity"));
        }
        tallies
            .allow(shape, host, stays, planned)
            .then_some(())
            .ok_or(Misfit::Is("ruled out by its topology spread"))
    }

    fn serves_direct_claims(&self, host: &Host) -> bool {
        let ledger = self.round.cluster.ledger(host.clique()).filter(|_| host.is_held_by(self.uid));
        ledger.and_then(|ledger| ledger.spec.holder(&host.name)).is_some_and(|(_, member)| member.direct)
    }

    fn check_dra_gpus<'s>(
        &self,
        need: &Need,
        host: &Host,
        others: impl Iterator<Item = &'s Shape>,
    ) -> Result<(), Misfit<'static>> {
        let all: i64 = host.dra_gpus.values().sum();
        let used = used_dra_gpus(self.round.cluster, host, others);
        match need.dra_gpus.unwrap_or(all.max(1)) {
            wanted if wanted > all => Err(Misfit::Lacks("gpu.nvidia.com devices")),
            wanted if wanted > all - used => Err(IN_USE),
            _ => Ok(()),
        }
    }
}

/// The checks that do not depend on other Pods.
fn check_node<'r>(need: &Need, node: &'r Node, outlook: Outlook) -> Result<(), Misfit<'r>> {
    let (shape, matches) =
        (&need.shape, |selector| node_matches(selector, &node.meta.key.name, &node.labels));
    if !shape.selects_node(node) {
        return Err(Misfit::Is("outside its node selector or affinity"));
    }
    if !need.reach.iter().all(|choices| choices.iter().copied().any(matches)) {
        return Err(Misfit::Is("out of reach of its volumes or claims"));
    }
    let is_passing = |key: &str| matches!(outlook, Outlook::Ideal) && key.starts_with("node.kubernetes.io/");
    let mut barring =
        node.taints.iter().filter(|it| it.effect != "PreferNoSchedule" && it.key != RESERVED_TAINT);
    match barring.find(|taint| !is_passing(&taint.key) && !tolerates(&shape.tolerations, taint)) {
        Some(taint) => Err(Misfit::Tainted(&taint.key)),
        None => Ok(()),
    }
}
