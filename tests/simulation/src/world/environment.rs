//! The scheduler, the kubelets and the garbage collector, one reaction at a time.

use cliquet_api::claims::allocated_channel;
use cliquet_api::names::{POD_CLAIM, annotation};
use cliquet_planner::model::{Key, Kind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, LINGER, UNSCHEDULABLE};
use crate::build::{Json, rack_of, running_since};

impl Cluster {
    /// Does what the rest of Kubernetes does when an object has changed.
    pub fn react(&mut self, kind: Kind, key: &Key) {
        match (kind, self.get(kind, &key.name).cloned()) {
            (Kind::Pod, Some(pod)) => self.run_pod(key, &pod),
            (Kind::ComputeDomain, Some(domain)) if self.has_nvidias_driver() => {
                self.run_nvidia_controller(&domain)
            }
            // A Pod may have waited for its template, or have lost the claim that it had.
            (Kind::ResourceClaimTemplate, Some(_)) | (Kind::ResourceClaim, None) if self.makes_claims => {
                let unbound = self.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_null());
                let keys =
                    Vec::from_iter(unbound.map(|pod| (Kind::Pod, Key::new(&key.namespace, pod.name()))));
                self.todo.extend(keys);
            }
            (Kind::Clique, _) => {
                let (ledger, rack) =
                    (self.ledger(&key.name), usize::from_str_radix(&key.name[24..36], 16).unwrap_or(0));
                let in_rack = self
                    .nodes
                    .range_mut(format!("rack{rack}-")..)
                    .take_while(|(name, _)| rack_of(name) == rack);
                let names: Vec<_> =
                    in_rack.map(|(name, node)| (node.read(name, &ledger), name.clone()).1).collect();
                names.iter().for_each(|name| self.report(name));
                self.todo
                    .extend(std::mem::take(&mut self.unprepared).into_iter().map(|pod| (Kind::Pod, pod)));
            }
            (Kind::ResourceClaim, Some(claim)) => {
                let owner = &claim["metadata"]["ownerReferences"][0];
                let is_orphan = self
                    .get(Kind::Pod, owner["name"].text())
                    .is_none_or(|pod| pod["metadata"]["uid"] != owner["uid"]);
                let is_deleted = claim["metadata"]["deletionTimestamp"].is_string()
                    && claim["status"]["reservedFor"].is_null();
                let waiting = self.unprepared.take(&Key::new(&key.namespace, owner["name"].text()));
                self.todo.extend(waiting.map(|pod| (Kind::Pod, pod)));
                if (owner.is_object() && is_orphan) || is_deleted {
                    self.remove(kind, &key.name);
                }
            }
            _ => {}
        }
    }

    fn run_pod(&mut self, key: &Key, pod: &Value) {
        let (name, uid, annotations) =
            (pod.name(), pod["metadata"]["uid"].text(), &pod["metadata"]["annotations"]);
        let Some(node) = pod["spec"]["nodeName"].as_str() else {
            let has_claims = self.make_claims(pod);
            let (pin, is_gated) =
                (&annotations[annotation::NODE], !pod["spec"]["schedulingGates"].items().is_empty());
            return match annotations[UNSCHEDULABLE].is_string() {
                _ if is_gated || !has_claims || pin.is_null() || annotations[UNSCHEDULABLE] == "silently" => {
                }
                true => self.refuse_to_bind(name),
                false => self.bind(name, pin.text()),
            };
        };
        if pod["metadata"]["deletionTimestamp"].is_string() {
            if annotations[LINGER].is_null() {
                self.unprepare(node, uid);
                self.remove(Kind::Pod, name);
            }
        } else if pod["status"]["phase"].is_null() {
            if !self.prepare(pod, node) {
                self.unprepared.insert(key.clone());
                return;
            }
            self.report(node);
            self.patch(Kind::Pod, name, json!({"status": running_since(self.now)}));
            self.started.push(name.to_owned());
        }
    }

    /// Notes on a Pod that the scheduler has found no node for it.
    pub fn refuse_to_bind(&mut self, name: &str) {
        let refusal =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no"});
        self.patch(Kind::Pod, name, json!({"status": {"conditions": [refusal]}}));
    }

    /// Returns whether the Pod may start.
    fn prepare(&mut self, pod: &Value, node: &str) -> bool {
        let claim = self.channel_claim(pod);
        let is_annotated = pod["spec"]["resourceClaims"].items().iter().any(|it| it["name"] == POD_CLAIM);
        if !is_annotated && (claim.is_none() || !self.makes_claims) {
            return true;
        }
        let allocation =
            claim.and_then(|claim| Deserialize::deserialize(&claim["status"]["allocation"]).ok());
        let channel =
            allocation.and_then(|it| allocated_channel(&it).ok()).filter(|channel| channel.node == node);
        if self.has_nvidias_driver() {
            return channel.is_some_and(|it| {
                self.prepare_under_nvidia(node, pod["metadata"]["uid"].text(), &it.domain_uid)
            });
        }
        let Some((channel, light)) = channel.zip(self.nodes.get_mut(node)) else { return false };
        let is_admitted = light.admits(&channel.domain_uid);
        if is_admitted {
            light.prepared.insert(pod["metadata"]["uid"].text().to_owned(), channel.domain_uid);
        }
        is_admitted
    }

    /// Ends a Pod's claim on its node.
    pub fn unprepare(&mut self, node: &str, pod_uid: &str) {
        self.unprepare_under_nvidia(node, pod_uid);
        self.nodes.get_mut(node).and_then(|light| light.prepared.remove(pod_uid));
        self.report(node);
    }

    fn report(&mut self, node: &str) {
        if let Some(status) = self.nodes.get_mut(node).map(|light| json!(light.status())) {
            // A merge would keep the channels that have gone.
            if let Some(mut stored) = self.get(Kind::FabricNode, node).cloned() {
                stored["status"]["channels"].take();
                self.replace(Kind::FabricNode, stored.with(json!({"status": status})));
            }
        }
    }
}
