//! Kubernetes' own PodGroups, of which the scheduler binds a number of Pods together or none.

use std::collections::BTreeMap;

use cliquet_api::reason::Reason;
use cliquet_api::words::counted;

use crate::model::{Key, Pod};
use crate::snapshot::Snapshot;
use crate::wait::WaitReason;

/// The answer for each that was asked about.
#[derive(Default)]
pub(super) struct PodGroups(BTreeMap<Key, Option<WaitReason>>);

impl PodGroups {
    /// A Pod that is released too early holds its node while the scheduler waits for the others.
    pub fn wait_of(&mut self, snapshot: &Snapshot, pod: &Pod) -> Option<WaitReason> {
        let group = pod.group_key().filter(|_| pod.awaits_release())?;
        self.0.entry(group).or_insert_with_key(|group| shortfall(snapshot, group)).clone()
    }
}

fn shortfall(snapshot: &Snapshot, group: &Key) -> Option<WaitReason> {
    let made = snapshot.pods_of_group(group).count();
    let has_started = snapshot.pods_of_group(group).any(|pod| pod.bound_to.is_some());
    let problem = match snapshot.pod_group_minimum(group) {
        None => "does not exist".to_owned(),
        Some(minimum) if made < minimum && !has_started => {
            format!("has {made} of its {}", counted(minimum, "Pod"))
        }
        Some(_) => return None,
    };
    Some(WaitReason::new(Reason::PodGroupShort, format!("its PodGroup {} {problem}", group.name)))
}

/// The Pod's PodGroup, if that binds its Pods together.
pub(crate) fn binding_group(snapshot: &Snapshot, pod: &Pod) -> Option<Key> {
    pod.group_key().filter(|group| snapshot.pod_group_minimum(group).is_some_and(|minimum| minimum > 0))
}

/// How many Pods of the group are in this Pod's domain, or are to come.
pub(super) fn share_of_domain(snapshot: &Snapshot, group: &Key, pod: &Pod) -> u32 {
    let (domain, minimum) = (snapshot.domain_key_of(pod), snapshot.pod_group_minimum(group).unwrap_or(0));
    let (own, others): (Vec<_>, Vec<_>) =
        snapshot.pods_of_group(group).partition(|it| snapshot.domain_key_of(it) == domain);
    minimum.saturating_sub(others.len()).max(own.len()).try_into().unwrap_or(u32::MAX)
}
