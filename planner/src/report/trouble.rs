//! Puts what is wrong with a running segment into words.

use cliquet_api::names::annotation::RECOVERY;
use cliquet_api::reason::Reason;
use cliquet_api::resources::{MoveCause, MovePhase};
use cliquet_api::words::{counted, listed};
use jiff::Timestamp;

use crate::gang::Segment;
use crate::model::Pod;
use crate::schedule::{BrokenBudget, Hindrance, Outlook, PreemptionBar, QuotaShortage, Trouble};
use crate::wait::WaitReason;

pub(super) fn word_trouble(segment: &Segment, trouble: &Trouble) -> WaitReason {
    let (reason, message) = match trouble {
        Trouble::NodeFailed { pod, node, fault, outlook } => {
            let next = match outlook {
                Outlook::NotAllowed => {
                    let cost = if is_of_job(pod) { ", which its Job counts as a failure" } else { "" };
                    format!(
                        "nothing is evicted for that, so delete the Pod{cost}, or set {RECOVERY} to replace or move"
                    )
                }
                Outlook::At(time) => format!("if that lasts, the Pod is evicted at {}", clock(*time)),
                Outlook::Now => "the Pod is being evicted".to_owned(),
                Outlook::Hindered(why) => format!("it is not evicted: {}", hindered(why)),
            };
            (
                Reason::NodeFailed,
                format!("the node {} of the Pod {} {fault}; {next}", node.name, pod.meta.key.name),
            )
        }
        Trouble::PodStranded { pod, node } => (
            Reason::PodStranded,
            format!(
                "the Pod {} cannot end while its node {node} is down, and its controller has made no replacement; \
                 once that is certainly off, run kubectl taint node {node} node.kubernetes.io/out-of-service:NoExecute",
                pod.meta.key.name
            ),
        ),
        Trouble::CliqueShort { outlook, elsewhere } => {
            let (reason, next) = of_shortage(segment, outlook, elsewhere.as_deref());
            (
                reason,
                format!(
                    "its clique has no node for {}; {next}",
                    listed(segment.pending.iter().map(|it| &it.pod.meta.key.name))
                ),
            )
        }
        Trouble::Draining { clique, deadline, is_due, hindrance } => {
            let drain = format!("its clique {clique} is being drained");
            match hindrance.as_ref().map(hindered) {
                Some(why) if *is_due => (Reason::MoveBlocked, format!("{drain}, and it cannot move: {why}")),
                Some(why) => (
                    Reason::Draining,
                    format!("{drain} by {}, and it could not move now: {why}", clock(*deadline)),
                ),
                None => (
                    Reason::Draining,
                    format!("{drain}, and it moves at {} if it still runs", clock(*deadline)),
                ),
            }
        }
        Trouble::Moving { cause, phase, to, hindrance, .. } => {
            let cause = match cause {
                MoveCause::Fault => "lacks a node",
                MoveCause::Drain => "is being drained",
                MoveCause::NeverWhole => "lost its room before all its Pods had come",
                MoveCause::Repack => "is needed for a larger group, and its recovery allows a move",
            };
            let step = match (phase, hindrance) {
                (_, Some(why)) => hindered(why),
                (MovePhase::Reserving, _) => "its new nodes are being cleared".to_owned(),
                (MovePhase::Evicting, _) => "its old Pods are ending".to_owned(),
                (MovePhase::Arriving, _) => "its new Pods are awaited".to_owned(),
            };
            let reason = if hindrance.is_some() { Reason::MoveBlocked } else { Reason::Moving };
            (reason, format!("its group moves to clique {to}, as its own {cause}; {step}"))
        }
    };
    WaitReason::new(reason, message)
}

fn is_of_job(pod: &Pod) -> bool {
    pod.controller.as_ref().is_some_and(|it| (&*it.group, &*it.kind) == ("batch", "Job"))
}

fn of_shortage(segment: &Segment, outlook: &Outlook, elsewhere: Option<&str>) -> (Reason, String) {
    // A Job would count each Pod that is deleted by hand.
    let restart = match segment.pending.iter().find(|it| is_of_job(it.pod)).and_then(|it| it.pod.workload()) {
        Some(workload) => format!("the {} {} is suspended and resumed", workload.kind, workload.name),
        None => "all its Pods are deleted together and made again".to_owned(),
    };
    let next = match (outlook, elsewhere) {
        (Outlook::Hindered(why), _) => {
            return (Reason::MoveBlocked, format!("it cannot move: {}", hindered(why)));
        }
        (Outlook::NotAllowed, Some(clique)) => format!(
            "it waits for one there, or starts in clique {clique} if {restart}; {RECOVERY}: move does that by itself"
        ),
        (Outlook::NotAllowed, None) => {
            "it waits for one there, and no other clique would hold it now".to_owned()
        }
        (Outlook::At(time), _) => format!("from {} it moves to any other with room", clock(*time)),
        (Outlook::Now, _) => "it moves to another".to_owned(),
    };
    (Reason::CliqueShort, next)
}

fn hindered(why: &Hindrance) -> String {
    match why {
        Hindrance::Widespread(failed) => format!(
            "{} have failed, which is over recovery.maxFailedPercent and may be a fault of the control plane",
            counted(*failed, "node")
        ),
        Hindrance::TooManyMoves => "recovery.movesPerHour is used up".to_owned(),
        Hindrance::NotOurs(pod) => {
            format!("Cliquet did not choose the node of the Pod {pod}, so its owner must move it")
        }
        Hindrance::Kueue => "Kueue chooses its nodes, so cordon them and delete its Workload".to_owned(),
        Hindrance::NoReplacement(pod, why) => format!("the Pod {pod} might not come back. {why}"),
        Hindrance::StillEnding(pod, node) => {
            format!(
                "the Pod {pod} should have ended long ago, so look at its finalizers, or reboot its node {node}"
            )
        }
        Hindrance::NodeQuota(why) => why.clone(),
        Hindrance::Budget(BrokenBudget { name, pods, most }) if pods > most => format!(
            "the PodDisruptionBudget {name} can never allow that, as it lets {most} go at once and the number is {pods}; \
             relax it, or pass --ignore-budgets to kubectl cliquet drain"
        ),
        Hindrance::Budget(BrokenBudget { name, pods, .. }) => {
            format!(
                "the PodDisruptionBudget {name} lets {} go only once more of the others are ready",
                counted(*pods, "Pod")
            )
        }
        Hindrance::Quota(QuotaShortage { quota, resource, .. }) => {
            format!("the ResourceQuota {quota} has too little {resource} for its missing Pods")
        }
        Hindrance::NoRoom(bar) => {
            let bar = match bar {
                None | Some(PreemptionBar::WouldNotHelp) => "",
                Some(PreemptionBar::DisruptionBudget) => ", and preempting would break a PodDisruptionBudget",
                Some(PreemptionBar::SearchLimit) => ", and the search for Pods to preempt reached its limit",
                Some(_) => ", and it may not preempt",
            };
            format!("no other clique has room for all of it{bar}; it keeps what it has until one does")
        }
    }
}

fn clock(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}
