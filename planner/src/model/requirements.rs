//! What a Pod asks of a node.

use std::collections::BTreeMap;

use cliquet_api::names::{POD_CLAIM, annotation, label};
use k8s_openapi::api::core::v1::{
    NodeSelector, Pod, PodAffinityTerm, PodSpec, Toleration, TopologySpreadConstraint,
};

use super::demand::Granted;
use super::labels::{Labels, Selector};
use super::{Demand, Node, VolumeClaim, node_matches};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodRequirements {
    pub namespace: String,
    pub labels: Labels,
    /// Without its claims, which are objects of their own.
    pub demand: Demand,
    pub ports: Vec<Port>,
    /// Its claims by their name in the Pod, except our own.
    pub claims: Vec<(String, ClaimSource)>,
    pub anti_affinity: Vec<Term>,
    pub affinity: Vec<Term>,
    pub spread: Vec<SpreadRule>,
    pub node_selector: BTreeMap<String, String>,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    /// The names of its PersistentVolumeClaims.
    pub volumes: Vec<String>,
    /// Of a Pod to come: those that its StatefulSet makes for it, unless they exist.
    pub volumes_to_come: Vec<VolumeClaim>,
    pub billing: Option<Box<Billing>>,
}

/// What a quota reads of a Pod, beside its requests and claims.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Billing {
    pub limits: Demand,
    pub priority_class: String,
    pub has_deadline: bool,
}

impl Billing {
    fn read(spec: &PodSpec) -> Self {
        Self {
            limits: Demand::limits_of(spec),
            priority_class: spec.priority_class_name.clone().unwrap_or_default(),
            has_deadline: spec.active_deadline_seconds.is_some(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ClaimSource {
    Named(String),
    /// With the claim that was made from it, once there is one.
    Template(String, Option<String>),
    /// Of a Pod to come: one of its own, which asks for what this one does.
    Like(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Port {
    number: i32,
    protocol: String,
    /// `None` is every address.
    address: Option<String>,
}

/// A term of required Pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    pub topology_key: String,
    selector: Option<Selector>,
    /// `None` is all. A namespace selector counts as that too, which errs towards keeping Pods apart.
    namespaces: Option<Vec<String>>,
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SpreadRule {
    pub term: Term,
    pub max_skew: usize,
    pub min_domains: usize,
    /// Whether nodes outside the Pod's node affinity, and nodes whose taints keep it off, are left out of the count.
    pub honours_affinity: bool,
    pub honours_taints: bool,
}

impl PodRequirements {
    pub fn read(pod: &Pod, spec: &PodSpec, namespace: &str, granted: &Granted) -> Self {
        let affinity = spec.affinity.clone().unwrap_or_default();
        let terms =
            |terms: Option<Vec<_>>| terms.into_iter().flatten().map(|it| Term::read(it, namespace)).collect();
        let volumes =
            spec.volumes.iter().flatten().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Self {
            namespace: namespace.to_owned(),
            labels: Labels::read(pod.metadata.labels.as_ref()),
            demand: Demand::of_pod(spec, pod.status.as_ref(), granted),
            ports: ports(spec),
            claims: claim_sources(pod).filter(|claim| !is_from_webhook(pod, claim)).collect(),
            anti_affinity: terms(
                affinity
                    .pod_anti_affinity
                    .and_then(|it| it.required_during_scheduling_ignored_during_execution),
            ),
            affinity: terms(
                affinity.pod_affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution),
            ),
            spread: (spec.topology_spread_constraints.iter().flatten())
                .filter_map(|rule| SpreadRule::read(rule, pod, namespace))
                .collect(),
            billing: Some(Billing::read(spec).into()),
            node_selector: spec.node_selector.clone().unwrap_or_default(),
            node_affinity: affinity
                .node_affinity
                .and_then(|it| it.required_during_scheduling_ignored_during_execution),
            tolerations: spec.tolerations.clone().unwrap_or_default(),
            volumes: volumes.map(|volume| volume.claim_name.clone()).collect(),
            volumes_to_come: Vec::new(),
        }
    }

    /// The likely requirements of a sibling that does not exist yet: this one, less what ties it to a single node.
    pub fn sibling(&self, pinned_to: Option<&str>) -> Self {
        let mut requirements = Self { volumes: Vec::new(), ..self.clone() };
        requirements.node_selector.remove(label::HOSTNAME);
        if let Some((affinity, node)) = requirements.node_affinity.as_mut().zip(pinned_to) {
            let terms = &mut affinity.node_selector_terms;
            for fields in terms.iter_mut().filter_map(|term| term.match_fields.as_mut()) {
                fields.pop_if(|pin| pin.values.iter().flatten().eq([node]));
            }
            let mut lengths = terms
                .iter()
                .map(|it| [&it.match_fields, &it.match_expressions].into_iter().flatten().flatten().count());
            if lengths.all(|length| length == 0) {
                requirements.node_affinity = None;
            }
        }
        requirements
    }

    /// With the tolerations of a Pod that exists, which are what admission most often adds to a template.
    pub fn tolerating_as(&self, model: Option<&Self>) -> Self {
        let added = model.iter().flat_map(|it| &it.tolerations).filter(|it| !self.tolerations.contains(it));
        Self { tolerations: self.tolerations.iter().chain(added).cloned().collect(), ..self.clone() }
    }

    /// Less what matters only in choosing its own node, for the many Pods that are not ours to place.
    pub fn into_neighbour(self) -> Self {
        let Self { namespace, labels, demand, ports, claims, anti_affinity, affinity, .. } = self;
        // It says which Pods of a hand-written domain belong together.
        let affinity = if claims.is_empty() { Vec::new() } else { affinity };
        Self { namespace, labels, demand, ports, claims, anti_affinity, affinity, ..Self::default() }
    }

    /// The terms that hold it to the clique of other Pods.
    pub fn clique_terms(&self) -> impl Iterator<Item = &Term> {
        self.affinity.iter().filter(|term| term.topology_key == label::CLIQUE)
    }

    /// The names of the templates that its claims come from.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().filter_map(|(_, source)| match source {
            ClaimSource::Template(name, _) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether it names the nodes that it may run on, or is tied to some by a volume.
    pub fn is_tied(&self) -> bool {
        self.node_affinity.is_some() || !self.node_selector.is_empty() || !self.volumes.is_empty()
    }

    /// Whether its anti-affinity can keep Pods out of other cliques than its own.
    pub fn repels_beyond_its_clique(&self) -> bool {
        self.anti_affinity
            .iter()
            .any(|term| ![label::HOSTNAME, label::CLIQUE].contains(&term.topology_key.as_str()))
    }

    /// Whether Pods in one clique can bear on its nodes in another.
    pub fn reaches_beyond_its_clique(&self) -> bool {
        self.repels_beyond_its_clique() || !self.affinity.is_empty() || !self.spread.is_empty()
    }

    /// All by which it selects other Pods.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.anti_affinity.iter().chain(&self.affinity).chain(self.spread.iter().map(|rule| &rule.term))
    }

    pub fn looks_across_namespaces(&self) -> bool {
        let is_own = |term: &Term| term.namespaces.as_deref() == Some(std::slice::from_ref(&self.namespace));
        !self.anti_affinity.iter().chain(&self.affinity).all(is_own)
    }

    /// Whether a node meets its node selector and affinity.
    pub fn selects_node(&self, node: &Node) -> bool {
        self.selects_labels(&node.meta.key.name, &node.labels)
    }

    pub fn selects_labels(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        self.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.node_affinity.iter().all(|it| node_matches(it, node, labels))
    }

    /// Whether one of its claims is another Pod's too.
    pub fn shares_claim_with(&self, other: &Self, claim: &ClaimSource) -> bool {
        claim.is_named()
            && self.namespace == other.namespace
            && other.claims.iter().any(|(_, source)| source == claim)
    }

    /// By a host port, or by anti-affinity that goes by the host.
    pub fn cannot_share_node_with(&self, other: &Self) -> bool {
        let repels = |one: &Self, other| {
            one.anti_affinity.iter().any(|it| it.topology_key == label::HOSTNAME && it.selects(other))
        };
        self.shares_port_with(other) || repels(self, other) || repels(other, self)
    }

    pub fn shares_port_with(&self, other: &Self) -> bool {
        self.ports.iter().any(|own| {
            other.ports.iter().any(|port| {
                (own.number, &own.protocol) == (port.number, &port.protocol)
                    && own.address.as_ref().zip(port.address.as_ref()).is_none_or(|(own, other)| own == other)
            })
        })
    }
}

/// Anyone may give a claim of their own this name, and only the webhook adds the label or the index too.
pub(super) fn is_from_webhook(pod: &Pod, (name, source): &(String, ClaimSource)) -> bool {
    let has = |all: &Option<BTreeMap<_, _>>, key: &str| {
        all.as_ref().is_some_and(|all: &BTreeMap<String, String>| all.contains_key(key))
    };
    name == POD_CLAIM
        && (source.is_named()
            || has(&pod.metadata.labels, label::DOMAIN)
            || has(&pod.metadata.annotations, annotation::INDEX))
}

pub(super) fn claim_sources(pod: &Pod) -> impl Iterator<Item = (String, ClaimSource)> {
    let made = |name: &str| {
        let statuses = pod.status.as_ref()?.resource_claim_statuses.as_ref()?;
        statuses.iter().find(|status| status.name == name)?.resource_claim_name.clone()
    };
    pod.spec.iter().flat_map(|spec| &spec.resource_claims).flatten().filter_map(move |claim| {
        let template =
            || Some(ClaimSource::Template(claim.resource_claim_template_name.clone()?, made(&claim.name)));
        Some((
            claim.name.clone(),
            claim.resource_claim_name.clone().map(ClaimSource::Named).or_else(template)?,
        ))
    })
}

impl ClaimSource {
    /// Whether other Pods may have the same one.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Named(_))
    }

    /// The name of the ResourceClaim, if it is known yet.
    pub fn claim(&self) -> Option<&str> {
        match self {
            Self::Named(name) => Some(name),
            Self::Template(_, made) => made.as_deref(),
            Self::Like(_) => None,
        }
    }
}

fn ports(spec: &PodSpec) -> Vec<Port> {
    let sidecars =
        spec.init_containers.iter().flatten().filter(|it| it.restart_policy.as_deref() == Some("Always"));
    let declared = sidecars.chain(&spec.containers).flat_map(|container| &container.ports).flatten();
    let ports = declared.map(|port| Port {
        number: if spec.host_network == Some(true) {
            port.container_port
        } else {
            port.host_port.unwrap_or(0)
        },
        protocol: port.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
        address: port.host_ip.clone().filter(|address| !["", "0.0.0.0"].contains(&address.as_str())),
    });
    ports.filter(|port| port.number > 0).collect()
}

impl SpreadRule {
    fn read(rule: &TopologySpreadConstraint, pod: &Pod, namespace: &str) -> Option<Self> {
        // The API server merges these into a Pod's selector, but not into a template's.
        let own = |key: &String| Some((key.clone(), pod.metadata.labels.as_ref()?.get(key)?.clone()));
        let mut label_selector = rule.label_selector.clone();
        if let Some(selector) = &mut label_selector {
            let labels = rule.match_label_keys.iter().flatten().filter_map(own);
            selector.match_labels.get_or_insert_default().extend(labels);
        }
        let term =
            PodAffinityTerm { topology_key: rule.topology_key.clone(), label_selector, ..Default::default() };
        (rule.when_unsatisfiable == "DoNotSchedule").then(|| Self {
            term: Term::read(term, namespace),
            max_skew: rule.max_skew.try_into().unwrap_or_default(),
            min_domains: rule.min_domains.and_then(|count| count.try_into().ok()).unwrap_or(1),
            honours_affinity: rule.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: rule.node_taints_policy.as_deref() == Some("Honor"),
        })
    }
}

impl Term {
    fn read(term: PodAffinityTerm, own_namespace: &str) -> Self {
        let listed = term.namespaces.filter(|names| !names.is_empty());
        Self {
            topology_key: term.topology_key,
            selector: term.label_selector.and_then(Selector::read),
            namespaces: term
                .namespace_selector
                .is_none()
                .then(|| listed.unwrap_or(vec![own_namespace.to_owned()])),
        }
    }

    pub fn selector_text(&self) -> String {
        self.selector.as_ref().map(Selector::text).unwrap_or_default()
    }

    pub fn selects(&self, other: &PodRequirements) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.contains(&other.namespace))
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&other.labels))
    }
}
