//! API objects as JSON.

use std::path::Path;

use cliquet_api::claims::node_pin;
use cliquet_api::names::{DAEMON_SET, annotation, label};
use serde_json::{Value, json};

/// Reads and edits JSON with less noise.
pub trait Json {
    /// With a merge patch applied.
    fn with(self, patch: Value) -> Value;
    /// With an annotation set.
    fn annotated(self, key: &str, value: impl ToString) -> Value;
    /// The string, or an empty one.
    fn text(&self) -> &str;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
    /// The number as a count, or 0.
    fn count(&self) -> usize;
    /// The object's name.
    fn name(&self) -> &str;
}

impl Json for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn annotated(self, key: &str, value: impl ToString) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value.to_string()}}}))
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> usize {
        self.as_u64().unwrap_or_default() as usize
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }
}

/// Whether an object has all these labels.
pub fn has_labels(object: &Value, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

/// A Pod template without the index.
pub fn plain(gpus: u32) -> Value {
    let resources = json!({"limits": {"nvidia.com/gpu": gpus.to_string()}});
    let container = json!({"name": "main", "image": "lab.test/busybox:1", "command": ["sleep", "infinity"], "resources": resources});
    json!({"metadata": {}, "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}})
}

/// A Pod template with the index.
pub fn indexed(index: impl ToString, gpus: u32) -> Value {
    plain(gpus).annotated(annotation::INDEX, index)
}

/// A Pod template whose container has one claim.
pub fn with_claim(gpus: u32, entry: Value) -> Value {
    let mut pod = plain(gpus).with(json!({"spec": {"resourceClaims": [entry]}}));
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": entry["name"]}]);
    pod
}

/// A Pod template that claims a channel as NVIDIA's users write it.
pub fn claiming(template: &str) -> Value {
    with_claim(4, json!({"name": "imex", "resourceClaimTemplateName": template}))
}

/// An object with nothing but a name.
pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

/// A Pod from a template.
pub fn pod(name: &str, template: &Value) -> Value {
    object("v1", "Pod", name).with(template.clone())
}

/// A Deployment.
pub fn deployment(name: &str, replicas: usize, template: &Value) -> Value {
    let template = template.clone().with(json!({"metadata": {"labels": {"app": name}}}));
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", "Deployment", name).with(json!({"spec": spec}))
}

/// A StatefulSet that creates its Pods at once.
pub fn stateful_set(name: &str, replicas: usize, template: &Value) -> Value {
    deployment(name, replicas, template)
        .with(json!({"kind": "StatefulSet", "spec": {"podManagementPolicy": "Parallel"}}))
}

/// An indexed Job that runs all its Pods at once.
pub fn job(name: &str, pods: usize, template: &Value) -> Value {
    let template = template.clone().with(json!({"spec": {"restartPolicy": "Never"}}));
    let spec =
        json!({"parallelism": pods, "completions": pods, "completionMode": "Indexed", "template": template});
    object("batch/v1", "Job", name).with(json!({"spec": spec}))
}

/// Required node affinity, as a patch for a Pod or its template.
pub fn node_affinity(terms: Value) -> Value {
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    json!({"spec": {"affinity": {"nodeAffinity": required}}})
}

/// One required term of `podAffinity` or `podAntiAffinity`, as a patch for a Pod or its template.
pub fn pod_affinity(kind: &str, topology_key: &str, selector: Value) -> Value {
    let term = json!({"topologyKey": topology_key, "labelSelector": selector});
    json!({"spec": {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}})
}

/// The name of a node of the lab. Both numbers start at 1.
pub fn node_name(rack: usize, number: usize) -> String {
    format!("rack{rack}-node{number}")
}

/// The rack in a node's name.
pub fn rack_of(node: &str) -> usize {
    node.trim_start_matches("rack").split('-').next().and_then(|rack| rack.parse().ok()).unwrap_or_default()
}

/// The id of a rack's clique. Only the cluster uuid tells two apart.
pub fn clique_id(rack: usize) -> String {
    format!("00000000-0000-0000-0000-{rack:012x}.1")
}

/// A ready node with four GPUs.
pub fn node(name: &str) -> Value {
    let resources = json!({"cpu": "144", "memory": "900Gi", "pods": "110", "nvidia.com/gpu": "4"});
    let status = json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]});
    object("v1", "Node", name)
        .with(json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}, "spec": {}, "status": status}))
}

/// A node's conditions, as a patch: whether it is ready, and the others that hold.
pub fn node_conditions(is_ready: bool, others: &[&str]) -> Value {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }});
    let others = others.iter().map(|kind| json!({"type": kind, "status": "True"}));
    json!({"status": {"conditions": Vec::from_iter(others.chain([ready]))}})
}

/// The order to empty a rack.
pub fn drain(rack: usize, deadline: jiff::Timestamp, ignores_budgets: bool) -> Value {
    let spec =
        json!({"deadline": deadline.strftime("%FT%TZ").to_string(), "ignoresBudgets": ignores_budgets});
    object("cliquet.dev/v1alpha1", "Drain", &clique_id(rack)).with(json!({"spec": spec}))
}

/// A volume on a node, and the claim that is bound to it. Both have the node's name.
pub fn local_volume(node: &str) -> [Value; 2] {
    let reach = json!({"required": {"nodeSelectorTerms": [{"matchFields": [node_pin(node)]}]}});
    [
        object("v1", "PersistentVolume", node).with(json!({"spec": {"nodeAffinity": reach}})),
        object("v1", "PersistentVolumeClaim", node).with(json!({"spec": {"volumeName": node}})),
    ]
}

/// The DeviceClass of all devices of a driver, which has its name.
pub fn device_class(driver: &str) -> Value {
    let selector = json!({"cel": {"expression": format!("device.driver == '{driver}'")}});
    object("resource.k8s.io/v1", "DeviceClass", driver).with(json!({"spec": {"selectors": [selector]}}))
}

/// The status of a Pod that started at this time.
pub fn running_since(time: jiff::Timestamp) -> Value {
    let time = time.strftime("%FT%TZ").to_string();
    let holds = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": time});
    json!({"phase": "Running", "conditions": [holds("PodReadyToStartContainers"), holds("Ready")]})
}

/// A hand-written ComputeDomain, whose template has its name and the suffix `-channel`.
pub fn hand_written(name: &str, nodes: usize, mode: &str) -> Value {
    let channel =
        json!({"resourceClaimTemplate": {"name": format!("{name}-channel")}, "allocationMode": mode});
    object("resource.nvidia.com/v1beta1", "ComputeDomain", name)
        .with(json!({"spec": {"numNodes": nodes, "channel": channel}}))
}

/// A StatefulSet of whole nodes that claim the hand-written domain of its name, and have affinity to their clique.
pub fn tied_to_one_clique(name: &str, pods: usize) -> Value {
    let affinity = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": {"app": name}}));
    stateful_set(name, pods, &claiming(&format!("{name}-channel")).with(affinity))
}

/// The claim template `nic`, of a device that is no channel.
pub fn nic_template() -> Value {
    let request = json!({"name": "nic", "exactly": {"deviceClassName": "nic"}});
    object("resource.k8s.io/v1", "ResourceClaimTemplate", "nic")
        .with(json!({"spec": {"spec": {"devices": {"requests": [request]}}}}))
}

/// The definition of a kind with no schema.
pub fn open_kind(group: &str, version: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}")).with(
        json!({"spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        }}),
    )
}

/// A revision of the daemon's DaemonSet, whose hash is its number.
pub fn daemon_revision(number: usize) -> Value {
    let labels = json!({"controller-revision-hash": number.to_string()});
    object("apps/v1", "ControllerRevision", &format!("daemon-{number}"))
        .with(json!({"metadata": {"labels": labels}, "revision": number}))
}

/// A node's daemon, of one revision.
pub fn daemon_pod(node: &str, revision: usize) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": DAEMON_SET, "uid": "set", "controller": true});
    let metadata =
        json!({"labels": {"controller-revision-hash": revision.to_string()}, "ownerReferences": [owner]});
    pod(&format!("daemon-{node}"), &plain(0)).with(json!({"metadata": metadata, "spec": {"nodeName": node}}))
}

/// The objects in a file of `examples/workloads`.
pub fn example(name: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../examples/workloads/{name}.yaml"));
    serde_saphyr::from_multiple(&std::fs::read_to_string(path).expect("the example exists"))
        .expect("it is YAML")
}
