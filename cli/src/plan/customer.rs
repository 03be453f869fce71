//! `plan` with the rights of one namespace. Its groups are tried in empty racks of the Fleet's sizes.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use cliquet_allocator::run::watches::{Scope, snapshot};
use cliquet_api::driver::Driver;
use cliquet_api::intent::excerpt;
use cliquet_api::names::{GPU, POD_CLAIM, annotation, label};
use cliquet_api::reason::Reason;
use cliquet_api::resources::{
    CliqueSpec, FabricNodeStatus, FabricState, FleetSpec, ImexState, Isolation, LedgerDomain, LedgerMember,
    RackShape, SHARED_DOMAIN,
};
use cliquet_inject::Manifest;
use cliquet_planner::Settings;
use cliquet_planner::model::{Key, Kind};
use cliquet_planner::report::Forecast;
use cliquet_planner::snapshot::Snapshot;
use cliquet_service::cluster::call;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, ResourceQuota};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::placement::{Outcome, Placement, Report};
use super::pods::Admission;
use super::refusals::ask_server;
use super::trial::{Trial, suppose};
use crate::cluster::{KINDS_OF_CUSTOMER, list, policy, settings_in};

pub async fn plan(client: &Client, manifests: &[Manifest], fleet: FleetSpec) -> Result<Report> {
    let namespace = client.default_namespace();
    for Manifest { origin, object } in manifests {
        let named = object["metadata"]["namespace"].as_str().unwrap_or(namespace);
        ensure!(
            named == namespace,
            "{origin}: it is for the namespace {}, and you see only {namespace}; name that with -n",
            excerpt(named)
        );
    }
    // The racks are only supposed, so they need not be those of the other driver.
    let settings = Settings { driver: Driver::Cliquet, ..settings_in(fleet.flags.clone())? };
    let read = |kinds: Vec<Kind>| snapshot(client, Scope::Namespace, kinds, &settings);
    let lasting = vec![Kind::ComputeDomain, Kind::ResourceClaimTemplate];
    let quotas = list::<ResourceQuota>(client, Some(namespace), |_| true);
    let (own, mut empty, quotas) = tokio::try_join!(read(KINDS_OF_CUSTOMER.into()), read(lasting), quotas)?;
    for mut quota in quotas {
        // Only the limit on nodes is tried here. Any other would hide that the racks are too small.
        let limits = quota.status.iter_mut().flat_map(|status| &mut status.hard);
        limits.for_each(|all| all.retain(|resource, _| resource.contains("gpu")));
        suppose(&mut empty, Kind::ResourceQuota, namespace, json!(quota), Timestamp::UNIX_EPOCH, 0)?;
    }
    let labels =
        call(Api::<Namespace>::all(client.clone()).get(namespace)).await.map(|it| it.labels().clone());
    let is_placing = labels.is_ok_and(|all| all.get(label::PLACE_CLAIMS).is_some_and(|it| it == "true"));
    let admission = Admission {
        namespace: namespace.to_owned(),
        priorities: None,
        policy: policy(&fleet.flags),
        placing_namespaces: Vec::from_iter(is_placing.then(|| namespace.to_owned())),
    };
    let real = Trial::of(manifests, own, &admission, |_, _| {})?;
    ask_server(client, manifests, settings.workloads).await?;
    add_racks(&mut empty, &fleet.racks, settings.isolation)?;
    let mut ideal =
        Trial::of(manifests, empty, &admission, |pod, cluster| keep_only_size(pod, namespace, cluster))?;
    ideal.foresee(&settings);
    Ok(Report::of(combine(real.placements, ideal.placements, fleet.racks.is_empty()), real.warnings))
}

/// Of the empty racks, only a refusal says anything of the real ones.
fn combine(real: Vec<Placement>, mut ideal: Vec<Placement>, has_no_rack: bool) -> Vec<Placement> {
    let is_refused = |it: &Placement| {
        it.outcome == Outcome::NeverFits || it.forecast.reason == Some(Reason::NodeQuota) || has_no_rack
    };
    ideal.sort_by_key(|it| (is_refused(it), it.outcome != Outcome::Fits));
    let worst = HashMap::<_, _>::from_iter(ideal.into_iter().map(|it| (it.domain.clone(), it)));
    let judge = |own: Placement| match worst.get(&own.domain) {
        Some(tried)
            if is_refused(tried)
                && own.outcome != Outcome::NotOurs
                && (own.pods > 0 || tried.outcome == Outcome::NeverFits) =>
        {
            Placement { outcome: tried.outcome, forecast: tried.forecast.clone(), ..own }
        }
        Some(Placement { forecast: Forecast { gang, segment, segments, .. }, outcome, .. })
            if own.outcome == Outcome::Waits =>
        {
            let message = Some(match outcome {
                Outcome::Fits => "the racks are large enough, and the quotas would admit its Pods".to_owned(),
                _ => "the racks' sizes alone do not tell whether it fits".to_owned(),
            });
            let (gang, segment, segments) = (gang.clone(), *segment, *segments);
            Placement {
                outcome: Outcome::MayFit,
                forecast: Forecast { gang, segment, segments, message, ..Forecast::default() },
                ..own
            }
        }
        _ => own,
    };
    real.into_iter().map(judge).collect()
}

fn add_racks(cluster: &mut Snapshot, shapes: &[RackShape], isolation: Isolation) -> Result<()> {
    let mut add = |kind: Kind, name: &str, mut object: Value| {
        json_patch::merge(
            &mut object,
            &json!({"apiVersion": kind.resource().api_version, "kind": kind.resource().kind, "metadata": {"name": name}}),
        );
        suppose(cluster, kind, "", object, Timestamp::UNIX_EPOCH, 0)
    };
    for (number, shape) in shapes.iter().flat_map(|it| (0..it.count).map(move |_| it)).enumerate() {
        let (clique, mut members) = (format!("rack-{number}"), Vec::new());
        for slot in 0..shape.nodes {
            let (node, mut fabric) = (
                format!("{clique}-{slot}"),
                FabricNodeStatus { clique: clique.clone(), ..Default::default() },
            );
            (fabric.fabric.state, fabric.imex.state) = (FabricState::Healthy, ImexState::Idle);
            let status = json!({"allocatable": shape.allocatable, "conditions": [{"type": "Ready", "status": "True"}]});
            add(
                Kind::Node,
                &node,
                json!({"metadata": {"labels": {label::HOSTNAME: node, label::CLIQUE: clique}}, "status": status}),
            )?;
            add(Kind::FabricNode, &node, json!({"spec": {}, "status": fabric}))?;
            members.push(LedgerMember { node, slot, ..LedgerMember::default() });
        }
        let shared = LedgerDomain {
            uid: SHARED_DOMAIN.to_owned(),
            slots: shape.nodes,
            members,
            ..LedgerDomain::default()
        };
        let spec = CliqueSpec {
            shared: (isolation == Isolation::Channel).then_some(shared),
            ..CliqueSpec::default()
        };
        add(Kind::Clique, &clique, json!({"spec": spec}))?;
    }
    Ok(())
}

/// The Fleet has no labels, volumes or devices. Without its wishes for those, a Pod fits wherever it would with them.
fn keep_only_size(pod: &mut Value, namespace: &str, cluster: &Snapshot) {
    let wishes = json!({"nodeSelector": null, "affinity": {"nodeAffinity": null}, "topologySpreadConstraints": null, "volumes": null});
    json_patch::merge(pod, &json!({"metadata": {"annotations": {annotation::WITHIN: null}}, "spec": wishes}));
    for kind in ["podAffinity", "podAntiAffinity"] {
        let terms =
            pod.pointer_mut(&format!("/spec/affinity/{kind}/requiredDuringSchedulingIgnoredDuringExecution"));
        let is_known =
            |term: &Value| [label::HOSTNAME, label::CLIQUE].iter().any(|key| term["topologyKey"] == *key);
        terms.and_then(Value::as_array_mut).into_iter().for_each(|terms| terms.retain(is_known));
    }
    let mut gpus = 0;
    if let Some(claims) = pod["spec"]["resourceClaims"].as_array_mut() {
        claims.retain(|claim| {
            let template =
                Key::new(namespace, claim["resourceClaimTemplateName"].as_str().unwrap_or_default());
            gpus = cluster.gpus_of_template(&template).saturating_add(gpus);
            claim["name"] == POD_CLAIM || cluster.domain_of_template(&template).is_some()
        });
    }
    if let Some(containers) = pod["spec"]["containers"].as_array_mut().filter(|_| gpus > 0) {
        containers.push(json!({"name": "claimed", "resources": {"limits": {GPU: gpus.to_string()}}}));
    }
}
