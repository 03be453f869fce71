//! What the controller manager and the scheduler do for claims from templates.

use cliquet_api::claims::direct_allocation;
use cliquet_api::names::{POD_CLAIM, TEMPLATE_DEVICE};
use cliquet_planner::model::Kind;
use serde_json::{Value, json};

use super::{Cluster, key};
use crate::build::{Json, object};

fn domain_in(claim: &Value) -> Option<&str> {
    claim["spec"]["devices"]["config"][0]["opaque"]["parameters"]["domainID"].as_str()
}

/// The names of a Pod's claims, as far as they are known.
pub(super) fn claim_names(pod: &Value) -> impl Iterator<Item = &str> {
    let entries = [&pod["spec"]["resourceClaims"], &pod["status"]["resourceClaimStatuses"]];
    entries.into_iter().flat_map(Json::items).filter_map(|it| it["resourceClaimName"].as_str())
}

impl Cluster {
    /// A Pod's claim for a channel.
    pub fn channel_claim(&self, pod: &Value) -> Option<&Value> {
        let by_hand = pod["spec"]["resourceClaims"].items().iter().any(|it| it["name"] == POD_CLAIM);
        let names = claim_names(pod).chain((by_hand && !self.makes_claims).then(|| pod.name()));
        names.filter_map(|name| self.get(Kind::ResourceClaim, name)).find(|claim| domain_in(claim).is_some())
    }

    /// Returns whether the Pod had them all already.
    pub(super) fn make_claims(&mut self, pod: &Value) -> bool {
        let entries = pod["spec"]["resourceClaims"].items().iter().filter(|_| self.makes_claims);
        let entries = Vec::from_iter(entries.filter(|it| it["resourceClaimTemplateName"].is_string()));
        let (uid, mut statuses, mut had_all) = (pod["metadata"]["uid"].text(), Vec::new(), true);
        for entry in entries {
            let name = format!("{}-{}-{}", pod.name(), entry["name"].text(), &uid[30..]);
            if self.get(Kind::ResourceClaim, &name).is_none() {
                had_all = false;
                let template =
                    self.get(Kind::ResourceClaimTemplate, entry["resourceClaimTemplateName"].text());
                let Some(template) = template else { continue };
                let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": uid});
                let made =
                    json!({"metadata": {"ownerReferences": [owner]}, "spec": template["spec"]["spec"]});
                self.create(object("resource.k8s.io/v1", "ResourceClaim", &name).with(made));
                self.todo.insert((Kind::Pod, key(Kind::Pod, pod.name())));
            }
            statuses.push(json!({"name": entry["name"], "resourceClaimName": name}));
        }
        if !had_all && !statuses.is_empty() {
            self.patch(Kind::Pod, pod.name(), json!({"status": {"resourceClaimStatuses": statuses}}));
        }
        had_all
    }

    /// Whether a claim has the device that a node offers to claims from templates.
    pub fn is_channel_taken(&self, node: &str) -> bool {
        self.all(Kind::ResourceClaim).any(|claim| {
            let result = &claim["status"]["allocation"]["devices"]["results"][0];
            result["pool"] == node && result["device"] == TEMPLATE_DEVICE
        })
    }

    /// Binds a Pod, and allocates its claim from a template.
    pub fn bind(&mut self, name: &str, node: &str) {
        let Some(pod) = self.get(Kind::Pod, name) else { return };
        let claim =
            self.channel_claim(pod).filter(|it| self.makes_claims && it["metadata"]["labels"].is_null());
        if let Some((claim, domain)) = claim.and_then(|it| Some((it.name().to_owned(), domain_in(it)?))) {
            let mut allocation = direct_allocation(domain, node);
            allocation["devices"]["results"][0]["device"] = json!(TEMPLATE_DEVICE);
            let consumer = json!({"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]});
            self.patch(
                Kind::ResourceClaim,
                &claim,
                json!({"status": {"allocation": allocation, "reservedFor": [consumer]}}),
            );
        }
        self.patch(Kind::Pod, name, json!({"spec": {"nodeName": node}}));
    }
}
