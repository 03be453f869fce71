//! Decides who places a Pod, and which kind of claim it gets.

use cliquet_api::driver::Driver;
use cliquet_api::intent::{BadAnnotation, Intent, Placement};
use cliquet_api::kueue;
use cliquet_api::names::DEFAULT_SCHEDULER;
use cliquet_api::names::annotation::{INDEX, PLACEMENT};
use cliquet_api::workloads::controller_of;
use k8s_openapi::api::core::v1::{Pod, PodSpec};

use crate::{Policy, nvidia};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Gated, with a direct claim.
    Allocator,
    /// Gated, with a claim from the template, because Kueue refuses named claims and NVIDIA's plugin direct ones.
    AllocatorFromTemplate,
    /// Not gated, with a claim from the template and Pod affinity.
    Scheduler,
    /// Has a `nodeName`, so it cannot be gated, and takes a direct claim there.
    Bound,
    /// A DaemonSet's beside NVIDIA's driver: not gated, with a claim from the template, in any clique.
    EveryNode,
}

impl Route {
    pub fn is_gated(self) -> bool {
        matches!(self, Self::Allocator | Self::AllocatorFromTemplate)
    }

    pub fn is_direct(self) -> bool {
        matches!(self, Self::Allocator | Self::Bound)
    }
}

/// The route, and warnings if its author has asked for what may go wrong.
pub(crate) fn route(
    pod: &Pod,
    spec: &PodSpec,
    intent: &Intent,
    policy: &Policy,
) -> Result<(Route, Vec<String>), BadAnnotation> {
    if policy.driver == Driver::Nvidia {
        nvidia::refuse_what_it_lacks(spec, intent)?;
        let (route, warning) = match is_of_daemon_set(pod) {
            true => (Route::EveryNode, None),
            false => by_placement(spec, intent, policy, Route::AllocatorFromTemplate)?,
        };
        return Ok((route, warning.into_iter().chain(nvidia::small_pod_warning(spec)).collect()));
    }
    if is_bound(spec) {
        return Ok((Route::Bound, Vec::new()));
    }
    let gated = if kueue::is_managed_as_pod(pod) { Route::AllocatorFromTemplate } else { Route::Allocator };
    by_placement(spec, intent, policy, gated).map(|(route, warning)| (route, Vec::from_iter(warning)))
}

pub(crate) fn is_bound(spec: &PodSpec) -> bool {
    spec.node_name.as_ref().is_some_and(|node| !node.is_empty())
}

pub(crate) fn is_of_daemon_set(pod: &Pod) -> bool {
    controller_of(pod).is_some_and(|owner| owner.kind == "DaemonSet")
}

pub(crate) fn has_our_scheduler(spec: &PodSpec, policy: &Policy) -> bool {
    let scheduler =
        spec.scheduler_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_SCHEDULER);
    policy.schedulers.iter().any(|name| name == scheduler)
}

fn by_placement(
    spec: &PodSpec,
    intent: &Intent,
    policy: &Policy,
    gated: Route,
) -> Result<(Route, Option<String>), BadAnnotation> {
    let is_ours = has_our_scheduler(spec, policy);
    match (intent.placement, unplannable(spec)) {
        (Some(Placement::Allocator), rule) => {
            let warning = |rule| {
                format!(
                    "Cliquet takes {rule} for all namespaces, and may pin this Pod to a node that the scheduler refuses"
                )
            };
            Ok((gated, rule.map(warning)))
        }
        (None, None) if is_ours => Ok((gated, None)),
        (None, Some(rule)) if is_ours => Err(BadAnnotation::new(
            INDEX,
            intent.index,
            format!(
                "a group cannot be planned whole with {rule}; list the namespaces, or set {PLACEMENT}: scheduler, which is not all-or-nothing"
            ),
        )),
        _ => Ok((Route::Scheduler, None)),
    }
}

/// A hard constraint that the planner cannot check, as it does not read the labels of namespaces.
pub(crate) fn unplannable(spec: &PodSpec) -> Option<String> {
    let affinity = spec.affinity.as_ref()?;
    let together =
        affinity.pod_affinity.as_ref().map(|it| &it.required_during_scheduling_ignored_during_execution);
    let apart =
        affinity.pod_anti_affinity.as_ref().map(|it| &it.required_during_scheduling_ignored_during_execution);
    [("podAffinity", together), ("podAntiAffinity", apart)].into_iter().find_map(|(field, terms)| {
        let mut selectors = terms?.iter().flatten().filter_map(|term| term.namespace_selector.as_ref());
        selectors
            .any(|it| {
                it.match_labels.iter().any(|all| !all.is_empty())
                    || it.match_expressions.iter().any(|all| !all.is_empty())
            })
            .then(|| format!("the namespaceSelector of its required {field}"))
    })
}
