//! Puts segments together into gangs.

use std::collections::{BTreeSet, HashSet};

use cliquet_api::domain::first_rank_of;
use cliquet_api::intent::{GangScope, Intent, MAX_GROUP_SIZE, MAX_SEGMENTS, Scope};

use super::hand_written::regroup;
use super::membership::{domains_with, is_due, scope_of};
use super::ranks::segment_order;
use super::shortfall::has_finished_siblings;
use super::sorting::{Siblings, segments};
use super::volumes::with_volumes;
use super::{AnnotatedPod, AnnouncedPods, Gang, Segment};
use crate::model::{GangRecord, Key};
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// The gangs that these segments are in, with all other segments of their domains.
pub(crate) fn assemble<'a>(
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    keys: impl IntoIterator<Item = Key>,
) -> Vec<Gang<'a>> {
    let (mut siblings, mut seen, mut gangs) = (Siblings::default(), HashSet::new(), Vec::new());
    let keys = Vec::from_iter(keys);
    let named = BTreeSet::from_iter(keys.iter().filter(|key| key.segment_name().is_some()).cloned());
    for key in keys.iter().map(Key::domain) {
        if seen.contains(&*key) {
            continue;
        }
        let mut all = Vec::new();
        for domain in domains_with(snapshot, settings, &key).into_iter().filter(|it| seen.insert(it.clone()))
        {
            let named = (!named.is_empty()).then(|| named.range(domain.segments())).into_iter().flatten();
            all.append(&mut segments(snapshot, domain, settings, named.cloned(), &mut siblings));
        }
        gangs.extend(regroup(snapshot, settings, all).into_iter().map(|own| gang(snapshot, settings, own)));
    }
    gangs
}

fn gang<'a>(snapshot: &'a Snapshot, settings: &'a Settings, mut segments: Vec<Segment<'a>>) -> Gang<'a> {
    let mut records: Vec<&GangRecord> =
        segments.iter().flat_map(|it| snapshot.records_listing(&it.key)).collect();
    records.sort_by_key(|record| &record.meta.key);
    records.dedup_by_key(|record| record.meta.version);
    if segments.len() > 1 {
        segments.sort_by_cached_key(|it| segment_order(snapshot, records.first().copied(), it));
    }
    announce(snapshot, &mut segments);

    let pods = || segments.iter().flat_map(|it| &it.counted).filter(|it| it.annotated.is_ours_to_place());
    let pending = || segments.iter().flat_map(|it| &it.pending);
    let podless = segments.iter().filter(|it| !it.announced.is_empty());
    let parts = Vec::from_iter(podless.flat_map(|it| snapshot.parts_of(&it.key)));
    let intents =
        || pods().map(|it| &it.annotated.intent).chain(parts.iter().map(|(_, role, _)| &role.intent));
    let is_ours = intents().next().is_some() && !segments.iter().any(Segment::is_placed_by_kueue);
    let within = intents().find_map(|it| it.within.as_deref()).or(settings.within.as_deref());
    let firsts = || segments.iter().filter_map(|it| it.pending.first());
    let starts_whole = is_ours && !firsts().any(|it| has_finished_siblings(snapshot, it));
    let may_have_more = |segment: &Segment| match (&segment.share, segment.pending.first()) {
        (_, None) => false,
        (Some(share), _) => share.is_open_ended,
        (None, Some(it)) => may_have_unannounced_siblings(snapshot, settings, it),
    };
    let is_open_ended = starts_whole && segments.iter().any(may_have_more);
    let workload = pending().chain(pods()).map(|it| &it.annotated.position.workload).next();
    let is_exclusive = is_ours && intents().any(|it| it.is_exclusive.unwrap_or(settings.exclusive));
    let spares = intents().map(|it| it.spares.unwrap_or(settings.spares)).max().filter(|_| is_ours);
    let mut gang = Gang {
        spares: spares.unwrap_or(0) as usize,
        workload: workload.or(parts.first().map(|(owner, ..)| &owner.id)),
        within: within.filter(|key| is_ours && !key.is_empty()),
        starts_whole,
        is_open_ended,
        is_exclusive,
        records,
        segments,
    };
    if gang.segments.len() > 1 && gang.records.is_empty() {
        gang.records.extend(snapshot.gang_record(&gang.name()));
    }
    gang
}

/// Gives each segment that has no Pod those that its owners are going to make.
fn announce(snapshot: &Snapshot, segments: &mut [Segment]) {
    let model = segments.iter().flat_map(|it| &it.counted).next().map(|it| &*it.pod.requirements);
    let is_podless = |it: &Segment| !it.pods.iter().any(|pod| pod.is_live());
    let is_waiting = segments.iter().any(|it| !it.pending.is_empty()) && segments.len() <= MAX_SEGMENTS;
    for segment in segments.iter_mut().filter(|it| is_podless(it) && it.domain.is_none_or(|it| it.is_ours)) {
        // Whether a workload of Kueue's comes back is for Kueue to say.
        let parts = snapshot.parts_of(&segment.key).into_iter();
        let due = parts.filter(|(owner, role, _)| is_due(role) && (model.is_some() || !owner.is_queued));
        let mut room = MAX_GROUP_SIZE as usize;
        for (owner, role, part) in due {
            let (likely, count) = (role.requirements.tolerating_as(model), room.min(part.pods as usize));
            room -= count;
            let first_rank = part.segment.map_or(0, |segment| first_rank_of(segment, &role.intent, 0));
            let ordinals = role.numbering.first_ordinal.saturating_add(first_rank)..u32::MAX;
            let pods = with_volumes((owner, role), likely, ordinals, count).into_iter();
            segment.announced.extend(pods.map(|(requirements, count)| AnnouncedPods {
                requirements,
                count,
                is_staged: owner.is_staged,
            }));
        }
        segment.needs_domain |= is_waiting && !segment.announced.is_empty();
    }
}

fn may_have_unannounced_siblings(snapshot: &Snapshot, settings: &Settings, it: &AnnotatedPod) -> bool {
    let Intent { segment_size, scope, .. } = &it.annotated.intent;
    let has_several = match scope_of(settings, &it.annotated.intent, it.annotated.gang) {
        GangScope::Workload => {
            segment_size.is_some() || (*scope == Scope::Replica && !it.annotated.position.replica.is_empty())
        }
        GangScope::Replica => segment_size.is_some(),
        GangScope::Domain => false,
    };
    let (namespace, position) = (&it.pod.meta.key.namespace, &it.annotated.position);
    has_several
        && snapshot
            .owner(namespace, &position.workload)
            .and_then(|it| it.role_at(position))
            .is_none_or(|role| role.is_on_demand)
}

#[cfg(test)]
mod tests {
    use cliquet_api::names::annotation;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{Cluster, key};
    use crate::model::Kind;

    #[test]
    fn a_gang_queues_at_its_lowest_priority() {
        let (mut cluster, settings) = (Cluster::new(&[]), Settings::default());
        cluster.group("mixed", 2, 4, json!({"priority": 9})).group("even", 2, 4, json!({"priority": 5}));
        cluster.put(Kind::Pod, "mixed-1", json!({"spec": {"priority": 1}}));
        let gangs = assemble(&cluster.snapshot, &settings, [key("mixed"), key("even")]);
        assert!(
            gangs[0].priority() == Some(1) && gangs[1].queue_position(None) < gangs[0].queue_position(None)
        );
    }

    #[test]
    fn a_domain_that_two_workloads_share_makes_them_one_gang() {
        let (mut cluster, settings) = (Cluster::new(&[]), Settings::default());
        cluster.group("a", 1, 4, json!({})).group("both", 2, 4, json!({})).group("b", 1, 4, json!({})).group(
            "c",
            1,
            4,
            json!({}),
        );
        for (pod, job, gang) in [
            ("a-0", "one", "workload"),
            ("both-0", "one", "workload"),
            ("both-1", "two", "workload"),
            ("b-0", "two", "workload"),
            ("c-0", "two", "domain"),
        ] {
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
            cluster.put(
                Kind::Pod,
                pod,
                json!({"metadata": {"ownerReferences": [owner], "annotations": {annotation::GANG: gang}}}),
            );
        }
        let gangs = assemble(&cluster.snapshot, &settings, ["a", "b", "c"].map(key));
        let names = gangs.iter().map(|gang| Vec::from_iter(gang.segments.iter().map(|it| &*it.key.name)));
        assert_eq!(Vec::from_iter(names), [vec!["a", "both", "b"], vec!["c"]]);
    }
}
