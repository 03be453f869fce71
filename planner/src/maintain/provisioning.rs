//! Asking an autoscaler for nodes. It sees no gated Pod, and would otherwise add none.

use std::time::Duration;

use cliquet_api::domain::with_suffix;
use cliquet_api::names::label;

use super::memory::Timer;
use crate::model::{Key, Kind, PodRequirements, ProvisioningRequest};
use crate::placement::NoFit;
use crate::schedule::{Decision, GangWait, Wait};
use crate::snapshot::Snapshot;
use crate::timers::Timers;
use crate::writes::{Purpose, Write, delete, provisioning};

/// A job that follows another is often made a moment before that one ends.
const ASK_AFTER: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);
/// The API's limit.
const MAX_POD_SETS: usize = 32;

pub(super) fn request_key(domain: &Key) -> Key {
    Key::new(&domain.namespace, &with_suffix(&domain.name, "nodes"))
}

/// The writes for one segment of a gang. The request is that of the first that has pending Pods and no clique.
pub(super) fn keep_request(
    snapshot: &Snapshot,
    class: &str,
    gang: &[Decision],
    own: &Decision,
    timers: &mut Timers<Timer>,
) -> Vec<Write> {
    let key = request_key(&own.segment.key);
    let is_over_quota =
        own.choice.waits.iter().any(|(_, wait)| matches!(wait, Wait::Quota(_) | Wait::NodeQuota(_)));
    let domain =
        own.segment.domain.filter(|_| asker(gang).is_some_and(|it| std::ptr::eq(it, own) && !is_over_quota));
    let withdraw = |request: &ProvisioningRequest| {
        vec![delete(Purpose::WithdrawRequest, Kind::ProvisioningRequest, &request.meta)]
    };
    match (snapshot.provisioning_request(&key), domain) {
        (Some(request), _) if request.meta.is_deleting => Vec::new(),
        (Some(request), None) => withdraw(request),
        (Some(request), _)
            if request.failed_at.is_some_and(|time| timers.has_passed(time + ASK_AGAIN_AFTER)) =>
        {
            withdraw(request)
        }
        (Some(request), Some(_)) => {
            let templates = request.templates.iter().map(|name| Key::new(&key.namespace, name)).enumerate();
            let missing = Vec::from_iter(templates.filter(|(_, key)| !snapshot.has(Kind::PodTemplate, key)));
            let sets = if missing.is_empty() { return Vec::new() } else { lacking(snapshot, gang) };
            let hosts = idle_hosts(snapshot);
            let make = |(number, key): &(usize, Key)| {
                Some(provisioning::template(key, request, sets.get(*number)?.0, &hosts))
            };
            missing.iter().map(make).collect::<Option<_>>().unwrap_or_else(|| withdraw(request))
        }
        (None, Some(domain)) => {
            let counts = Vec::from_iter(lacking(snapshot, gang).into_iter().map(|(_, count)| count));
            let is_due = !counts.is_empty() && timers.has_held(Timer::NoRoom, ASK_AFTER);
            Vec::from_iter(is_due.then(|| provisioning::request(&key, domain, class, &counts)))
        }
        (None, None) => Vec::new(),
    }
}

/// What a gang's waiting Pods are told of its request.
pub(super) fn request_news(snapshot: &Snapshot, gang: &[Decision]) -> Option<String> {
    let request = snapshot.provisioning_request(&request_key(&asker(gang)?.segment.key))?;
    let state = match &request.objection {
        _ if request.is_provisioned => {
            "has been met; if no new nodes join a clique and stay free, delete it to ask again".to_owned()
        }
        Some(objection) => format!("is not met: {objection}"),
        None => "asks for nodes".to_owned(),
    };
    Some(format!("the ProvisioningRequest {} {state}", request.meta.key.name))
}

fn asker<'g, 'a>(gang: &'g [Decision<'a>]) -> Option<&'g Decision<'a>> {
    gang.iter().find(|it| !it.segment.is_placed && !it.segment.pending.is_empty())
}

/// The Pods of the segments for which there is no room, by what they ask of a node.
fn lacking<'g>(snapshot: &Snapshot, gang: &'g [Decision]) -> Vec<(&'g PodRequirements, usize)> {
    let wants_nodes = |why: &NoFit| !matches!(why, NoFit::NoChannel { .. } | NoFit::SearchLimit { .. });
    let unplaced = |it: &&Decision| !it.segment.is_placed && !it.needs.is_empty();
    let waiting = gang.iter().filter(unplaced).filter(|it| match it.choice.waits.last() {
        Some((_, Wait::NoFit { why, .. } | Wait::Gang { why: GangWait::NoFit { next: why, .. }, .. })) => {
            wants_nodes(why)
        }
        other => matches!(other, Some((_, Wait::Gang { why: GangWait::TooLarge { .. }, .. }))),
    });
    let mut waiting = Vec::from_iter(waiting);
    let fitting = match waiting.first().and_then(|it| it.choice.waits.last()) {
        Some((
            _,
            Wait::Gang { why: GangWait::NoFit { fitting, .. } | GangWait::TooLarge { fitting }, .. },
        )) => *fitting,
        _ => 0,
    };
    // The largest are placed first.
    waiting.sort_by_key(|it| std::cmp::Reverse(it.needs.iter().map(|(_, count)| count).sum::<usize>()));
    let mut sets = Vec::<(&PodRequirements, usize)>::new();
    for (pod, count) in waiting.into_iter().skip(fitting).flat_map(|it| &it.needs) {
        let is_alike = |it: &PodRequirements| {
            (&it.demand, &it.node_selector, &it.node_affinity)
                == (&pod.demand, &pod.node_selector, &pod.node_affinity)
        };
        match sets.iter_mut().find(|(other, _)| is_alike(other)) {
            Some((_, total)) => *total += count,
            None => sets.push((pod, *count)),
        }
    }
    // No quota stands for the nodes of Pods that have no GPU.
    sets.retain(|(pod, _)| snapshot.demand_of(pod, |_| true).has_gpus());
    sets.truncate(MAX_POD_SETS);
    sets
}

/// An autoscaler knows no racks, and would call the request met by nodes that are free but scattered.
fn idle_hosts(snapshot: &Snapshot) -> Vec<&str> {
    snapshot
        .nodes
        .all()
        .filter(|node| snapshot.free_gpus(node) > 0)
        .filter_map(|node| node.label(label::HOSTNAME))
        .collect()
}
