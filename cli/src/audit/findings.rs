//! Who holds a channel without asking for one, and who asks for one and has none. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::containers::{all_containers, channel_containers};
use cliquet_api::intent::Intent;
use cliquet_api::names::POD_CLAIM;
use cliquet_api::names::annotation::{CONTAINERS, INDEX};
use cliquet_api::workloads::templates::{Template, controller};
use cliquet_api::workloads::{Registry, WorkloadKind};
use cliquet_planner::report::ailments::AilingGroup;
use k8s_openapi::api::core::v1::{Pod, PodResourceClaim};
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::upgrade::Affected;

/// The uid of a domain, by the namespace and name of a claim or template for its channel.
pub type Channels = BTreeMap<(String, String), String>;

#[derive(Default)]
pub struct Snapshot {
    /// Those that have not ended, and have the index or a claim.
    pub pods: Vec<Pod>,
    pub kinds: Registry,
    pub claims: Channels,
    pub templates: Channels,
    /// By uid, what each Pod that [lacks the index](Snapshot::lacks_index) was made from.
    pub workloads: BTreeMap<String, Value>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub pods_with_channel: usize,
    /// Of those, the ones whose workload names the claim itself, and so keeps it.
    pub pods_with_own_claim: usize,
    pub would_lose_channel: Vec<Loss>,
    pub missed_webhook: Vec<Miss>,
    pub affected: BTreeSet<Affected>,
    /// The kinds in which those could not be looked for.
    pub unread: Vec<String>,
    /// It is `None` for a user who may not read the whole cluster.
    pub ailing: Option<Vec<AilingGroup>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Loss {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// As kubectl takes it.
    pub resource: String,
    pub pods: Vec<String>,
    /// The one that keeps its Pods together with those that they share a domain with today.
    pub index: i32,
    /// A JSON patch. It is empty if the workload has the index, and only its Pods are older.
    pub patch: Vec<Value>,
    /// Whether the patch has to go into its manifest, because it would do nothing for Pods that exist.
    pub must_be_recreated: bool,
    /// The number of replicas of one that would roll. Its first new Pod would wait for room for all.
    pub replicas: Option<u64>,
    /// The kind and name of an owner that may undo the patch.
    pub managed_by: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Miss {
    pub namespace: String,
    pub pod: String,
    pub reason: String,
}

impl Findings {
    pub fn is_clean(&self) -> bool {
        self.would_lose_channel.is_empty() && self.missed_webhook.is_empty() && self.affected.is_empty()
    }
}

fn entries(pod: &Pod) -> impl Iterator<Item = &PodResourceClaim> {
    pod.spec.iter().flat_map(|spec| &spec.resource_claims).flatten()
}

fn intent(pod: &Pod) -> Option<Intent> {
    Intent::parse(Some(pod.annotations())).ok().flatten()
}

impl Snapshot {
    /// A Pod's entry for a channel, and the uid of the domain.
    fn channel<'a>(&'a self, pod: &'a Pod) -> Option<(&'a str, &'a str)> {
        let key = |name: &Option<String>| Some((pod.namespace()?, name.clone()?));
        let statuses = || pod.status.iter().flat_map(|it| &it.resource_claim_statuses).flatten();
        entries(pod).find_map(|entry| {
            let made = statuses().filter(|it| it.name == entry.name).map(|it| &it.resource_claim_name);
            let claimed =
                made.chain([&entry.resource_claim_name]).find_map(|name| self.claims.get(&key(name)?));
            let domain =
                claimed.or_else(|| self.templates.get(&key(&entry.resource_claim_template_name)?))?;
            Some((entry.name.as_str(), domain.as_str()))
        })
    }

    pub fn lacks_index(&self, pod: &Pod) -> bool {
        !pod.annotations().contains_key(INDEX) && self.channel(pod).is_some()
    }

    fn miss(&self, pod: &Pod) -> Option<Miss> {
        let has_claim = self.channel(pod).is_some() || entries(pod).any(|entry| entry.name == POD_CLAIM);
        let asked = Intent::parse(Some(pod.annotations())).transpose()?;
        let spec = pod.spec.as_ref()?;
        let reason = match asked.and_then(|intent| channel_containers(spec, &intent)) {
            Ok(containers) if containers.is_empty() || has_claim => return None,
            Ok(_) => "it has the index but no channel claim; recreate it".to_owned(),
            Err(error) => format!("its replacement will be refused: {error}"),
        };
        Some(Miss { namespace: pod.namespace()?, pod: pod.name_any(), reason })
    }
}

/// The indexes of one namespace, by the uid of the domain that each stands for today.
#[derive(Default)]
struct Indexes<'a> {
    of_domain: BTreeMap<&'a str, i32>,
    taken: BTreeSet<i32>,
}

impl<'a> Indexes<'a> {
    fn choose(&mut self, domain: &'a str) -> i32 {
        *self
            .of_domain
            .entry(domain)
            .or_insert_with(|| (0..).find(|index| self.taken.insert(*index)).unwrap_or_default())
    }
}

pub fn findings(snapshot: &Snapshot) -> Findings {
    let (mut found, mut indexes) = (Findings::default(), BTreeMap::<_, Indexes>::new());
    for pod in &snapshot.pods {
        let (domain, known) =
            (snapshot.channel(pod).map(|(_, domain)| domain), indexes.entry(pod.namespace()).or_default());
        found.pods_with_channel += usize::from(domain.is_some());
        found.missed_webhook.extend(snapshot.miss(pod));
        let index = intent(pod).map(|intent| intent.index);
        known.taken.extend(index);
        known.of_domain.extend(domain.zip(index));
    }
    let mut losses = BTreeMap::new();
    for pod in snapshot.pods.iter().filter(|pod| snapshot.lacks_index(pod)) {
        let workload = pod.uid().and_then(|uid| snapshot.workloads.get(&uid));
        let (Some((entry, domain)), Some(workload)) = (snapshot.channel(pod), workload) else { continue };
        let Some(kind) = snapshot.kinds.kind_of(workload) else { continue };
        if is_written_by_hand(workload, kind, entry) {
            found.pods_with_own_claim += 1;
            continue;
        }
        let id = (pod.namespace(), kind.name, workload["metadata"]["name"].as_str());
        let index = || indexes.entry(pod.namespace()).or_default().choose(domain);
        losses.entry(id).or_insert_with(|| loss(workload, kind, pod, entry, index)).pods.push(pod.name_any());
    }
    Findings { would_lose_channel: losses.into_values().collect(), ..found }
}

/// A bare Pod's manifest is known only if kubectl has noted it.
fn is_written_by_hand(workload: &Value, kind: &WorkloadKind, entry: &str) -> bool {
    let applied =
        workload["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].as_str();
    let applied: Value = applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let source = if kind.name == "Pod" { &applied } else { workload };
    let pods: Vec<_> =
        kind.templates(source).iter().filter_map(|template| template.read(source).ok()).collect();
    pods.iter().flat_map(entries).any(|it| it.name == entry)
}

fn loss(workload: &Value, kind: &WorkloadKind, pod: &Pod, entry: &str, index: impl FnOnce() -> i32) -> Loss {
    let templates = kind.templates(workload);
    let stated = templates.iter().find_map(|template| template.intent(workload).ok()?);
    let index = stated.map_or_else(index, |intent| intent.index);
    let has_entry = |it: &&k8s_openapi::api::core::v1::Container| {
        it.resources.iter().flat_map(|it| &it.claims).flatten().any(|claim| claim.name == entry)
    };
    let holders: Vec<_> =
        pod.spec.iter().flat_map(all_containers).filter(has_entry).map(|it| it.name.as_str()).collect();
    let unannotated = templates.iter().filter(|template| template.intent(workload) == Ok(None));
    let name_of = |it: &Value| {
        format!("{}/{}", it["kind"].as_str().unwrap_or_default(), it["name"].as_str().unwrap_or_default())
    };
    Loss {
        namespace: pod.namespace().unwrap_or_default(),
        kind: kind.name.to_owned(),
        name: workload["metadata"]["name"].as_str().unwrap_or_default().to_owned(),
        resource: format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').to_owned(),
        pods: Vec::new(),
        index,
        patch: unannotated
            .flat_map(|template| annotate(workload, template, index, &holders, templates.len() == 1))
            .collect(),
        must_be_recreated: ["Pod", "Job", "JobSet"].contains(&kind.name),
        replicas: workload["spec"]["replicas"]
            .as_u64()
            .filter(|_| workload["spec"]["strategy"]["type"] != "Recreate"),
        managed_by: controller(workload).map(name_of),
    }
}

/// Of several templates, only those with GPUs get the index. A sole one with none gets its containers named.
fn annotate(
    workload: &Value,
    template: &Template,
    index: i32,
    holders: &[&str],
    is_sole: bool,
) -> Vec<Value> {
    let spec = template.read(workload).ok().and_then(|pod| pod.spec).unwrap_or_default();
    let mut wanted = BTreeMap::from([(INDEX, index.to_string())]);
    if channel_containers(&spec, &Intent::default()).is_ok_and(|all| all.is_empty()) {
        if !is_sole {
            return Vec::new();
        }
        wanted.extend((!holders.is_empty()).then(|| (CONTAINERS, holders.join(","))));
    }
    let add = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
    let exists = |path: &str| workload.pointer(path).is_some_and(Value::is_object);
    let annotations = template.annotations();
    if exists(&annotations) {
        wanted
            .into_iter()
            .map(|(key, value)| add(format!("{annotations}/{}", key.replace('/', "~1")), json!(value)))
            .collect()
    } else if exists(&template.metadata) {
        vec![add(annotations, json!(wanted))]
    } else {
        vec![add(template.metadata.clone(), json!({"annotations": wanted}))]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(gpus: u32) -> Value {
        json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]}})
    }

    fn add_pod(
        snapshot: &mut Snapshot,
        name: &str,
        domain: Option<&str>,
        index: Option<&str>,
        workload: Value,
    ) {
        let mut pod = template(4);
        pod["metadata"] = json!({"namespace": "fn", "name": name, "uid": name, "annotations": index.map(|it| json!({INDEX: it}))});
        if let Some(domain) = domain {
            pod["spec"]["resourceClaims"] = json!([{"name": "imex", "resourceClaimTemplateName": domain}]);
            pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": "imex"}]);
            snapshot.templates.insert(("fn".to_owned(), domain.to_owned()), format!("uid-of-{domain}"));
        }
        snapshot.pods.push(serde_json::from_value(pod).unwrap());
        snapshot.workloads.insert(name.to_owned(), workload);
    }

    fn deployment(name: &str, template: Value) -> Value {
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"template": template}})
    }

    #[test]
    fn pods_that_share_a_domain_today_are_given_one_index_and_others_an_unused_one() {
        let mut snapshot = Snapshot::default();
        add_pod(&mut snapshot, "annotated", Some("first"), Some("0"), Value::Null);
        for (name, domain) in [("a", "second"), ("b", "first"), ("c", "second"), ("d", "third")] {
            add_pod(&mut snapshot, name, Some(domain), None, deployment(name, template(4)));
        }
        let indexes: Vec<_> = findings(&snapshot).would_lose_channel.iter().map(|loss| loss.index).collect();
        assert_eq!(indexes, [1, 0, 1, 2]);
    }

    #[test]
    fn the_patch_skips_a_launcher_and_names_the_containers_of_a_pod_without_gpus() {
        let specs = json!({"Launcher": {"template": template(0)}, "Worker": {"template": template(4)}});
        let job = json!({"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "j"}, "spec": {"mpiReplicaSpecs": specs}});
        let mut snapshot = Snapshot::default();
        add_pod(&mut snapshot, "agent", Some("d"), None, deployment("agent", template(0)));
        add_pod(&mut snapshot, "worker", Some("d"), None, job);
        let patches: Vec<_> =
            findings(&snapshot).would_lose_channel.into_iter().flat_map(|loss| loss.patch).collect();
        assert_eq!(
            patches,
            [
                json!({"op": "add", "path": "/spec/template/metadata", "value": {"annotations": {INDEX: "0", CONTAINERS: "main"}}}),
                json!({"op": "add", "path": "/spec/mpiReplicaSpecs/Worker/template/metadata", "value": {"annotations": {INDEX: "0"}}}),
            ]
        );
    }

    #[test]
    fn an_index_that_only_the_old_webhook_takes_is_found_although_its_pod_has_a_channel() {
        let mut snapshot = Snapshot::default();
        add_pod(&mut snapshot, "named", Some("d"), Some("first"), Value::Null);
        add_pod(&mut snapshot, "missed", None, Some("1"), Value::Null);
        add_pod(&mut snapshot, "fine", Some("d"), Some("1"), Value::Null);
        let missed = findings(&snapshot).missed_webhook;
        assert_eq!(missed.iter().map(|it| &it.pod).collect::<Vec<_>>(), ["named", "missed"]);
        assert!(missed[0].reason.contains("\"first\""), "{missed:?}");
    }
}
