//! What runs today, and would be refused or held back by this version.

use std::collections::BTreeSet;

use anyhow::Result;
use cliquet_admission::Policy;
use cliquet_admission::check::check;
use cliquet_api::intent::Intent;
use cliquet_api::names::{POD_CLAIM, TOOLKIT_SETTING, annotation, label};
use cliquet_api::resources::ComputeDomain;
use cliquet_api::workloads::templates::controller;
use cliquet_api::workloads::{Registry, WorkloadKind};
use cliquet_service::cluster::{self, CallError, call};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::list;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Affected {
    pub namespace: String,
    /// What it is, what is wrong with it, and the cure.
    pub problem: String,
}

/// Those that are affected, and the kinds that could not be read.
pub async fn read(
    client: &Client,
    namespace: Option<&str>,
    pods: &[Pod],
    policy: &Policy,
) -> Result<(BTreeSet<Affected>, Vec<String>)> {
    let (mut affected, mut unread) =
        (BTreeSet::from_iter(pods.iter().filter_map(|it| moved(it, policy))), Vec::new());
    for kind in policy.workloads.all() {
        match of_kind(client, namespace, kind, policy).await {
            Ok(found) => affected.extend(found),
            Err(error) if error.is_not_found() => {}
            Err(CallError::Refused { code: 403, .. }) => unread.push(kind.plural.to_owned()),
            Err(error) => {
                return Err(anyhow::Error::from(error).context(format!("cannot list {}", kind.plural)));
            }
        }
    }
    match list(client, namespace, |it: &ComputeDomain| it.labels().contains_key(label::GENERATED)).await {
        Ok(domains) => affected.extend(domains.iter().filter_map(|domain| unserved(domain, pods))),
        Err(error) if error.downcast_ref().is_some_and(CallError::is_not_found) => {}
        Err(_) => unread.push("computedomains".to_owned()),
    }
    Ok((affected, unread))
}

async fn of_kind(
    client: &Client,
    namespace: Option<&str>,
    kind: &WorkloadKind,
    policy: &Policy,
) -> Result<Vec<Affected>, CallError> {
    let group = call(async {
        match kube::discovery::group(client, kind.group).await {
            Err(kube::Error::Discovery(_)) => Ok(None),
            found => found.map(Some),
        }
    });
    let mut served = group.await?.into_iter().flat_map(|it| it.resources_by_stability());
    let Some((resource, _)) = served.find(|(it, _)| it.kind == kind.name) else { return Ok(Vec::new()) };
    let api = match namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let judge = |found: DynamicObject| {
        let mut object = json!(found);
        (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(resource.kind));
        let mistake = || {
            check(&object, policy)
                .errors
                .pop()
                .map(|it| it.to_string())
                .filter(|_| controller(&object).is_none())
        };
        Some(Affected { problem: leaking_toolkit(&object).or_else(mistake)?, namespace: found.namespace()? })
    };
    cluster::list(&api, ListParams::default(), judge).await
}

/// The GPU Operator's installer. A toolkit that came with the host shows only to the plugin.
fn leaking_toolkit(object: &Value) -> Option<String> {
    let is_installer =
        object["kind"] == "DaemonSet" && object["metadata"]["name"] == "nvidia-container-toolkit-daemonset";
    (is_installer && !object["spec"].to_string().contains(TOOLKIT_SETTING)).then(|| {
        format!("the nodes of the GPU Operator's toolkit take no domain; add NVIDIA_CONTAINER_TOOLKIT_OPT_IN_FEATURES={TOOLKIT_SETTING} to its toolkit.env")
    })
}

/// A Pod that was left to the scheduler for its constraints, and whose replacement the allocator would place.
fn moved(pod: &Pod, policy: &Policy) -> Option<Affected> {
    let (intent, spec) = (Intent::parse(Some(pod.annotations())).ok()??, pod.spec.as_ref()?);
    let claim = spec.resource_claims.as_ref()?.iter().find(|claim| claim.name == POD_CLAIM)?;
    let is_schedulers =
        claim.resource_claim_template_name.is_some() && !pod.labels().contains_key("kueue.x-k8s.io/managed");
    let is_ours = intent.placement.is_none()
        && policy.schedulers.iter().any(|it| spec.scheduler_name.as_ref() == Some(it));
    let workload = policy.workloads.position_of(pod).workload;
    (is_schedulers && is_ours && was_unmodelled(spec)).then_some(Affected {
        namespace: pod.namespace()?,
        problem: format!(
            "{} {:?}: the scheduler placed its Pods, and a replacement waits until they have all ended; restart them together, or set {}: scheduler",
            workload.kind, workload.name, annotation::PLACEMENT
        ),
    })
}

fn was_unmodelled(spec: &PodSpec) -> bool {
    let (spec, required) = (json!(spec), "requiredDuringSchedulingIgnoredDuringExecution");
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut terms =
        ["podAffinity", "podAntiAffinity"].into_iter().flat_map(|it| items(&spec["affinity"][it][required]));
    items(&spec["topologySpreadConstraints"]).iter().any(|rule| rule["whenUnsatisfiable"] == "DoNotSchedule")
        || terms.any(|term| term["topologyKey"] != label::HOSTNAME && term["topologyKey"] != label::CLIQUE)
}

/// A domain of annotated Pods that runs off the fabric, or that a scheduler has split.
fn unserved(domain: &ComputeDomain, pods: &[Pod]) -> Option<Affected> {
    let is_own = |pod: &&Pod| {
        pod.namespace() == domain.namespace()
            && pod.labels().get(label::DOMAIN) == domain.metadata.name.as_ref()
    };
    let is_scheduled = pods.iter().filter(is_own).any(|pod| {
        !pod.annotations().contains_key(annotation::NODE)
            && Registry::default().position_of(pod).workload.kind != "DaemonSet"
    });
    let cliques: BTreeSet<_> =
        domain.status.as_ref()?.nodes.iter().map(|node| node.clique_id.as_str()).collect();
    let problem = match cliques.contains("") {
        true => {
            "has Pods on a node with no fabric, whose replacements wait; keep them off such nodes, or remove the index"
        }
        false if cliques.len() > 1 && is_scheduled => "runs over several cliques; restart its Pods together",
        false => return None,
    };
    Some(Affected {
        namespace: domain.namespace()?,
        problem: format!("ComputeDomain {:?} {problem}", domain.name_any()),
    })
}

#[cfg(test)]
mod tests {
    use cliquet_api::names::DEFAULT_SCHEDULER;
    use cliquet_simulation::build::{Json, hand_written, indexed, object, pod, pod_affinity};

    use super::*;

    fn scheduled(patch: Value) -> Pod {
        let spec = json!({"schedulerName": DEFAULT_SCHEDULER, "resourceClaims": [{"name": POD_CLAIM, "resourceClaimTemplateName": "d"}]});
        let spread = json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]});
        let admitted = json!({"metadata": {"namespace": "n", "labels": {label::DOMAIN: "d"}}, "spec": spec.with(spread)});
        serde_json::from_value(pod("p", &indexed(0, 4)).with(admitted).with(patch)).unwrap()
    }

    #[test]
    fn only_a_pod_that_never_asked_for_the_scheduler_changes_hands() {
        let is_moved = |patch| moved(&scheduled(patch), &Policy::default()).is_some();
        assert!(is_moved(json!({})));
        let unspread = || json!({"spec": {"topologySpreadConstraints": null}});
        assert!(
            !is_moved(unspread())
                && is_moved(unspread().with(pod_affinity("podAffinity", "zone", json!({}))))
        );
        assert!(!is_moved(json!({}).annotated(annotation::PLACEMENT, "scheduler")));
        assert!(!is_moved(json!({"spec": {"schedulerName": "kai"}})));
        assert!(!is_moved(json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}})));
    }

    #[test]
    fn a_domain_off_the_fabric_or_split_by_a_scheduler_is_found() {
        let problem = |cliques: [&str; 2], patch| {
            let nodes = cliques.map(|it| json!({"name": it, "ipAddress": "", "cliqueID": it}));
            let domain = hand_written("d", 0, "Single")
                .with(json!({"metadata": {"namespace": "n"}, "status": {"nodes": nodes}}));
            unserved(&serde_json::from_value(domain).unwrap(), &[scheduled(patch)]).map(|it| it.problem)
        };
        assert!(problem(["a", ""], json!({})).unwrap().contains("no fabric"));
        assert!(problem(["a", "b"], json!({})).unwrap().contains("several cliques"));
        assert_eq!(problem(["a", "a"], json!({})), None);
        assert_eq!(problem(["a", "b"], json!({}).annotated(annotation::NODE, "named")), None);
    }

    #[test]
    fn the_operators_toolkit_is_found_until_it_has_the_setting() {
        let installer = object("apps/v1", "DaemonSet", "nvidia-container-toolkit-daemonset");
        assert!(leaking_toolkit(&installer).is_some());
        let env = json!([{"name": "NVIDIA_CONTAINER_TOOLKIT_OPT_IN_FEATURES", "value": TOOLKIT_SETTING}]);
        assert_eq!(
            leaking_toolkit(
                &installer.with(json!({"spec": {"template": {"spec": {"containers": [{"env": env}]}}}}))
            ),
            None
        );
    }
}
