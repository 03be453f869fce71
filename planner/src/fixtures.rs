//! Small clusters, and each stage's input made by hand, so that a stage's tests run no other.

use cliquet_api::claims::{claim_spec, direct_allocation};
use cliquet_api::domain::generated_domain;
use cliquet_api::names::{DIRECT_CLASS, DOMAIN_FINALIZER, GATE, GPU, POD_CLAIM, annotation, label};
use cliquet_api::resources::AllocationMode;
use serde_json::{Value, json};

use crate::gang::{AnnotatedPod, Segment};
use crate::model::{CliqueId, Key, Kind, Object};
use crate::placement::Assigned;
use crate::schedule::Decision;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::writes::{Purpose, Write};

const NAMESPACE: &str = "team";

/// Its nodes are `a1`, `a2` and so on in the clique `a`, then `b1`. Each has 4 GPUs and 8 CPUs.
pub struct Cluster {
    pub snapshot: Snapshot,
    objects: std::collections::BTreeMap<(Kind, String), Value>,
    version: u64,
}

impl Cluster {
    pub fn new(cliques: &[usize]) -> Self {
        let mut cluster = Self { snapshot: Snapshot::default(), objects: Default::default(), version: 0 };
        for (clique, count) in ["a", "b", "c"].into_iter().zip(cliques) {
            cluster.put(Kind::Clique, clique, json!({"spec": {}}));
            for name in (1..=*count).map(|number| format!("{clique}{number}")) {
                let labels = json!({label::HOSTNAME: name, label::CLIQUE: clique});
                let ready = json!([{"type": "Ready", "status": "True"}]);
                let status =
                    json!({"allocatable": {GPU: "4", "cpu": "8", "pods": "110"}, "conditions": ready});
                cluster.put(Kind::Node, &name, json!({"metadata": {"labels": labels}, "status": status}));
                let status = json!({"clique": clique, "fabric": {"state": "Healthy"}, "imex": {"state": "Idle"}, "address": name});
                cluster.put(Kind::FabricNode, &name, json!({"status": status}));
            }
        }
        cluster
    }

    /// Creates an object, or merges a patch into it.
    pub fn put(&mut self, kind: Kind, name: &str, patch: Value) -> &mut Self {
        self.version += 1;
        let namespace =
            if matches!(kind, Kind::Node | Kind::FabricNode | Kind::Clique) { "" } else { NAMESPACE };
        let metadata = json!({"name": name, "namespace": namespace, "uid": uid(name), "resourceVersion": self.version.to_string()});
        let object = self.objects.entry((kind, name.to_owned())).or_default();
        [patch, json!({"metadata": metadata})].iter().for_each(|patch| json_patch::merge(object, patch));
        self.snapshot.apply(Object::read(kind, object, Default::default()).unwrap());
        self
    }

    /// A ComputeDomain, and its gated Pods `<name>-0` and so on, as the webhook leaves them.
    pub fn group(&mut self, name: &str, pods: usize, gpus: u32, spec: Value) -> &mut Self {
        self.put(Kind::ComputeDomain, name, generated_domain(name));
        self.put(Kind::ComputeDomain, name, json!({"metadata": {"finalizers": [DOMAIN_FINALIZER]}}));
        for pod in (0..pods).map(|ordinal| format!("{name}-{ordinal}")) {
            let annotations = json!({annotation::INDEX: "0", annotation::SIZE: pods.to_string()});
            let claims = json!([{"name": POD_CLAIM, "resourceClaimName": pod}]);
            let own = json!({"containers": containers(gpus), "resourceClaims": claims, "schedulingGates": [{"name": GATE}]});
            let metadata = json!({"labels": {label::DOMAIN: name}, "annotations": annotations});
            self.put(
                Kind::Pod,
                &pod,
                json!({"metadata": metadata, "spec": own, "status": {"phase": "Pending"}}),
            );
            self.put(Kind::Pod, &pod, json!({"spec": spec}));
        }
        self
    }

    /// The direct claim of a group's Pod, which may be allocated on a node.
    pub fn claim(&mut self, domain: &str, pod: &str, node: Option<&str>) -> &mut Self {
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid(pod)});
        let metadata = json!({"labels": {label::DOMAIN: domain}, "ownerReferences": [owner]});
        let (spec, allocation) = (
            claim_spec(DIRECT_CLASS, &uid(domain), AllocationMode::Single),
            node.map(|it| direct_allocation(&uid(domain), it)),
        );
        self.put(
            Kind::ResourceClaim,
            pod,
            json!({"metadata": metadata, "spec": spec, "status": {"allocation": allocation}}),
        )
    }

    /// A running Pod without the index, called `on-<node>`.
    pub fn plain(&mut self, node: &str, gpus: u32) -> &mut Self {
        let spec = json!({"containers": containers(gpus), "nodeName": node});
        self.put(Kind::Pod, &format!("on-{node}"), json!({"spec": spec, "status": {"phase": "Running"}}))
    }

    /// Has the ledger of clique `a` give these nodes to a domain, and no others to any.
    pub fn ledger(&mut self, domain: &str, nodes: &[&str]) -> &mut Self {
        let members = nodes
            .iter()
            .enumerate()
            .map(|(slot, node)| json!({"node": node, "slot": slot, "address": node, "direct": true}));
        let entry = json!({"uid": uid(domain), "namespace": NAMESPACE, "name": domain, "channel": 0, "slots": 18, "members": Vec::from_iter(members)});
        self.put(Kind::Clique, "a", json!({"spec": {"domains": [entry]}}))
    }

    /// Records on a domain that it goes into the ledger of `a` as that is now.
    pub fn choose(&mut self, domain: &str) -> &mut Self {
        let version = self.snapshot.ledger(&CliqueId::new("a")).unwrap().meta.version.to_string();
        let annotations = json!({annotation::CLIQUE: "a", annotation::LEDGER_VERSION: version});
        self.put(Kind::ComputeDomain, domain, json!({"metadata": {"annotations": annotations}}))
    }

    pub fn node(&self, name: &str) -> &NodeInfo {
        self.snapshot.nodes.get(name).unwrap()
    }

    /// A group with all its Pods pending.
    pub fn segment(&self, name: &str) -> Segment<'_> {
        let pods = self.snapshot.annotated_pods(&key(name)).map(|pod| AnnotatedPod {
            pod,
            annotated: pod.annotated.as_deref().unwrap(),
            claim: self.snapshot.direct_claim(pod),
        });
        let pending = Vec::from_iter(pods);
        let needs_domain = !pending.is_empty();
        Segment {
            counted: pending.clone(),
            pods: pending.iter().map(|it| it.pod).collect(),
            pending,
            needs_domain,
            ..Segment::empty(key(name), self.snapshot.domain(&key(name)))
        }
    }

    /// That a segment's first Pods go to these nodes.
    pub fn decision<'a>(&'a self, segment: &'a Segment<'a>, nodes: &[&str]) -> Decision<'a> {
        let mut decision = Decision::new(segment, 0);
        decision.choice.assigned.extend(segment.pending.iter().zip(nodes).map(|(it, node)| Assigned {
            node: self.node(node),
            requirements: it.pod.requirements.clone(),
            pod: Some(*it),
            is_direct: true,
        }));
        decision
    }
}

pub fn key(name: &str) -> Key {
    Key::new(NAMESPACE, name)
}

pub fn uid(name: &str) -> String {
    let number = name.bytes().fold(0, |sum, byte| (sum * 31 + u64::from(byte)) % (1 << 48));
    format!("00000000-0000-0000-0000-{number:012x}")
}

pub fn containers(gpus: u32) -> Value {
    json!([{"name": "main", "resources": {"limits": {GPU: gpus.to_string()}}}])
}

/// Each write's purpose and the name of its object.
pub fn summary(writes: &[Write]) -> Vec<(Purpose, &str)> {
    writes.iter().map(|write| (write.purpose, &*write.key.name)).collect()
}
