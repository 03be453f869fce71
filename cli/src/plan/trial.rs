//! A snapshot with what manifests would bring about. No I/O.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cliquet_api::domain::generated_domain;
use cliquet_api::names::GATE;
use cliquet_api::workloads::Registry;
use cliquet_api::workloads::templates::describe;
use cliquet_inject::Manifest;
use cliquet_planner::model::{Key, Kind, Object};
use cliquet_planner::report::{Forecast, QuotaTrial};
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::{Settings, forecast};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::placement::{Outcome, Placement};
use super::pods::{Admission, Groups};

/// What a Pod may name, and the same manifests may bring along.
const INPUTS: [Kind; 4] =
    [Kind::ComputeDomain, Kind::ResourceClaim, Kind::ResourceClaimTemplate, Kind::PersistentVolumeClaim];

pub struct Trial {
    cluster: Snapshot,
    now: Timestamp,
    /// Those that are the allocator's to place all wait, until it has been asked.
    pub placements: Vec<Placement>,
    pub warnings: Vec<String>,
}

/// Adds an object as the newest of all, unless the cluster has one of its name.
pub fn suppose(
    cluster: &mut Snapshot,
    kind: Kind,
    namespace: &str,
    mut object: Value,
    now: Timestamp,
    serial: usize,
) -> Result<()> {
    let key = Key::new(namespace, object["metadata"]["name"].as_str().context("it has no name")?);
    let version = (u64::MAX / 2 + serial as u64).to_string();
    let metadata = json!({"namespace": namespace, "uid": format!("planned {kind:?} {key}"), "resourceVersion": version, "creationTimestamp": now});
    json_patch::merge(&mut object, &json!({"metadata": metadata}));
    if !cluster.has(kind, &key) {
        cluster.apply(Object::read(kind, &object, Registry::default())?);
    }
    Ok(())
}

impl Trial {
    /// `edit` may change each new Pod.
    pub fn of(
        manifests: &[Manifest],
        mut cluster: Snapshot,
        admission: &Admission,
        edit: impl Fn(&mut Value, &Snapshot),
    ) -> Result<Self> {
        let (mut groups, now) = (Groups::default(), Timestamp::now());
        let input_kind =
            |it: &Manifest| INPUTS.into_iter().find(|kind| it.object["kind"] == kind.resource().kind);
        let (inputs, workloads): (Vec<_>, Vec<_>) = manifests.iter().partition(|it| input_kind(it).is_some());
        for manifest @ Manifest { origin, object } in inputs.into_iter().chain(workloads) {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&admission.namespace);
            match input_kind(manifest) {
                Some(kind) => suppose(&mut cluster, kind, namespace, object.clone(), now, 0),
                None => groups.add(object, admission, &cluster),
            }
            .with_context(|| format!("{origin}: {}", describe(object)))?;
        }
        for (namespace, claim) in groups.volume_claims {
            suppose(&mut cluster, Kind::PersistentVolumeClaim, &namespace, claim, now, 0)?;
        }
        let (mut placements, mut quotas) = (Vec::new(), QuotaTrial::default());
        let mut all: Vec<_> = groups.all.into_iter().collect();
        all.sort_by_key(|(_, group)| group.order);
        for (serial, (key, group)) in all.into_iter().enumerate() {
            let is_ours = |pod: &Value| pod["spec"]["schedulingGates"] == json!([{"name": GATE}]);
            let outcome = match group.new.iter().all(is_ours) {
                _ if group.new.is_empty() => Outcome::Exists,
                true => Outcome::Waits,
                false => Outcome::NotOurs,
            };
            let (workloads, pods, forecast) = (group.workloads.clone(), group.new.len(), Forecast::default());
            let is_new_domain = !cluster.has(Kind::ComputeDomain, &key);
            let mut refusal = None;
            if outcome == Outcome::Waits {
                suppose(
                    &mut cluster,
                    Kind::ComputeDomain,
                    &key.namespace,
                    generated_domain(&key.name),
                    now,
                    serial,
                )?;
                let (mut keys, existing) = (Vec::new(), group.existing);
                for mut pod in group.into_pods() {
                    edit(&mut pod, &cluster);
                    keys.extend(pod["metadata"]["name"].as_str().map(|name| Key::new(&key.namespace, name)));
                    suppose(&mut cluster, Kind::Pod, &key.namespace, pod, now, serial)?;
                }
                refusal = quotas.charge(&cluster, &workloads.concat(), &keys, existing, is_new_domain);
            }
            let Key { namespace, name: domain } = key;
            placements.push(Placement { namespace, domain, workloads, pods, outcome, forecast, refusal });
        }
        Ok(Self { cluster, now, placements, warnings: groups.warnings })
    }

    /// Asks the allocator's planner.
    pub fn foresee(&mut self, settings: &Settings) {
        let mut forecasts = BTreeMap::<_, Vec<_>>::new();
        let all = forecast(&mut self.cluster, settings, self.now);
        for it in all.into_iter().filter(|it| it.waiting > 0 || it.reason.is_some()) {
            forecasts.entry(it.domain.clone()).or_default().push(it);
        }
        let placements = std::mem::take(&mut self.placements).into_iter().flat_map(|it| {
            let own = forecasts
                .remove(&Key::new(&it.namespace, &it.domain))
                .filter(|_| it.outcome == Outcome::Waits);
            it.by_segment(own.unwrap_or_default())
        });
        self.placements = placements.collect();
    }
}
