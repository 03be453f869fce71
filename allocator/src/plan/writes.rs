//! Every write that the planner can ask for. Those that change a decision carry the version that they rest on.

use cliquet_api::claims::{claim_spec, direct_allocation, node_pin};
use cliquet_api::domain::generated_domain;
use cliquet_api::names::{
    CLAIM_FINALIZER, DIRECT_CLASS, DOMAIN_FINALIZER, JOB_FINALIZER, RESERVED_TAINT, TEMPLATE_CLASS,
    annotation, label,
};
use cliquet_api::resources::{AllocationMode, Clique, CliqueSpec, CliqueStatus, ComputeDomainStatus};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::Host;
use crate::model::{Claim, Domain, Enrolment, Key, Kind, Ledger, Meta, Node, Pod, REVISION_LABEL};

/// One call to the API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// What it is for, as in "cannot ...".
    pub purpose: &'static str,
    /// The object's kind.
    pub kind: Kind,
    /// The object.
    pub key: Key,
    /// The call.
    pub action: Action,
    /// The domain whose Pods wait for it.
    pub domain: Option<Key>,
    /// Its turn, when there are more writes than can be made at once.
    pub stage: Stage,
}

/// In order of urgency. Taking the last step of a Pod's way first keeps the scheduler busy meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// One of the few writes that a whole group depends on.
    Decision,
    /// A Pod is let go.
    Release,
    /// Its claim is allocated.
    Allocation,
    /// Its claim is created.
    Claim,
    /// No Pod waits for it.
    Upkeep,
}

impl Write {
    fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }
}

/// A call and its body.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Creates this object.
    Create(Value),
    /// A JSON merge patch.
    Merge(Value),
    /// A JSON merge patch of the status.
    MergeStatus(Value),
    /// A JSON patch.
    Edit(Value),
    /// Deletes the object if it has this resourceVersion.
    Delete(u64),
    /// Evicts the Pod if it has this uid.
    Evict(String),
    /// Evicts the Pod if it has this resourceVersion.
    EvictUnchanged(u64),
}

fn write(purpose: &'static str, kind: Kind, key: &Key, action: Action) -> Write {
    Write { purpose, kind, key: key.clone(), action, domain: None, stage: Stage::Decision }
}

fn create(purpose: &'static str, kind: Kind, key: &Key, mut metadata: Value, spec: Value) -> Write {
    metadata["name"] = json!(key.name);
    let resource = kind.resource();
    let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
    write(purpose, kind, key, Action::Create(object))
}

fn unchanged_since(meta: &Meta, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = json!(meta.version.to_string());
    patch
}

/// A JSON patch leaves list items that we do not understand alone, where a merge patch would rewrite them.
fn edit(purpose: &'static str, kind: Kind, meta: &Meta, mut operations: Vec<Value>) -> Write {
    operations.push(
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": meta.version.to_string()}),
    );
    write(purpose, kind, &meta.key, Action::Edit(operations.into()))
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn append(path: &str, is_empty: bool, item: Value) -> Value {
    if is_empty { add(path, json!([item])) } else { add(&format!("{path}/-"), item) }
}

fn remove(path: &str, position: usize) -> Value {
    json!({"op": "remove", "path": format!("{path}/{position}")})
}

fn annotate(pod: &Pod, key: &str, value: &str) -> Value {
    match pod.has_annotations {
        true => add(&format!("/metadata/annotations/{}", key.replace('/', "~1")), json!(value)),
        false => add("/metadata/annotations", json!({key: value})),
    }
}

fn owned_by(kind: Kind, owner: &Meta) -> Value {
    let resource = kind.resource();
    json!([{"apiVersion": resource.api_version, "kind": resource.kind, "name": owner.key.name, "uid": owner.uid, "controller": true}])
}

pub(super) fn delete(purpose: &'static str, kind: Kind, meta: &Meta) -> Write {
    write(purpose, kind, &meta.key, Action::Delete(meta.version))
}

pub(super) fn create_domain(key: &Key) -> Write {
    let mut domain = generated_domain(&key.name);
    domain["metadata"]["finalizers"] = json!([DOMAIN_FINALIZER]);
    write("create the ComputeDomain", Kind::ComputeDomain, key, Action::Create(domain))
}

fn set_finalizers(kind: Kind, meta: &Meta, finalizers: Vec<&str>) -> Write {
    let patch = unchanged_since(meta, json!({"metadata": {"finalizers": finalizers}}));
    write("update the finalizer", kind, &meta.key, Action::Merge(patch))
}

pub(super) fn add_finalizer(domain: &Domain) -> Write {
    set_finalizers(
        Kind::ComputeDomain,
        &domain.meta,
        domain.finalizers.iter().map(String::as_str).chain([DOMAIN_FINALIZER]).collect(),
    )
}

/// `None` if the object does not have ours.
pub(super) fn drop_finalizer(kind: Kind, meta: &Meta, finalizers: &[String]) -> Option<Write> {
    let others: Vec<_> =
        finalizers.iter().map(String::as_str).filter(|name| *name != DOMAIN_FINALIZER).collect();
    (others.len() < finalizers.len()).then(|| set_finalizers(kind, meta, others))
}

pub(super) fn choose_clique(domain: &Domain, ledger: &Ledger) -> Write {
    let annotations = json!({annotation::CLIQUE: ledger.meta.key.name, annotation::LEDGER_VERSION: ledger.meta.version.to_string()});
    let patch = unchanged_since(&domain.meta, json!({"metadata": {"annotations": annotations}}));
    write("record the clique", Kind::ComputeDomain, &domain.meta.key, Action::Merge(patch))
}

pub(super) fn set_status(domain: &Domain, status: &ComputeDomainStatus) -> Write {
    let nodes = (!status.nodes.is_empty()).then_some(&status.nodes);
    let patch = json!({"status": {"status": status.status, "nodes": nodes, "conditions": status.conditions}});
    write(
        "update the status",
        Kind::ComputeDomain,
        &domain.meta.key,
        Action::MergeStatus(unchanged_since(&domain.meta, patch)),
    )
    .at(Stage::Upkeep)
}

pub(super) fn create_template(domain: &Domain, key: &Key) -> Write {
    let labels = json!({label::DOMAIN_UID: domain.meta.uid, label::TEMPLATE_TARGET: "Workload"});
    let metadata = json!({"labels": labels, "ownerReferences": owned_by(Kind::ComputeDomain, &domain.meta)});
    let spec =
        json!({"spec": claim_spec(TEMPLATE_CLASS, &domain.meta.uid, domain.spec.channel.allocation_mode)});
    create("create the claim template", Kind::ResourceClaimTemplate, key, metadata, spec)
}

pub(super) fn create_ledger(clique: &str, status: &CliqueStatus) -> Write {
    let ledger = Clique { status: Some(status.clone()), ..Clique::new(clique, CliqueSpec::default()) };
    write("create the ledger", Kind::Clique, &Key::new("", clique), Action::Create(json!(ledger)))
}

pub(super) fn update_ledger(ledger: &Ledger, spec: &CliqueSpec, status: &CliqueStatus) -> Write {
    let mut patch = unchanged_since(&ledger.meta, json!({"spec": spec, "status": status}));
    // Unlike lists, these are merged, and would keep a field that is left out.
    patch["status"]["pendingIsolation"] = json!(status.pending_isolation);
    if spec.shared.as_ref().is_some_and(|shared| shared.authority.is_none()) {
        patch["spec"]["shared"]["authority"] = Value::Null;
    }
    write("update the ledger", Kind::Clique, &ledger.meta.key, Action::Merge(patch))
}

/// With this owner and finalizer, Kubernetes itself deallocates and deletes the claim when the Pod ends.
pub(super) fn create_claim(domain: &Domain, pod: &Pod, name: &str) -> Write {
    let metadata = json!({
        "labels": {label::DOMAIN: domain.meta.key.name},
        "ownerReferences": owned_by(Kind::Pod, &pod.meta),
        "finalizers": [CLAIM_FINALIZER],
    });
    let spec = claim_spec(DIRECT_CLASS, &domain.meta.uid, AllocationMode::Single);
    create("create the claim", Kind::ResourceClaim, &Key::new(&pod.meta.key.namespace, name), metadata, spec)
        .at(Stage::Claim)
}

pub(super) fn allocate_claim(claim: &Claim, domain: &Domain, pod: &Pod, node: &str) -> Write {
    let consumer = json!({"resource": "pods", "name": pod.meta.key.name, "uid": pod.meta.uid});
    let mut allocation = direct_allocation(&domain.meta.uid, node);
    // After a failed bind, the scheduler of 1.36 adds a missing time, which is refused for ever as a change.
    // Nothing reads it, and the Pod's keeps a retried write the same.
    allocation["allocationTimestamp"] = json!(pod.created.to_string());
    let patch = json!({"status": {"allocation": allocation, "reservedFor": [consumer]}});
    write(
        "allocate the claim",
        Kind::ResourceClaim,
        &claim.meta.key,
        Action::MergeStatus(unchanged_since(&claim.meta, patch)),
    )
    .at(Stage::Allocation)
}

pub(super) fn deallocate_claim(claim: &Claim) -> Write {
    let patch = unchanged_since(&claim.meta, json!({"status": {"allocation": null, "reservedFor": null}}));
    write("deallocate the claim", Kind::ResourceClaim, &claim.meta.key, Action::MergeStatus(patch))
}

/// Pins and ungates in one step. On a Pod that is bound already, the annotation alone makes kubelet retry it.
pub(super) fn release_pod(pod: &Pod, enrolment: &Enrolment, domain: &Domain, host: &Host) -> Write {
    let node = &host.name;
    let mut operations = vec![annotate(pod, annotation::NODE, node)];
    if let Some(gate) = enrolment.gate {
        // A node has one such taint, and on a shared one it may be that of any of its domains.
        let toleration = match host.is_shared() {
            true => json!({"key": RESERVED_TAINT, "operator": "Exists", "effect": "NoSchedule"}),
            false => json!({"key": RESERVED_TAINT, "value": domain.meta.uid, "effect": "NoSchedule"}),
        };
        operations.push(append("/spec/tolerations", pod.shape.tolerations.is_empty(), toleration));
        operations.extend(pin(pod, enrolment, node));
        operations.push(remove("/spec/schedulingGates", gate));
    }
    edit("release the Pod", Kind::Pod, &pod.meta, operations).at(Stage::Release)
}

/// Terms are ORed, so the pin goes into each. An empty term matches no node, and must stay that way.
fn pin(pod: &Pod, enrolment: &Enrolment, node: &str) -> Vec<Value> {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let Some(selector) = &pod.shape.node_affinity else {
        let selector = json!({"nodeSelectorTerms": [{"matchFields": [node_pin(node)]}]});
        return vec![match (enrolment.has_affinity, enrolment.has_node_affinity) {
            (_, true) => add(&format!("/spec/affinity/nodeAffinity/{REQUIRED}"), selector),
            (true, _) => add("/spec/affinity/nodeAffinity", json!({REQUIRED: selector})),
            _ => add("/spec/affinity", json!({"nodeAffinity": {REQUIRED: selector}})),
        }];
    };
    let terms = selector.node_selector_terms.iter().enumerate();
    let operations = terms.filter_map(|(position, term)| {
        let [no_fields, no_labels] =
            [&term.match_fields, &term.match_expressions].map(|it| it.iter().all(Vec::is_empty));
        let path = format!("/spec/affinity/nodeAffinity/{REQUIRED}/nodeSelectorTerms/{position}/matchFields");
        (!no_fields || !no_labels).then(|| append(&path, no_fields, node_pin(node)))
    });
    operations.collect()
}

pub(super) fn wake_pod(pod: &Pod, cause: &str) -> Write {
    edit("wake the Pod", Kind::Pod, &pod.meta, vec![annotate(pod, annotation::WAKE_UP, cause)])
}

/// It has a purpose of its own, since failed writes back off by purpose.
pub(super) fn mark_pod(pod: &Pod, mark: &str) -> Write {
    Write { purpose: "mark the Pod", ..wake_pod(pod, mark) }
}

pub(super) fn evict(pod: &Pod) -> Write {
    write("evict the Pod", Kind::Pod, &pod.meta.key, Action::Evict(pod.meta.uid.clone()))
}

/// For a Pod that is stuck, and may have started since we last heard of it.
pub(super) fn evict_unchanged(pod: &Pod) -> Write {
    Write { action: Action::EvictUnchanged(pod.meta.version), ..evict(pod) }
}

pub(super) fn suspend_tracking(pod: &Pod, position: usize) -> Write {
    let operations =
        vec![remove("/metadata/finalizers", position), annotate(pod, annotation::UNTRACKED, "true")];
    edit("take the Job's finalizer off the Pod", Kind::Pod, &pod.meta, operations)
}

pub(super) fn resume_tracking(pod: &Pod, others: &[String]) -> Write {
    let finalizers: Vec<_> = others.iter().map(String::as_str).chain([JOB_FINALIZER]).collect();
    let patch = json!({"metadata": {"finalizers": finalizers, "annotations": {annotation::UNTRACKED: null}}});
    let action = Action::Merge(unchanged_since(&pod.meta, patch));
    write("put the Job's finalizer back on the Pod", Kind::Pod, &pod.meta.key, action)
}

pub(super) fn relabel_daemon(pod: &Pod, shown: &str, outdated: Option<&str>) -> Write {
    let labels = json!({"metadata": {"labels": {REVISION_LABEL: shown, label::OUTDATED: outdated}}});
    write("label the daemon", Kind::Pod, &pod.meta.key, Action::Merge(unchanged_since(&pod.meta, labels)))
        .at(Stage::Upkeep)
}

pub(super) fn label_node(node: &Node, key: &str, value: Option<&str>) -> Write {
    let patch = unchanged_since(&node.meta, json!({"metadata": {"labels": {key: value}}}));
    write("label the node", Kind::Node, &node.meta.key, Action::Merge(patch)).at(Stage::Upkeep)
}

/// The note is what tells any leader that someone has put the wrong label back.
pub(super) fn set_clique_label(node: &Node, clique: Option<&str>, now: Timestamp) -> Write {
    let note = node.labels.get(label::CLIQUE).map(|wrong| format!("{wrong} {}", now.strftime("%FT%TZ")));
    let metadata = json!({"labels": {label::CLIQUE: clique}, "annotations": {annotation::CORRECTED: note}});
    let patch = unchanged_since(&node.meta, json!({"metadata": metadata}));
    // Until a wrong one is corrected, schedulers send Pods to the wrong rack.
    let stage = if note.is_some() { Stage::Decision } else { Stage::Upkeep };
    write("label the node", Kind::Node, &node.meta.key, Action::Merge(patch)).at(stage)
}

pub(super) fn reserve_node(node: &Node, domain_uid: Option<&str>) -> Write {
    let old = node.taints.iter().position(|taint| taint.key == RESERVED_TAINT);
    let taint = domain_uid.map(|uid| json!({"key": RESERVED_TAINT, "value": uid, "effect": "NoSchedule"}));
    let removal = old.map(|position| remove("/spec/taints", position));
    let addition = taint.map(|taint| append("/spec/taints", node.taints.is_empty(), taint));
    // Another domain's Pod may be waiting for an old taint to go.
    let stage = if old.is_some() { Stage::Decision } else { Stage::Upkeep };
    edit("update the node's taint", Kind::Node, &node.meta, removal.into_iter().chain(addition).collect())
        .at(stage)
}
