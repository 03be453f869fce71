//! A model of NVIDIA's controller and plugin. The objects that it makes have the shape of the recorded ones.

use cliquet_api::claims::claim_spec;
use cliquet_api::driver::Driver;
use cliquet_api::names::{
    DOMAIN_FINALIZER, DRIVER, NVIDIA_DAEMON_CLASS, TEMPLATE_CLASS, TEMPLATE_DEVICE, label,
};
use cliquet_api::resources::AllocationMode;
use cliquet_planner::model::Kind;
use serde_json::{Value, json};

use super::Cluster;
use crate::build::{Json, clique_id, device_class, object, rack_of};

impl Cluster {
    /// Whether the nodes run it.
    pub fn has_nvidias_driver(&self) -> bool {
        self.settings.driver == Driver::Nvidia
    }

    /// Makes its DeviceClasses.
    pub fn turn_nvidia_on(&mut self) {
        [TEMPLATE_CLASS, NVIDIA_DAEMON_CLASS].into_iter().for_each(|name| self.create(device_class(name)));
        self.makes_claims = true;
    }

    /// Labels a node with its clique, and offers its channel.
    pub fn start_nvidia_plugin(&mut self, node: &str) {
        self.patch(
            Kind::Node,
            node,
            json!({"metadata": {"labels": {label::CLIQUE: clique_id(rack_of(node))}}}),
        );
        if self.get(Kind::ChannelSlice, node).is_none() {
            let spec = json!({"driver": DRIVER, "nodeName": node, "devices": [{"name": TEMPLATE_DEVICE}, {"name": "daemon-0"}]});
            self.create(object("resource.k8s.io/v1", "ResourceSlice", node).with(json!({"spec": spec})));
        }
    }

    /// Undoes that, and leaves jobs running.
    pub fn stop_nvidia_plugin(&mut self, node: &str) {
        self.patch(Kind::Node, node, json!({"metadata": {"labels": {label::CLIQUE: null}}}));
        self.remove(Kind::ChannelSlice, node);
    }

    /// It does not wait for a deleted domain's Pods.
    pub(super) fn run_nvidia_controller(&mut self, domain: &Value) {
        let (uid, template) = (
            domain["metadata"]["uid"].text(),
            domain["spec"]["channel"]["resourceClaimTemplate"]["name"].text(),
        );
        let is_deleted = domain["metadata"]["deletionTimestamp"].is_string();
        if is_deleted {
            self.remove(Kind::ResourceClaimTemplate, template);
            let labelled =
                self.all(Kind::Node).filter(|node| node["metadata"]["labels"][label::DOMAIN_UID] == uid);
            Vec::from_iter(labelled.map(|node| node.name().to_owned()))
                .iter()
                .for_each(|node| self.label_for(node, None));
        } else if self.get(Kind::ResourceClaimTemplate, template).is_none() {
            let metadata = json!({"labels": {label::DOMAIN_UID: uid, label::TEMPLATE_TARGET: "Workload"}, "finalizers": [DOMAIN_FINALIZER]});
            let spec = json!({"spec": claim_spec(TEMPLATE_CLASS, uid, AllocationMode::Single)});
            self.create(
                object("resource.k8s.io/v1", "ResourceClaimTemplate", template)
                    .with(json!({"metadata": metadata, "spec": spec})),
            );
        }
        let finalizers = Vec::from_iter((!is_deleted).then_some(DOMAIN_FINALIZER));
        self.patch(Kind::ComputeDomain, domain.name(), json!({"metadata": {"finalizers": finalizers}}));
    }

    /// Returns whether the Pod has the node's one channel.
    pub fn prepare_under_nvidia(&mut self, node: &str, pod: &str, domain: &str) -> bool {
        let exists = self.all(Kind::ComputeDomain).any(|it| it["metadata"]["uid"] == domain);
        let is_prepared = exists
            && self.nvidia_channels.entry(node.to_owned()).or_insert((pod.to_owned(), domain.to_owned())).0
                == pod;
        is_prepared.then(|| self.label_for(node, Some(domain)));
        is_prepared
    }

    /// Takes it back, if the Pod has it.
    pub fn unprepare_under_nvidia(&mut self, node: &str, pod: &str) {
        if self.nvidia_channels.get(node).is_some_and(|(holder, _)| holder == pod) {
            self.nvidia_channels.remove(node);
            self.label_for(node, None);
        }
    }

    fn label_for(&mut self, node: &str, domain: Option<&str>) {
        self.patch(Kind::Node, node, json!({"metadata": {"labels": {label::DOMAIN_UID: domain}}}));
    }
}
