//! Where a Pod's volumes are, or could be.

use std::sync::Arc;

use cliquet_api::names::label;
use k8s_openapi::api::core::v1::NodeSelector;

use super::Snapshot;
use crate::model::{Body, Key, Kind, Node, PodRequirements, Volume, VolumeClaim, node_matches};

impl Snapshot {
    pub(crate) fn volume_claim(&self, namespace: &str, name: &str) -> Option<&VolumeClaim> {
        self.get(Kind::PersistentVolumeClaim, &Key::new(namespace, name))
            .and_then(only!(VolumeClaim))
            .map(Arc::as_ref)
    }

    pub(crate) fn volume_claims_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<VolumeClaim>> {
        self.within(Kind::PersistentVolumeClaim, namespace).filter_map(only!(VolumeClaim))
    }

    /// Those that it has, or is going to.
    pub(crate) fn volume_claims_of<'p>(
        &'p self,
        pod: &'p PodRequirements,
    ) -> impl Iterator<Item = &'p VolumeClaim> {
        let to_come =
            pod.volumes_to_come.iter().map(|it| self.volume_claim(&pod.namespace, &it.name).unwrap_or(it));
        pod.volumes.iter().filter_map(|name| self.volume_claim(&pod.namespace, name)).chain(to_come)
    }

    /// The nodes that reach a claim's volume, or any one that it could get. `None` ties a Pod to no nodes.
    pub(crate) fn volume_reach(&self, namespace: &str, claim: &VolumeClaim) -> Option<Vec<&NodeSelector>> {
        let Some(volume) = &claim.volume else {
            return self
                .serving(namespace, claim, self.within(Kind::PersistentVolume, ""))?
                .map(|it| it.reach.as_ref())
                .collect();
        };
        let volume = self.get(Kind::PersistentVolume, &Key::new("", volume)).and_then(only!(Volume))?;
        Some(vec![volume.reach.as_ref()?])
    }

    /// Those on a node that a claim could be bound to. It is `None` if it has one, or if one would be made for it.
    pub(crate) fn open_volumes(
        &self,
        namespace: &str,
        claim: &VolumeClaim,
        node: &Node,
    ) -> Option<Vec<&Volume>> {
        let hosts = node.labels.get(label::HOSTNAME).map(String::as_str).into_iter().chain([""]);
        let near = hosts
            .flat_map(|host| self.volumes.get(host))
            .filter_map(|key| self.get(Kind::PersistentVolume, key));
        let is_here = |it: &&Volume| {
            it.reach.iter().all(|reach| node_matches(reach, &node.meta.key.name, &node.labels))
        };
        Some(self.serving(namespace, claim, near)?.filter(is_here).collect())
    }

    fn serving<'s>(
        &'s self,
        namespace: &str,
        claim: &VolumeClaim,
        among: impl Iterator<Item = &'s Body>,
    ) -> Option<impl Iterator<Item = &'s Volume>> {
        let is_its = |key: &Key, body: &Body| {
            key.name == claim.class
                || (claim.class.is_empty() && matches!(body, Body::StaticClass { is_default: true }))
        };
        let classes = self.objects.get(&Kind::StorageClass).filter(|_| claim.volume.is_none())?;
        let (class, _) = classes.iter().find(|(key, (_, body))| is_its(key, body))?;
        let volumes = among.filter_map(only!(Volume)).map(Arc::as_ref);
        Some(volumes.filter(move |it| it.could_serve(namespace, claim, &class.name)))
    }
}
