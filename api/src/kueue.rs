//! What a Pod shows of Kueue's part in it.

use k8s_openapi::api::core::v1::Pod;

use crate::names::label::HOSTNAME;

/// The label by which a workload is handed to Kueue.
pub const QUEUE: &str = "kueue.x-k8s.io/queue-name";

/// The label with the seconds after which Kueue stops a workload.
pub const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";

/// Whether Kueue manages it as a Pod, and not through its owner. Kueue's webhook may run after ours, and it gives each
/// distinct spec of a group a role of its own, so the group's name counts before Kueue has marked the Pod.
pub fn is_managed_as_pod(pod: &Pod) -> bool {
    let (labels, annotations) = (&pod.metadata.labels, &pod.metadata.annotations);
    labels.iter().any(|all| all.get("kueue.x-k8s.io/managed").is_some_and(|value| value == "true"))
        || labels.iter().chain(annotations).any(|all| all.contains_key("kueue.x-k8s.io/pod-group-name"))
}

/// Whether Kueue's topology-aware scheduling has a say in where it goes, or had.
pub fn has_topology(pod: &Pod) -> bool {
    let mut keys = pod.metadata.annotations.iter().flat_map(|all| all.keys());
    keys.any(|key| key.strip_prefix("kueue.x-k8s.io/podset-").is_some_and(|rest| rest.contains("topology")))
}

/// The host name of the node that this has chosen for it.
pub fn chosen_host(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_selector.as_ref()?.get(HOSTNAME).filter(|_| has_topology(pod)).map(String::as_str)
}
