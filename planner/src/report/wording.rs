//! Puts the queue's decisions into words.

use cliquet_api::intent::MAX_SEGMENTS;
use cliquet_api::names::annotation::{EXPECTED_DURATION, GANG, SEGMENT_SIZE};
use cliquet_api::names::label::CLIQUE;
use cliquet_api::reason::Reason;
use cliquet_api::rollout::{SURGE_CURE, cure_for_new_domain};
use cliquet_api::words::{counted, listed};

use super::trouble::word_trouble;
use crate::capacity::no_channel;
use crate::placement::{Extent, NoFit};
use crate::schedule::{
    Decision, Estimate, GangWait, Objection, PreemptionBar, QuotaShortage, StuckRollout, Trouble, Victim,
    Wait,
};
use crate::wait::WaitReason;

pub(super) fn word(Decision { segment, choice, trouble, .. }: &Decision, wait: &Wait) -> WaitReason {
    match wait {
        Wait::MixedPlacement => WaitReason::new(
            Reason::MixedPlacement,
            "other Pods of its domain were placed by the scheduler, and a domain has one kind of placement",
        ),
        Wait::KueuesChoice(objection) => WaitReason::new(Reason::KueuesChoice, object(objection)),
        Wait::Forerunner { node } => WaitReason::new(
            Reason::RoomComing,
            format!("waits for a terminating Pod to leave its node {node}"),
        ),
        Wait::RoomComing { clique, busy_nodes } => WaitReason::new(
            Reason::RoomComing,
            format!("has room in clique {clique} once what is ending on {} is gone", listed(busy_nodes)),
        ),
        Wait::Preempting { clique } => {
            let pods = counted(choice.victims.iter().map(|victim| victim.pods.len()).sum::<usize>(), "Pod");
            let names = victims_for(&segment.key.namespace, &choice.victims);
            WaitReason::new(
                Reason::Preempting,
                format!("preempts {pods} of lower priority in clique {clique}: {names}"),
            )
        }
        Wait::NoFit { why, bar } => {
            let mut wait = no_fit(why);
            wait.message.extend(bar.iter().map(|bar| format!("; {}", why_not_preempting(bar))));
            let saved = choice
                .backfill
                .iter()
                .map(|(clique, _)| format!("; nodes that come free in {clique} are saved for it"));
            wait.message.extend(saved.chain(choice.start.map(word_start)));
            if let Some(trouble @ (Trouble::CliqueShort { .. } | Trouble::Moving { .. })) = trouble {
                let next = word_trouble(segment, trouble);
                wait = WaitReason::new(next.reason, format!("{}; {}", wait.message, next.message));
            } else if matches!(why, NoFit::NoRoom { has_outgrown: true, .. }) {
                let need = no_fit(why).message;
                wait = WaitReason::new(
                    Reason::Outgrown,
                    format!("{need}; the group is now larger than that clique"),
                );
            }
            wait
        }
        Wait::Quota(QuotaShortage { quota, resource, pods, claimless, to_suspend }) => {
            let whom = match pods {
                0 => format!("the claims of {claimless} of its Pods"),
                _ => format!("its {}", counted(*pods, "missing Pod")),
            };
            let lack = format!("the ResourceQuota {quota} has too little {resource} for {whom}");
            let cure = to_suspend.iter().map(|it| {
                format!("; waiting workloads use that up with their gated Pods, so suspend the {it}")
            });
            WaitReason::new(Reason::QuotaShort, cure.fold(lack, |text, cure| text + &cure))
        }
        Wait::NodeQuota(wait) => wait.clone(),
        Wait::Moving => trouble.as_ref().map_or_else(
            || WaitReason::new(Reason::Moving, "its group moves"),
            |it| word_trouble(segment, it),
        ),
        Wait::Rollout(rollout) => WaitReason::new(Reason::RolloutBlocked, of_rollout(rollout)),
        Wait::Gang { title, segments, within, why } => {
            let area = within.as_ref().map(|key| format!(" within one value of {key}")).unwrap_or_default();
            let mut wait =
                of_gang(&format!("the {title}"), &format!("{}{area}", counted(*segments, "segment")), why);
            let victims =
                (!choice.victims.is_empty()).then(|| victims_for(&segment.key.namespace, &choice.victims));
            wait.message.extend(victims.map(|names| format!(": {names}")));
            wait.message.extend(choice.start.map(word_start));
            wait
        }
    }
}

fn word_start(start: Estimate) -> String {
    match start {
        Estimate::At(time) => {
            format!("; its estimated start is {time:.0}, by the durations that running work states")
        }
        Estimate::AfterMoves => "; it starts once smaller groups have moved out of its way".into(),
        Estimate::Overrun(_) => {
            "; there is no estimate of its start, as work in its way has overrun its duration".into()
        }
        Estimate::Unknown => {
            format!("; there is no estimate of its start, as work in its way has no {EXPECTED_DURATION}")
        }
    }
}

fn of_rollout(StuckRollout { workload, outdated }: &StuckRollout) -> String {
    let title = format!("the {} {}", workload.kind, workload.name);
    if outdated.is_empty() {
        return format!(
            "its clique has no room for a further Pod, and {title} ends none before this one is ready; {SURGE_CURE}"
        );
    }
    let cure = cure_for_new_domain(&workload.kind);
    format!(
        "{title} has changed its domain, and needs the room of its own Pods in the old one: {}; {cure}",
        listed(outdated)
    )
}

fn of_gang(gang: &str, segments: &str, why: &GangWait) -> WaitReason {
    let alone = format!("if they can run one after another, set {GANG}: domain");
    let (reason, message) = match why {
        GangWait::OverLimit => {
            (Reason::TooLarge, format!("{gang} has {segments}, and the limit is {MAX_SEGMENTS}; {alone}"))
        }
        GangWait::BeingPreempted => {
            (Reason::NoRoom, format!("{gang} is being preempted, and then waits as a whole"))
        }
        GangWait::RoomComing { busy_nodes } => (
            Reason::RoomComing,
            format!("{gang} has room for {segments} once what is ending on {} is gone", listed(busy_nodes)),
        ),
        GangWait::Preempting { pods } => (
            Reason::Preempting,
            format!("{gang} preempts {} of lower priority for {segments}", counted(*pods, "Pod")),
        ),
        GangWait::TooLarge { fitting } => (
            Reason::TooLarge,
            format!("{gang} needs {segments} at once, and the empty cluster would hold {fitting}; {alone}"),
        ),
        GangWait::NoFit { fitting, next, bar, saved_cliques } => {
            let WaitReason { reason, message } = no_fit(next);
            let mut message = format!(
                "{gang} needs {segments} at once, and there is room for {fitting}. The next: {message}"
            );
            message.extend(bar.iter().map(|bar| format!("; {}", why_not_preempting(bar))));
            let saved = (*saved_cliques > 0).then(|| counted(*saved_cliques, "clique"));
            message
                .extend(saved.map(|cliques| format!("; nodes that come free in {cliques} are saved for it")));
            (reason, message)
        }
    };
    WaitReason::new(reason, message)
}

fn no_fit(why: &NoFit) -> WaitReason {
    let nodes = |Extent { nodes, gpus, .. }: &Extent, noun| match gpus {
        0 => counted(*nodes, noun),
        _ => format!("{} with {}", counted(*nodes, noun), counted(*gpus, "GPU")),
    };
    match why {
        NoFit::NoClique => {
            WaitReason::new(Reason::NoRoom, "no node is in a clique; see kubectl get fabricnodes")
        }
        NoFit::NoArea => WaitReason::new(Reason::NoRoom, "no node of a clique has that label"),
        NoFit::PodTooLarge { resource } => WaitReason::new(
            Reason::TooLarge,
            format!("one of its Pods asks for more {resource} than any node has"),
        ),
        NoFit::NoChannel { clique, channels } => no_channel(clique, *channels),
        NoFit::SearchLimit { clique } => WaitReason::new(
            Reason::SearchLimit,
            format!(
                "its Pods may fit in clique {clique}, but they differ so much that the search for their nodes reached its limit"
            ),
        ),
        NoFit::TooLarge { extent, offered, is_spread } => {
            let under = if *is_spread { " under their topology spread" } else { "" };
            let message = format!(
                "its {} need {} in one clique, but the largest offers {offered}{under}; {SEGMENT_SIZE} splits a workload into several domains",
                counted(extent.pods, "Pod"),
                nodes(extent, "node"),
            );
            WaitReason::new(Reason::TooLarge, message)
        }
        NoFit::NoRoom { extent, clique, is_own_clique, free, failures, fitting_pods, .. } => {
            let mut message = match is_own_clique {
                true => {
                    format!("needs {} in its clique, {clique}, which has {free}", nodes(extent, "more node"))
                }
                false => {
                    format!("needs {} in one clique; the best, {clique}, has {free}", nodes(extent, "node"))
                }
            };
            if !failures.is_empty() {
                let parts: Vec<_> =
                    failures.iter().map(|(failure, count)| format!("{count} {failure}")).collect();
                message += &format!(" ({})", parts.join(", "));
            }
            if *free >= extent.nodes {
                message +=
                    &format!(", but only {fitting_pods} of its {} fit on them", counted(extent.pods, "Pod"));
            }
            WaitReason::new(Reason::NoRoom, message)
        }
    }
}

fn object(objection: &Objection) -> String {
    match objection {
        Objection::Cliques(cliques) => format!(
            "Kueue has put its Pods in the cliques {}; set kueue.x-k8s.io/podset-required-topology to {CLIQUE}",
            listed(cliques)
        ),
        Objection::Taken { node } => format!(
            "Kueue has chosen the node {node}, which another domain has; with the Helm value isolation: channel, domains share nodes"
        ),
        Objection::Unfit { node, failure } => {
            format!("Kueue has chosen the node {node}, which is one of those {failure}")
        }
        Objection::Together => "its Pods do not all fit on the nodes that Kueue has chosen".to_owned(),
    }
}

fn why_not_preempting(bar: &PreemptionBar) -> String {
    let until = |event: &str| format!("nobody is preempted for it until {event}");
    match bar {
        PreemptionBar::TurnedOff => "preemption is turned off".to_owned(),
        PreemptionBar::PolicyNever => "its preemptionPolicy is Never".to_owned(),
        PreemptionBar::WronglyPinned => {
            "nobody is preempted for it while the scheduler refuses nodes that seemed to fit".to_owned()
        }
        PreemptionBar::AbsentPods(pods) => {
            until(&format!("{} can be placed with these", counted(*pods, "more Pod")))
        }
        PreemptionBar::MixedPriorityClasses => until("its later Pods have the PriorityClass of these"),
        PreemptionBar::ClaimsNotMade => until("its ResourceClaims have been created"),
        PreemptionBar::WouldNotHelp => "preempting Pods of lower priority would not make room".to_owned(),
        PreemptionBar::SearchLimit => "the search for Pods to preempt reached its limit".to_owned(),
        PreemptionBar::DisruptionBudget => "preempting would break a PodDisruptionBudget".to_owned(),
    }
}

pub(super) fn name_of(victim: &Victim) -> String {
    format!("{:?} {}", victim.kind(), victim.key())
}

/// A reader in one namespace is told only how many there are in others.
fn victims_for(namespace: &str, victims: &[Victim]) -> String {
    let (own, others): (Vec<_>, Vec<_>) = victims.iter().partition(|it| it.key().namespace == namespace);
    let rest =
        (!others.is_empty()).then(|| format!("{} of other namespaces", counted(others.len(), "workload")));
    let parts = (!own.is_empty()).then(|| listed(own.into_iter().map(name_of))).into_iter().chain(rest);
    parts.collect::<Vec<_>>().join(", and ")
}
