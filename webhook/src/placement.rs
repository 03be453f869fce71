//! Decides who places a Pod, and which kind of claim it gets.

use cliquet_api::intent::{Intent, Placement};
use cliquet_api::names::label;
use k8s_openapi::api::core::v1::{Pod, PodAffinityTerm, PodSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    /// Gated, with a direct claim.
    Allocator,
    /// Gated, with a claim from the template, because Kueue refuses named claims.
    AllocatorUnderKueue,
    /// Not gated, with a claim from the template and Pod affinity.
    Scheduler,
    /// Has a `nodeName`, so it cannot be gated, and takes a direct claim there.
    Bound,
}

impl Route {
    pub fn is_gated(self) -> bool {
        matches!(self, Self::Allocator | Self::AllocatorUnderKueue)
    }

    pub fn is_direct(self) -> bool {
        matches!(self, Self::Allocator | Self::Bound)
    }
}

/// The route, and a warning if it is not the one that the Pod's author would expect.
pub(crate) fn route(
    pod: &Pod,
    spec: &PodSpec,
    intent: &Intent,
    schedulers: &[String],
) -> (Route, Option<String>) {
    if spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        return (Route::Bound, None);
    }
    let scheduler =
        spec.scheduler_name.as_deref().filter(|name| !name.is_empty()).unwrap_or("default-scheduler");
    let is_ours = schedulers.iter().any(|name| name == scheduler);
    let labels = pod.metadata.labels.as_ref();
    let is_kueues =
        labels.and_then(|all| all.get("kueue.x-k8s.io/managed")).is_some_and(|value| value == "true");
    let gated = if is_kueues { Route::AllocatorUnderKueue } else { Route::Allocator };
    let warning = |then: &str| unmodelled(spec).map(|what| format!("Cliquet does not model {what}, {then}"));
    match intent.placement {
        Some(Placement::Allocator) => {
            (gated, warning("and may pin this Pod to a node that the scheduler refuses"))
        }
        None if is_ours => match warning("so the scheduler places this Pod, and not all-or-nothing") {
            None => (gated, None),
            warning => (Route::Scheduler, warning),
        },
        _ => (Route::Scheduler, None),
    }
}

/// A hard constraint that the scheduler checks and the allocator's planner does not.
fn unmodelled(spec: &PodSpec) -> Option<String> {
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    if spreads.any(|spread| spread.when_unsatisfiable == "DoNotSchedule") {
        return Some("topologySpreadConstraints with DoNotSchedule".to_owned());
    }
    let affinity = spec.affinity.as_ref()?;
    let together =
        affinity.pod_affinity.iter().map(|a| &a.required_during_scheduling_ignored_during_execution);
    let apart =
        affinity.pod_anti_affinity.iter().map(|a| &a.required_during_scheduling_ignored_during_execution);
    together.chain(apart).flatten().flatten().find_map(unmodelled_term)
}

fn unmodelled_term(term: &PodAffinityTerm) -> Option<String> {
    if ![label::HOSTNAME, label::CLIQUE].contains(&term.topology_key.as_str()) {
        return Some(format!("required Pod affinity by {:?}", term.topology_key));
    }
    let selector = term.namespace_selector.as_ref()?;
    let is_empty = selector.match_labels.iter().flatten().count()
        + selector.match_expressions.iter().flatten().count()
        == 0;
    (!is_empty).then(|| "required Pod affinity with a namespaceSelector".to_owned())
}
