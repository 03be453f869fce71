//! The Pods that manifests would bring about, as admission would leave them. No I/O.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cliquet_admission::Policy;
use cliquet_admission::check::{check, index_in};
use cliquet_admission::hand_written::hold;
use cliquet_admission::mutate::mutate;
use cliquet_api::containers::channel_containers;
use cliquet_api::domain::domain_name;
use cliquet_api::intent::{GangScope, Intent, MAX_GROUP_SIZE, excerpt};
use cliquet_api::names::{annotation, label};
use cliquet_api::skim::{OfPod, Skimmed};
use cliquet_api::workloads::templates::{Template, children, drop_nulls, field_name};
use cliquet_api::workloads::{Exclusive, Position, Registry};
use cliquet_inject::MAX_BYTES;
use cliquet_planner::model::Key;
use cliquet_planner::snapshot::Snapshot;
use k8s_openapi::api::core::v1::{PersistentVolumeClaimVolumeSource, Pod, PodSpec, PodTemplateSpec, Volume};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::exclusive::make_exclusive;
use super::hand_written::{
    claimed_domain, has_clique_affinity, restate_affinity, state_sizes, unknown_templates,
};
use super::refusals::{check_gpus, check_quotes};

const MAX_PODS: usize = MAX_GROUP_SIZE as usize;

/// What admission rests on.
pub struct Admission {
    pub namespace: String,
    /// `None` for a user who may not list them.
    pub priorities: Option<Vec<PriorityClass>>,
    pub policy: Policy,
    /// Those whose hand-written domains are placed.
    pub placing_namespaces: Vec<String>,
}

/// The Pods of the manifests that are in one domain.
#[derive(Default)]
pub struct Group {
    /// How many groups the manifests have before it.
    pub order: usize,
    pub workloads: Vec<String>,
    pub new: Vec<Value>,
    /// Those that the cluster has already.
    pub existing: usize,
    pub is_hand_written: bool,
}

#[derive(Default)]
pub struct Groups {
    pub all: BTreeMap<Key, Group>,
    /// Those that StatefulSets would make, each with its namespace.
    pub volume_claims: Vec<(String, Value)>,
    pub warnings: Vec<String>,
    count: usize,
}

/// A template, who the first of its Pods in one replica is, how many there are, and what keeps them from others.
type Batch = (PodTemplateSpec, Position, u32, Vec<Exclusive>);

impl Groups {
    pub fn add(&mut self, object: &Value, admission: &Admission, cluster: &Snapshot) -> Result<()> {
        let findings = check(object, &admission.policy);
        findings.errors.into_iter().next().map_or(Ok(()), |error| Err(anyhow!(error)))?;
        self.warnings.extend(findings.warnings);
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&admission.namespace);
        self.warnings.extend(unknown_templates(object, namespace, admission.policy.workloads, cluster));
        let claims_a_domain = |spec: &PodSpec| claimed_domain(spec, namespace, cluster).is_some();
        for (template, first, pods, exclusive) in
            batches(object, admission.policy.workloads, claims_a_domain)?
        {
            let mut existing = BTreeMap::new();
            let pod =
                Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
            let (intent, Some(spec)) = (Intent::parse(pod.metadata.annotations.as_ref())?, &pod.spec) else {
                continue;
            };
            let claimed = claimed_domain(spec, namespace, cluster).filter(|_| intent.is_none());
            match &intent {
                Some(intent) if !channel_containers(spec, intent)?.is_empty() => {}
                None if let Some(domain) = &claimed => self.warn_unless_opted_in(&pod, domain, admission),
                _ => continue,
            }
            self.count += pods as usize;
            ensure!(self.count <= MAX_PODS, "that makes more than the limit of {MAX_PODS} Pods");
            for number in 0..pods {
                let position =
                    Position { rank: first.rank.map(|it| it.saturating_add(number)), ..first.clone() };
                let key = match &intent {
                    Some(intent) => Key::new(namespace, &domain_name(intent, &position)?),
                    None => claimed.clone().unwrap_or_default(),
                };
                let left =
                    existing.entry(key.clone()).or_insert_with(|| cluster.count_alike(&key, &position));
                let (order, workload) =
                    (self.all.len(), format!("{}/{}", position.workload.kind, position.workload.name));
                let group = self.all.entry(key.clone()).or_insert_with(|| Group {
                    order,
                    is_hand_written: claimed.is_some(),
                    ..Group::default()
                });
                if !group.workloads.contains(&workload) {
                    group.workloads.push(workload);
                }
                if *left > 0 {
                    (*left, group.existing) = (*left - 1, group.existing + 1);
                } else {
                    let name = format!("{}-planned-{}", key.name, group.new.len());
                    let mut pod = pod.clone();
                    let claims =
                        add_volumes(&mut pod, object, first.ordinal.unwrap_or(0).saturating_add(number));
                    self.volume_claims.extend(claims.into_iter().map(|claim| (namespace.to_owned(), claim)));
                    if group.is_hand_written && group.existing == 0 {
                        restate_affinity(&mut pod, &position);
                    }
                    exclusive.iter().for_each(|rule| make_exclusive(&mut pod, rule, &position));
                    group.new.push(admit(pod, &name, &position, &key, admission, &mut self.warnings)?);
                }
            }
        }
        Ok(())
    }

    fn warn_unless_opted_in(&mut self, pod: &Pod, domain: &Key, admission: &Admission) {
        let warning = format!(
            "the ComputeDomain {domain} is placed like this only by Cliquet, once its namespace has the label {}=true",
            label::PLACE_CLAIMS
        );
        let has_chosen = pod.annotations().contains_key(annotation::PLACEMENT)
            || admission.placing_namespaces.contains(&domain.namespace);
        if !has_chosen && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// Gives a StatefulSet's Pod its volumes, and returns their claims.
fn add_volumes(pod: &mut Pod, workload: &Value, ordinal: u32) -> Vec<Value> {
    let name_of = |it: &Value| it["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let templates = workload["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    let claims = templates.map(|template| {
        let claim_name = format!("{}-{}-{ordinal}", name_of(template), name_of(workload));
        let claim = json!({"metadata": {"name": claim_name}, "spec": template["spec"]});
        let source = PersistentVolumeClaimVolumeSource { claim_name, read_only: None };
        let volume = Volume { persistent_volume_claim: Some(source), ..Volume::default() };
        pod.spec.get_or_insert_default().volumes.get_or_insert_default().push(volume);
        claim
    });
    claims.collect()
}

fn batches(
    object: &Value,
    workloads: Registry,
    claims_a_domain: impl Fn(&PodSpec) -> bool,
) -> Result<Vec<Batch>> {
    let (mut object, name) =
        (object.clone(), ["name", "generateName"].iter().find_map(|it| object["metadata"][it].as_str()));
    let Some(mut kind) = workloads.kind_of(&object) else {
        return index_in(&object).map_or(Ok(Vec::new()), |place| {
            Err(anyhow!("it has the index in {place}, but plan does not know its kind"))
        });
    };
    let templates = kind.templates(&object);
    let is_assembled_with_index = kind.is_assembled() && index_in(&object).is_some();
    let joins = |template: &Template| {
        template.intent(&object) != Ok(None)
            || template.read(&object).is_ok_and(|it| it.spec.iter().any(&claims_a_domain))
    };
    if !is_assembled_with_index && !templates.iter().any(joins) {
        return Ok(Vec::new());
    }
    for template in &templates {
        // A role whose template cannot be read would count for nothing.
        let mut pod = template.pod(&object);
        drop_nulls(&mut pod);
        check_quotes(&pod)?;
        let pod: Pod = serde_path_to_error::deserialize(&pod).context("a Pod template is malformed")?;
        pod.spec.iter().try_for_each(check_gpus)?;
    }
    drop_nulls(&mut object);
    check_counts("", &object)?;
    if kind.name == "Pod" {
        let pod = Pod::deserialize(&object)?;
        return Ok(vec![(
            PodTemplateSpec { metadata: Some(pod.metadata.clone()), spec: pod.spec.clone() },
            workloads.position_of(&pod),
            1,
            Vec::new(),
        )]);
    } else if kind.name == "CronJob" {
        (object, kind) =
            (object["spec"]["jobTemplate"].take(), workloads.get("batch", "Job").unwrap_or(kind));
    }
    ensure!(kind.is_sized(), "plan cannot tell which Pods a {} would have", kind.name);
    // A queue such as Kueue has its workloads created suspended.
    json_patch::merge(
        &mut object,
        &json!({"spec": {"suspend": null, "runPolicy": {"suspend": null}}, "status": null}),
    );
    let (workload, mut batches) = (kind.id(name.unwrap_or_default()), Vec::new());
    let roles = kind.roles(&object);
    ensure!(
        !roles.iter().any(|role| role.is_on_demand),
        "plan cannot tell when a {} would make its Pods",
        kind.name
    );
    let total = roles
        .iter()
        .map(|role| u64::from(role.replicas) * u64::from(role.pods.max(1)))
        .fold(0, u64::saturating_add);
    ensure!(total <= MAX_PODS as u64, "its {total} Pods are over the limit of {MAX_PODS}");
    for role in roles {
        // Each Pod is a copy, so it keeps only what placement reads.
        let template = PodTemplateSpec::deserialize(Skimmed::<OfPod>::deserialize(json!(role.template))?.0)?;
        let bytes = json!(template).to_string().len() as u64 * total;
        ensure!(bytes <= MAX_BYTES as u64, "its Pods would take over the limit of {} MiB", MAX_BYTES >> 20);
        for replica in 0..role.replicas {
            let first = role.position(workload.clone(), kind.replica_name(&object, &role, replica), 0);
            batches.push((template.clone(), first, role.pods, role.exclusive.clone()));
        }
    }
    Ok(batches)
}

/// The API server would refuse a count that is no number, where the planner would take its default.
fn check_counts(pointer: &str, value: &Value) -> Result<()> {
    children(pointer, value).into_iter().try_for_each(|(pointer, child)| match pointer.rsplit('/').next() {
        Some("replicas" | "parallelism" | "completions" | "size" | "numOfHosts") if !child.is_u64() => {
            bail!(
                "{} is {}, and must be a whole number without quotes",
                field_name(&pointer),
                excerpt(&child.to_string())
            )
        }
        Some(
            "metadata" | "labels" | "annotations" | "selector" | "nodeSelector" | "volumes" | "affinity",
        ) => Ok(()),
        _ => check_counts(&pointer, child),
    })
}

fn admit(
    mut pod: Pod,
    name: &str,
    position: &Position,
    domain: &Key,
    admission: &Admission,
    warnings: &mut Vec<String>,
) -> Result<Value> {
    let spec = pod.spec.get_or_insert_default();
    let class =
        match (&admission.priorities, spec.priority_class_name.as_deref().filter(|name| !name.is_empty())) {
            (None, _) => None,
            (Some(all), None) => all.iter().find(|class| class.global_default == Some(true)),
            (Some(all), Some(name)) => Some(
                all.iter()
                    .find(|it| it.name_any() == name)
                    .with_context(|| format!("there is no PriorityClass {name:?}"))?,
            ),
        };
    (spec.priority, spec.preemption_policy) =
        (class.map(|it| it.value), class.and_then(|it| it.preemption_policy.clone()));
    // An owner of no known kind that stands for its gang, and the label from which its Pods' ranks are read.
    let annotations = pod.metadata.annotations.as_ref();
    let intent = Intent::parse(annotations)?;
    let is_hand_written = intent.is_none();
    let asked = intent.map_or_else(|| Intent::parse_hand_written(annotations), Ok)?.gang;
    let scope =
        asked.or(admission.policy.gang).unwrap_or(admission.policy.workloads.gang_of(&position.workload));
    let Position { workload, unit, replica, .. } = position;
    let (kind, gang) = match scope {
        GangScope::Workload => (&*workload.kind, workload.name.clone()),
        GangScope::Replica => (
            &*workload.kind,
            format!("{}, replica {}", workload.name, [unit, replica].map(String::as_str).join(" ").trim()),
        ),
        GangScope::Domain => ("ComputeDomain", domain.name.clone()),
    };
    let owner = json!({"apiVersion": "plan.cliquet.dev/v1", "kind": kind, "name": gang, "uid": "plan", "controller": true});
    let labels = json!({"apps.kubernetes.io/pod-index": position.rank.map(|it| it.to_string())});
    let is_replica = scope == GangScope::Replica && pod.spec.iter().any(has_clique_affinity);
    let is_alone =
        is_hand_written && (is_replica || asked.or(admission.policy.gang) == Some(GangScope::Domain));
    let mut raw = json!(pod);
    json_patch::merge(
        &mut raw,
        &json!({"metadata": {"name": name, "ownerReferences": [owner], "labels": labels, "annotations": {annotation::GANG: if is_alone { "domain" } else { "workload" }}}}),
    );
    let mutation = match is_hand_written {
        true => hold(&Pod::deserialize(&raw)?, raw.clone(), &admission.policy)?,
        false => mutate(&Pod::deserialize(&raw)?, raw.clone(), None, name, &admission.policy)?,
    };
    json_patch::patch(&mut raw, &mutation.patch)?;
    if !is_hand_written {
        raw["metadata"]["labels"][label::DOMAIN] = json!(domain.name);
    }
    // That owner has no subgroups, so a segment that follows them is given as a group by itself.
    if position.extra_leaders > 0 && raw["metadata"]["annotations"][annotation::SEGMENT_SIZE].is_string() {
        let unsplit = json!({annotation::SEGMENT_SIZE: null, annotation::SIZE: null});
        json_patch::merge(&mut raw["metadata"]["annotations"], &unsplit);
    }
    warnings.extend(
        mutation.warnings.into_iter().filter(|warning| !warnings.contains(warning)).collect::<Vec<_>>(),
    );
    Ok(raw)
}

impl Group {
    /// Its new Pods. They state their number, which the allocator would read from their owners.
    pub fn into_pods(mut self) -> impl Iterator<Item = Value> {
        if self.is_hand_written {
            state_sizes(&mut self.new, self.existing);
        }
        let size = (self.new.len() + self.existing).to_string();
        self.new.into_iter().map(move |mut pod| {
            let stated = &mut pod["metadata"]["annotations"][annotation::SIZE];
            if stated.is_null() {
                *stated = json!(size);
            }
            pod
        })
    }
}

#[cfg(test)]
mod tests {
    use cliquet_simulation::build::{Json, indexed, stateful_set};

    use super::*;

    #[test]
    fn too_many_pods_and_too_many_bytes_are_refused_before_any_is_made() {
        let refusal = |pods, template| {
            batches(&stateful_set("g", pods, &template), Registry::default(), |_| false)
                .err()
                .map(|it| it.to_string())
        };
        assert_eq!(refusal(MAX_PODS, indexed(0, 4)), None);
        assert!(refusal(MAX_PODS + 1, indexed(0, 4)).unwrap().contains("Pods are over the limit"));
        let bulky = indexed(0, 4).annotated("note", "x".repeat(MAX_BYTES / 1000));
        assert!(refusal(1000, bulky).unwrap().contains("MiB"));
    }

    #[test]
    fn exclusive_replicas_and_subgroups_are_kept_together_and_apart_as_their_controller_would() {
        let group = json!({"size": 5, "subGroupPolicy": {"subGroupSize": 2}, "workerTemplate": indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2)});
        let set = cliquet_simulation::build::object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s")
            .annotated("leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology", "rack")
            .with(json!({"spec": {"replicas": 2, "leaderWorkerTemplate": group}}));
        let admission = Admission {
            namespace: "team".into(),
            priorities: None,
            policy: Policy::default(),
            placing_namespaces: Vec::new(),
        };
        let mut groups = Groups::default();
        groups.add(&set, &admission, &Snapshot::default()).unwrap();
        let mut keys = BTreeMap::<_, usize>::new();
        for group in groups.all.values() {
            let key = |pod: &Value| {
                pod["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/subgroup-key"].to_string()
            };
            assert!(group.new.iter().all(|pod| key(pod) == key(&group.new[0])
                && pod["spec"]["affinity"]["podAntiAffinity"].is_object()));
            keys.insert(key(&group.new[0]), group.new.len());
        }
        let mut sizes = Vec::from_iter(keys.into_values());
        sizes.sort();
        assert_eq!(sizes, [2, 2, 3, 3]);
    }
}
