//! Which containers of a Pod get the channel.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Container, PodSpec};

use crate::intent::{BadAnnotation, Intent, excerpt};
use crate::names::{POD_CLAIM, annotation};
use crate::quantity::amount;
use crate::words::listed;

/// Whether an extended resource is a GPU or a part of one.
pub fn is_gpu_resource(name: &str) -> bool {
    matches!(name, "nvidia.com/gpu" | "nvidia.com/pgpu" | "nvidia.com/gpu.shared")
        || name.starts_with("nvidia.com/mig-")
}

/// Whether a container asks for a GPU as an extended resource.
pub fn requests_gpu(container: &Container) -> bool {
    let lists = container.resources.iter().flat_map(|resources| [&resources.limits, &resources.requests]);
    lists
        .flatten()
        .flatten()
        .any(|(name, quantity)| is_gpu_resource(name) && amount(name, quantity) > Some(0))
}

/// Whether a Pod has a claim from a template, which may be that of a hand-written ComputeDomain.
pub fn has_template_claim(spec: &PodSpec) -> bool {
    spec.resource_claims.iter().flatten().any(|claim| claim.resource_claim_template_name.is_some())
}

/// Any claim may hold a GPU: what a claim is for cannot be told from the Pod.
fn may_use_gpu(container: &Container) -> bool {
    let mut claims = container.resources.iter().flat_map(|resources| &resources.claims).flatten();
    requests_gpu(container) || claims.any(|claim| claim.name != POD_CLAIM)
}

/// A Pod's init containers, then its containers.
pub fn all_containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

/// The names of the containers that get the channel. A Pod with none is in no group.
pub fn channel_containers<'a>(spec: &'a PodSpec, intent: &Intent) -> Result<Vec<&'a str>, BadAnnotation> {
    let Some(named) = &intent.containers else {
        return Ok(all_containers(spec).filter(|c| may_use_gpu(c)).map(|c| c.name.as_str()).collect());
    };
    let existing: Vec<_> = all_containers(spec).map(|container| container.name.as_str()).collect();
    let (known, wanted) = (
        HashSet::<_>::from_iter(existing.iter().copied()),
        HashSet::<_>::from_iter(named.iter().map(String::as_str)),
    );
    if !wanted.is_subset(&known) {
        let problem =
            format!("the Pod's containers are {}", listed(existing.iter().map(|name| excerpt(name))));
        return Err(BadAnnotation::new(annotation::CONTAINERS, named.join(","), problem));
    }
    Ok(existing.into_iter().filter(|name| wanted.contains(name)).collect())
}
