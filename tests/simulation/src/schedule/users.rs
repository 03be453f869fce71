//! Workloads that come and go, and the controllers and the scheduler that act on them.

use cliquet_api::claims::{claim_spec, direct_allocation};
use cliquet_api::names::{GPU, TEMPLATE_CLASS, TEMPLATE_DEVICE, annotation, label};
use cliquet_api::resources::AllocationMode;
use cliquet_planner::model::Kind;
use fastrand::Rng;
use serde_json::{Value, json};

use super::Schedule;
use super::gangs::owner_kind;
use crate::brute_force::needs_template_device;
use crate::build::*;
use crate::controllers::pods_of;
use crate::world::Cluster;

pub(super) const HAND_WRITTEN: &str = "mine";

/// Few, so that a domain's name comes back while the last of that name is on its way out.
const GROUPS: usize = 4;

/// Gives each node a local volume and some a label, and protects some groups from preemption.
pub(super) fn furnish(world: &mut Cluster, rng: &mut Rng) {
    for node in Vec::from_iter(world.all(Kind::Node).map(|node| node.name().to_owned())) {
        local_volume(&node).into_iter().for_each(|object| world.create(object));
        world.patch(Kind::Node, &node, json!({"metadata": {"labels": {"fast": rng.bool().to_string()}}}));
    }
    for name in (0..GROUPS).filter(|_| rng.u8(..4) == 0).map(|index| format!("g{index}")) {
        let spec = json!({"selector": {"matchLabels": {"app": name}}});
        world.create(object("policy/v1", "PodDisruptionBudget", &name).with(json!({"spec": spec})));
    }
}

impl Schedule {
    fn new_group(&mut self, name: &str) -> Vec<Value> {
        let (count, gpus) = (self.rng.usize(1..=3), [1, 2, 2, 4, 4][self.rng.usize(..5)]);
        let priority = self.rng.usize(..6).saturating_sub(3);
        self.top_priority = self.top_priority.max(priority);
        let constraint = match self.rng.u8(..6) {
            0 => json!({"spec": {"nodeSelector": {"fast": "true"}}}),
            1 => pod_affinity("podAntiAffinity", label::HOSTNAME, json!({"matchLabels": {"app": name}})),
            _ => json!({}),
        };
        let recovery = [None, Some("replace"), Some("move"), Some("move")][self.rng.usize(..4)];
        // Hours apart and never a day, so that what is saved and lent does not change while a schedule runs.
        let duration =
            Some(self.world.version() * 37 % 1009).filter(|it| it % 4 != 0).map(|it| format!("{it}h"));
        let template = indexed(&name[1..], gpus)
            .with(json!({"metadata": {"annotations": {annotation::EXPECTED_DURATION: duration}}}))
            .annotated(annotation::WAIT_FOR_PEERS, self.rng.u8(..4) == 0 && !self.world.has_nvidias_driver())
            .annotated(annotation::SPARES, u8::from(self.rng.u8(..6) == 0))
            .with(json!({"metadata": {"annotations": {annotation::RECOVERY: recovery}}, "spec": {"priority": priority}}))
            .with(constraint);
        if self.rng.u8(..4) == 0 {
            return self.new_hand_written_group(name, count, template);
        } else if self.rng.u8(..3) == 0 {
            let (size, serial) = (self.rng.usize(1..=2), self.world.version());
            let template = template.annotated(annotation::SEGMENT_SIZE, size);
            let mut set = stateful_set(&format!("{name}x{serial}"), size + count, &template);
            set["spec"]["template"]["metadata"]["labels"]["app"] = json!(name);
            self.world.create(set.clone());
            return pods_of(&set);
        }
        let set = stateful_set(name, count, &template.annotated(annotation::SIZE, count));
        let mut pods = pods_of(&set);
        // With its owner, a group keeps its place while it has no Pod.
        self.rng.bool().then(|| self.world.create(set));
        if self.rng.u8(..4) == 0 {
            let last = &mut pods[count - 1]["spec"];
            last["nodeSelector"] = json!({"fast": "true"});
            last["containers"][0]["resources"]["limits"][GPU] = json!(self.rng.u32(1..=4).to_string());
        }
        if self.rng.u8(..6) == 0 {
            let node = &self.nodes[self.rng.usize(..self.nodes.len())].name;
            pods[0]["spec"]["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": node}}]);
        }
        pods
    }

    /// Its Pods are tied by clique affinity, by a segment size, or by nothing.
    fn new_hand_written_group(&mut self, group: &str, count: usize, mut template: Value) -> Vec<Value> {
        let (shape, size, serial) = (self.rng.u8(..3), self.rng.usize(1..=2), self.world.version());
        let name = format!("{group}{}{serial}", if shape == 0 { 'x' } else { 'h' });
        let domain = format!("{HAND_WRITTEN}-{name}");
        let channel = claiming(&format!("{domain}-channel"));
        template["spec"]["resourceClaims"] = channel["spec"]["resourceClaims"].clone();
        template["spec"]["containers"][0]["resources"]["claims"] =
            channel["spec"]["containers"][0]["resources"]["claims"].clone();
        let unset = json!({annotation::INDEX: null, annotation::WAIT_FOR_PEERS: null});
        let template = template.with(json!({"metadata": {"annotations": unset, "labels": {"set": name}}}));
        let mut set = match shape {
            0 => stateful_set(&name, size + count, &template.annotated(annotation::SEGMENT_SIZE, size)),
            1 => stateful_set(
                &name,
                count,
                &template.with(pod_affinity(
                    "podAffinity",
                    label::CLIQUE,
                    json!({"matchLabels": {"set": name}}),
                )),
            ),
            _ => stateful_set(&name, count, &template),
        };
        set["spec"]["template"]["metadata"]["labels"]["app"] = json!(group);
        self.world.create(hand_written(&domain, 0, "Single"));
        self.world.create(set.clone());
        pods_of(&set)
    }

    pub(super) fn act_as_user(&mut self) {
        let name = format!("g{}", self.rng.usize(..GROUPS));
        let exists = self.wanted.keys().any(|pod| pod.starts_with(&name));
        match self.rng.u8(..12) {
            ..6 if !exists => {
                let pods = self.new_group(&name);
                self.wanted.extend(pods.into_iter().map(|pod| (pod.name().to_owned(), pod)));
            }
            6 | 9 | 10 => self.end_groups(&name),
            7 => self.join_hand_written_domain(),
            8 => drop(self.wanted.insert(
                "plain".to_owned(),
                pod("plain", &plain(0)).with(json!({"spec": {"nodeName": "rack1-node1"}})),
            )),
            _ => {}
        }
    }

    fn end_groups(&mut self, prefix: &str) {
        self.wanted.retain(|pod, _| !pod.starts_with(prefix));
        let owners =
            self.world.all(owner_kind()).map(|it| it.name().to_owned()).filter(|it| it.starts_with(prefix));
        Vec::from_iter(owners).iter().for_each(|name| self.world.delete(owner_kind(), name));
    }

    /// As a scheduler with stale slices would, it takes any node.
    fn join_hand_written_domain(&mut self) {
        let Some(domain) = self.world.get(Kind::ComputeDomain, HAND_WRITTEN) else {
            return self.world.create(hand_written(HAND_WRITTEN, 0, "Single"));
        };
        self.serial += 1;
        let (uid, name) = (domain["metadata"]["uid"].text().to_owned(), format!("bare-{}", self.serial));
        let node = &self.nodes[self.rng.usize(..self.nodes.len())].name;
        if self.world.is_channel_taken(node) && self.world.has_nvidias_driver() {
            return;
        }
        let spec = json!({"nodeName": node, "resourceClaims": [{"name": "imex", "resourceClaimName": name}]});
        self.world.create(pod(&name, &plain(0)).with(json!({"spec": spec})));
        let owner = &self.world.get(Kind::Pod, &name).expect("it was just made")["metadata"]["uid"];
        let mut allocation = direct_allocation(&uid, node);
        allocation["devices"]["results"][0]["device"] = json!(TEMPLATE_DEVICE);
        self.world.create(object("resource.k8s.io/v1", "ResourceClaim", &name).with(json!({
            "metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": owner}]},
            "spec": claim_spec(TEMPLATE_CLASS, &uid, AllocationMode::Single),
            "status": {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": name, "uid": owner}]},
        })));
    }

    pub(super) fn run_controllers(&mut self, pace: u8) {
        let missing: Vec<_> = self
            .wanted
            .values()
            .filter(|pod| self.world.get(Kind::Pod, pod.name()).is_none())
            .cloned()
            .collect();
        for pod in missing {
            if self.happens(pace) {
                let name = pod.name().to_owned();
                self.world.create(pod);
                self.note_new_pod(&name);
            }
        }
        let names = self.world.all(Kind::Pod).map(Json::name);
        let unwanted = names
            .filter(|name| !self.wanted.contains_key(*name) && (name.starts_with('g') || *name == "plain"));
        for name in unwanted.map(str::to_owned).collect::<Vec<_>>() {
            self.happens(pace).then(|| self.delete_pod(&name));
        }
        for (kind, key) in std::mem::take(&mut self.world.todo) {
            let is_kubelets = kind == Kind::Pod
                && self.world.get(kind, &key.name).is_some_and(|it| it["spec"]["nodeName"].is_string());
            if !self.happens(pace) {
                self.world.todo.insert((kind, key));
            } else if self.is_refused_by_scheduler(kind, &key.name) {
                self.world.refuse_to_bind(&key.name);
                // The scheduler tries again as the cluster changes.
                self.world.todo.insert((kind, key));
            } else if !is_kubelets && kind != Kind::Clique {
                self.world.react(kind, &key);
            }
        }
    }

    fn is_refused_by_scheduler(&self, kind: Kind, name: &str) -> bool {
        let unbound =
            self.world.get(kind, name).filter(|it| kind == Kind::Pod && it["spec"]["nodeName"].is_null());
        let pin = unbound.and_then(|pod| pod["metadata"]["annotations"][annotation::NODE].as_str());
        pin.zip(unbound).is_some_and(|(node, pod)| {
            !self.has_room_on(node, pod) || (needs_template_device(pod) && self.world.is_channel_taken(node))
        })
    }

    pub(super) fn delete_pod(&mut self, name: &str) {
        if self.world.get(Kind::Pod, name).is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            self.world.delete(Kind::Pod, name);
        }
    }

    pub(super) fn user_pods(&self) -> Vec<String> {
        self.world
            .all(Kind::Pod)
            .map(Json::name)
            .filter(|name| !name.starts_with("daemon-"))
            .map(str::to_owned)
            .collect()
    }

    pub(super) fn end_workloads(&mut self) {
        self.end_groups("");
        self.user_pods().iter().for_each(|name| self.delete_pod(name));
    }
}
