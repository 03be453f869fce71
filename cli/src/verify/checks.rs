//! What each check makes of a rack's test as it stands. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::resources::{FabricNodeStatus, FabricState, ImexState};
use cliquet_api::words::{counted, listed};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Event, Pod};

use crate::cluster::trouble;
use crate::report::Finding;
use cliquet_api::reason::Reason;

const DOCTOR: &str = "Run kubectl cliquet doctor, and read the log of that node's cliquet-daemon.";

const NODE_FAULTS: [&str; 3] = ["DeletionByTaintManager", "DeletionByPodGC", "TerminationByKubelet"];

/// One look at the test.
#[derive(Default)]
pub struct Sight {
    pub rack: String,
    pub pods: Vec<Pod>,
    /// Of the group's nodes.
    pub fabric: BTreeMap<String, FabricNodeStatus>,
    /// The latest about the Job or its Pods.
    pub warning: Option<Event>,
    /// Whether the Job has lost a Pod.
    pub has_failed: bool,
}

pub enum Progress {
    Done(Finding),
    /// With what to report if nothing changes.
    Waiting(Finding),
}

pub type Check = fn(&Sight) -> Progress;

pub const CHECKS: [(&str, Check); 4] =
    [("Placement", placement), ("IMEX", imex), ("Peers", peers), ("Channel", channel)];

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn ending(containers: &Option<Vec<ContainerStatus>>) -> Option<&ContainerStateTerminated> {
    containers.as_ref()?.first()?.state.as_ref()?.terminated.as_ref()
}

fn channel_ending(pod: &Pod) -> Option<&ContainerStateTerminated> {
    ending(&pod.status.as_ref()?.init_container_statuses)
}

fn main_ending(pod: &Pod) -> Option<&ContainerStateTerminated> {
    ending(&pod.status.as_ref()?.container_statuses)
}

fn is_displaced(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|it| it.type_ == "DisruptionTarget" && it.status == "True")
}

/// Why its node, and not other work, ended a Pod.
fn loss(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let own = status.reason.iter().filter(|it| !it.starts_with("OutOf") && *it != "Preempting");
    let disruptions = status.conditions.iter().flatten().filter(|it| it.type_ == "DisruptionTarget");
    let disruptions = disruptions.filter_map(|it| Some((it.reason.as_ref()?, &it.message)));
    let is_preempted = status.reason.as_deref() == Some("Preempting");
    let (reason, message) = own
        .map(|reason| (reason, &status.message))
        .chain(disruptions.filter(|(reason, _)| !is_preempted && NODE_FAULTS.contains(&reason.as_str())))
        .next()?;
    Some(format!("its Pod was ended, {reason}: {}", message.as_deref().unwrap_or_default()))
}

impl Sight {
    /// A Pod has started, which its barrier allows only once all are connected. By now it may have ended too.
    fn has_passed_barrier(&self) -> bool {
        self.pods.iter().any(|pod| channel_ending(pod).is_some())
    }

    /// The Pods that ended badly by themselves. The Job then deletes the others.
    fn failures(
        &self,
        ending: fn(&Pod) -> Option<&ContainerStateTerminated>,
    ) -> Vec<(&str, &ContainerStateTerminated)> {
        let own =
            self.pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none() && !is_displaced(pod));
        own.filter_map(|pod| Some((node_of(pod)?, ending(pod).filter(|end| end.exit_code != 0)?))).collect()
    }

    /// What has taken a Pod away, so that nothing more can be learnt.
    pub fn disturbance(&self) -> Option<Finding> {
        let pod_on = |node: &str| self.pods.iter().find(|pod| node_of(pod) == Some(node));
        let lost = self.blame("kubectl describe that node, and mend it.", |node, _| loss(pod_on(node)?));
        let is_taken =
            self.has_failed && self.failures(channel_ending).is_empty() && !self.has_command_failed();
        lost.or(is_taken.then(|| Finding::skipped("its Pods had to give way to other work")))
    }

    /// The Job then ends the other Pods, whose checks may never finish.
    pub fn has_command_failed(&self) -> bool {
        !self.failures(main_ending).is_empty()
    }

    /// Fails the nodes of which `fault` says something, in the words of the first.
    fn blame(
        &self,
        cure: &str,
        fault: impl Fn(&str, &FabricNodeStatus) -> Option<String>,
    ) -> Option<Finding> {
        let faults: Vec<_> =
            self.fabric.iter().filter_map(|(node, status)| Some((node, fault(node, status)?))).collect();
        Some(Finding::fail(&faults.first()?.1, cure).on(faults.iter().map(|(node, _)| node)))
    }

    /// Waits for the Pods that lack an ending.
    fn unfinished(
        &self,
        what: &str,
        ending: fn(&Pod) -> Option<&ContainerStateTerminated>,
    ) -> Option<Finding> {
        let is_done = |node: &str| {
            self.pods
                .iter()
                .any(|pod| node_of(pod) == Some(node) && ending(pod).is_some_and(|it| it.exit_code == 0))
        };
        let state =
            self.pods.iter().find(|pod| ending(pod).is_none()).map_or_else(|| "gone".to_owned(), trouble);
        let warning = self.warning.iter().flat_map(|it| &it.message).map(|message| format!(": {message}"));
        let detail = format!("{what} has not ended, and its Pod is {state}{}", warning.collect::<String>());
        self.blame("Mend what that names, or allow more time.", |node, _| {
            (!is_done(node)).then(|| detail.clone())
        })
    }
}

fn placement(sight: &Sight) -> Progress {
    let bound: BTreeSet<_> = sight.pods.iter().filter_map(node_of).collect();
    if bound.iter().eq(sight.fabric.keys()) {
        let moved = sight.blame(DOCTOR, |_, it| {
            (it.clique != sight.rack).then(|| format!("it is now in clique {:?}", it.clique))
        });
        return Progress::Done(
            moved.unwrap_or_else(|| Finding::pass(format!("one Pod on each of {}", listed(bound)))),
        );
    }
    if let Some(broken) = sight.blame(DOCTOR, |_, status| imex_failure(status)) {
        return Progress::Done(broken);
    }
    let (reason, message) =
        sight.warning.as_ref().map(|it| (it.reason.as_deref(), it.message.as_deref())).unwrap_or_default();
    let detail = format!("its Pods were not placed: {}", message.unwrap_or("nothing says why"));
    let reason = reason.and_then(|it| it.parse().ok());
    Progress::Waiting(match reason {
        Some(Reason::NoRoom) => Finding::skipped(detail),
        _ => Finding::fail(
            detail,
            reason.map_or("Mend what that names, or run kubectl cliquet doctor.", Reason::cure),
        ),
    })
}

fn imex_failure(FabricNodeStatus { fabric, imex, .. }: &FabricNodeStatus) -> Option<String> {
    match imex.state {
        _ if fabric.state != FabricState::Healthy => {
            Some(format!("its fabric is {:?}: {}", fabric.state, fabric.reason))
        }
        ImexState::Failed => Some(format!("IMEX has failed: {}", imex.reason)),
        _ => None,
    }
}

fn imex(sight: &Sight) -> Progress {
    if let Some(broken) = sight.blame(DOCTOR, |_, status| imex_failure(status)) {
        return Progress::Done(broken);
    }
    let domain = sight.fabric.values().map(|status| &status.imex.domain).max();
    let unready = sight.blame(DOCTOR, |_, FabricNodeStatus { imex, .. }| match imex.state {
        ImexState::Ready if Some(&imex.domain) == domain => None,
        ImexState::Ready => Some("IMEX runs for another domain".to_owned()),
        state => Some(format!("IMEX is {state:?}: {}", imex.reason)),
    });
    match unready.filter(|_| !sight.has_passed_barrier()) {
        Some(unready) => Progress::Waiting(unready),
        None => Progress::Done(Finding::pass(format!(
            "ready in one domain on {}",
            counted(sight.fabric.len(), "node")
        ))),
    }
}

fn peers(sight: &Sight) -> Progress {
    if sight.fabric.values().any(|status| status.imex.host_managed) {
        return Progress::Done(Finding::skipped(
            "the hosts' own IMEX has a node list that Cliquet does not know",
        ));
    }
    let missing = |node: &str, status: &FabricNodeStatus| {
        Vec::from_iter(
            sight.fabric.keys().filter(|peer| *peer != node && !status.imex.connected.contains(peer)),
        )
    };
    // Everyone misses a node that is cut off, and it misses everyone.
    let most =
        sight.fabric.iter().map(|(node, status)| missing(node, status).len()).max().unwrap_or_default();
    let cut_off = sight.blame(Reason::PeersUnreachable.cure(), |node, status| {
        let missing = Some(missing(node, status)).filter(|missing| most > 0 && missing.len() == most)?;
        let doubt =
            status.imex.peer_doubt().map(|why| format!("the connections of {node} are unknown: {why}"));
        doubt.or_else(|| Some(format!("{node} does not reach {}", listed(missing))))
    });
    match cut_off.filter(|_| !sight.has_passed_barrier()) {
        Some(cut_off) => Progress::Waiting(cut_off),
        None => Progress::Done(Finding::pass("each node reaches every other")),
    }
}

fn channel(sight: &Sight) -> Progress {
    let said =
        |end: &ContainerStateTerminated| end.message.clone().or(end.reason.clone()).unwrap_or_default();
    let failures = sight.failures(channel_ending);
    if let Some((_, first)) = failures.first() {
        let cure = Reason::NoCdi.cure();
        return Progress::Done(Finding::fail(said(first), cure).on(failures.iter().map(|(node, _)| node)));
    }
    if let Some(unfinished) = sight.unfinished("the check", channel_ending) {
        return Progress::Waiting(unfinished);
    }
    let found: BTreeSet<_> = sight.pods.iter().filter_map(channel_ending).map(said).collect();
    Progress::Done(match found.len() {
        1 => Finding::pass(format!("in every Pod, {}", listed(found))),
        _ => Finding::fail(format!("the Pods have different channels: {}", listed(found)), DOCTOR),
    })
}

pub fn command(sight: &Sight) -> Progress {
    let failures = sight.failures(main_ending);
    if let Some((_, first)) = failures.iter().min_by_key(|(_, end)| &end.finished_at) {
        let last_line =
            first.message.as_deref().and_then(|text| text.trim().lines().last()).unwrap_or("no output");
        let finding = Finding::fail(
            format!("it exited with {}: {last_line}", first.exit_code),
            "Read its output below.",
        );
        return Progress::Done(finding.on(failures.iter().map(|(node, _)| node)));
    }
    match sight.unfinished("the command", main_ending) {
        Some(unfinished) => Progress::Waiting(unfinished),
        None => Progress::Done(Finding::pass("it exited with 0 on every node")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::report::Verdict;

    const NODES: [&str; 3] = ["a", "b", "c"];

    fn sight(imex: impl Fn(&str) -> Value, status: impl Fn(&str) -> Value) -> Sight {
        let fabric = |node| json!({"clique": "r.1", "fabric": {"state": "Healthy"}, "imex": imex(node)});
        let pod = |node| json!({"spec": {"nodeName": node, "containers": []}, "status": status(node)});
        Sight {
            rack: "r.1".into(),
            pods: NODES.map(|node| serde_json::from_value(pod(node)).unwrap()).into(),
            fabric: NODES.map(|node| (node.to_owned(), serde_json::from_value(fabric(node)).unwrap())).into(),
            ..Sight::default()
        }
    }

    fn checked(code: i32, message: &str) -> Value {
        let state = json!({"terminated": {"exitCode": code, "message": message}});
        json!({"initContainerStatuses": [{"name": "channel", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state}]})
    }

    fn outcome(progress: Progress) -> (bool, Verdict, String) {
        let is_done = matches!(progress, Progress::Done(_));
        let (Progress::Done(finding) | Progress::Waiting(finding)) = progress;
        (is_done, finding.verdict, finding.nodes.concat())
    }

    #[test]
    fn the_node_that_is_cut_off_is_named_and_not_those_that_miss_it() {
        let connected = |node: &str| json!({"state": "Ready", "connected": if node == "b" { json!([]) } else { json!(["a", "c"]) }});
        let sight = sight(connected, |_| json!({}));
        assert_eq!(outcome(imex(&sight)), (true, Verdict::Pass, String::new()));
        assert_eq!(outcome(peers(&sight)), (false, Verdict::Fail, "b".into()));
    }

    #[test]
    fn every_pod_must_have_found_the_same_channel() {
        let with = |of_b: Value| {
            let status = |node: &str| if node == "b" { of_b.clone() } else { checked(0, "channel1 opens") };
            outcome(channel(&sight(|_| json!({}), status)))
        };
        assert_eq!(with(checked(0, "channel1 opens")), (true, Verdict::Pass, String::new()));
        assert_eq!(with(checked(0, "channel2 opens")), (true, Verdict::Fail, String::new()));
        assert_eq!(with(checked(1, "none")), (true, Verdict::Fail, "b".into()));
        assert_eq!(with(json!({})), (false, Verdict::Fail, "b".into()));
    }

    #[test]
    fn a_pod_that_was_preempted_is_no_failure_of_its_node_but_one_that_the_node_lost_is() {
        let after = |reason: Option<&str>, disruption: Option<&str>| {
            let mut status = checked(137, "");
            let condition = |reason| json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
            (status["reason"], status["conditions"]) =
                (json!(reason), disruption.map(condition).into_iter().collect());
            let sight = sight(|_| json!({}), |node| if node == "b" { status.clone() } else { json!({}) });
            Sight { has_failed: true, ..sight }.disturbance().map(|it| (it.verdict, it.nodes.concat()))
        };
        let (skipped, failed) = (Some((Verdict::Skipped, String::new())), Some((Verdict::Fail, "b".into())));
        assert_eq!(after(None, None), None);
        assert_eq!(after(None, Some("PreemptionByScheduler")), skipped);
        assert_eq!(after(Some("Preempting"), Some("TerminationByKubelet")), skipped);
        assert_eq!(after(None, Some("DeletionByTaintManager")), failed);
        assert_eq!(after(Some("UnexpectedAdmissionError"), None), failed);
    }
}
