use cliquet_api::names::label;
use jiff::Timestamp;
use serde_json::Value;

use super::{Key, Meta};

/// One of ours, by which a gang asks an autoscaler for nodes.
#[derive(Debug)]
pub(crate) struct ProvisioningRequest {
    pub meta: Meta,
    pub domain: Key,
    /// The names of its PodTemplates.
    pub templates: Vec<String>,
    pub is_provisioned: bool,
    /// When the autoscaler gave up.
    pub failed_at: Option<Timestamp>,
    /// What it last said against the request.
    pub objection: Option<String>,
}

impl ProvisioningRequest {
    pub(super) fn read(meta: Meta, request: &Value) -> Option<Self> {
        let list = |pointer| request.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
        let condition =
            |kind, status| list("/status/conditions").find(|it| it["type"] == kind && it["status"] == status);
        let (failed, text) = (condition("Failed", "True"), |it: &Value| it.as_str().map(str::to_owned));
        Some(Self {
            domain: domain_of(&meta, request)?,
            templates: list("/spec/podSets").filter_map(|it| text(&it["podTemplateRef"]["name"])).collect(),
            is_provisioned: condition("Provisioned", "True").is_some(),
            failed_at: failed.and_then(|it| it["lastTransitionTime"].as_str()?.parse().ok()),
            objection: failed.or(condition("Provisioned", "False")).and_then(|it| text(&it["message"])),
            meta,
        })
    }
}

/// Of a request, or of one of its templates.
pub(super) fn domain_of(meta: &Meta, object: &Value) -> Option<Key> {
    Some(Key::new(&meta.key.namespace, object["metadata"]["labels"][label::DOMAIN].as_str()?))
}
