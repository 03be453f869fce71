//! What of volumes bears on a Pod's node, and on its quota.

use cliquet_api::names::label;
use cliquet_api::quantity::amount;
use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume, PersistentVolumeClaim};

use super::Key;

/// The provisioner of a class whose volumes are made by hand, as local ones are.
pub(super) const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// On the class that a claim gets if it names none.
pub(super) const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VolumeClaim {
    pub name: String,
    /// The volume that it is bound to.
    pub volume: Option<String>,
    pub class: String,
    pub bytes: i64,
}

impl VolumeClaim {
    pub(super) fn read(claim: PersistentVolumeClaim) -> Self {
        let spec = claim.spec.unwrap_or_default();
        let requests = spec.resources.and_then(|it| it.requests).unwrap_or_default();
        Self {
            name: claim.metadata.name.unwrap_or_default(),
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            class: spec.storage_class_name.unwrap_or_default(),
            bytes: requests.get("storage").and_then(|size| amount("storage", size)).unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Volume {
    /// The nodes that reach it, if not all do.
    pub reach: Option<NodeSelector>,
    class: String,
    bytes: i64,
    claim: Option<Key>,
}

impl Volume {
    /// `None` for one that is bound and ties a Pod to no nodes, as most are.
    pub(super) fn read(volume: PersistentVolume) -> Option<Self> {
        let (spec, phase) = (volume.spec?, volume.status.and_then(|status| status.phase));
        let reach = spec.node_affinity.and_then(|it| it.required);
        let size = spec.capacity.as_ref().and_then(|all| amount("storage", all.get("storage")?));
        (reach.is_some() || phase.as_deref() != Some("Bound")).then(|| Self {
            reach,
            class: spec.storage_class_name.unwrap_or_default(),
            bytes: size.unwrap_or_default(),
            claim: spec.claim_ref.and_then(|it| Some(Key { namespace: it.namespace?, name: it.name? })),
        })
    }

    /// The one host that reaches it, as with most local volumes. It is empty for any other reach.
    pub fn host(&self) -> &str {
        let terms = self.reach.as_ref().map_or(&[][..], |it| &it.node_selector_terms);
        let only = terms
            .first()
            .filter(|_| terms.len() == 1)
            .into_iter()
            .flat_map(|it| &it.match_expressions)
            .flatten();
        let mut hosts = only
            .filter(|it| it.key == label::HOSTNAME && it.operator == "In")
            .filter_map(|it| it.values.as_deref());
        hosts.find(|all| all.len() == 1).map_or("", |all| &all[0])
    }

    /// Whether it could be bound to a claim, by class and size.
    pub fn could_serve(&self, namespace: &str, claim: &VolumeClaim, class: &str) -> bool {
        let is_open = self.claim.as_ref().is_none_or(|it| it.namespace == namespace && it.name == claim.name);
        is_open && self.class == class && self.bytes >= claim.bytes
    }
}
