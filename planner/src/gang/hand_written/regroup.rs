//! Which of a hand-written domain's segments start together: all, unless its replicas or its author say otherwise.

use std::collections::BTreeMap;

use cliquet_api::intent::GangScope;
use cliquet_api::workloads::WorkloadId;

use crate::gang::Segment;
use crate::model::Key;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Company<'a> {
    All,
    Replica(&'a WorkloadId, &'a str, &'a str),
    Alone(Key),
}

/// For the segments of some domains that belong together.
pub(in crate::gang) fn regroup<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    mut segments: Vec<Segment<'a>>,
) -> Vec<Vec<Segment<'a>>> {
    if segments.iter().all(|it| it.key.segment_name().is_none()) {
        return Vec::from_iter((!segments.is_empty()).then_some(segments));
    }
    // One that has gone is with those that were stored beside it.
    segments.sort_by_key(|it| !it.exists());
    let (mut gangs, mut of_records) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for segment in segments {
        let own = company(settings, &segment);
        let stored = snapshot.records_listing(&segment.key).next().filter(|_| !is_rest(&segment));
        let company = stored.map_or(own.clone(), |it| of_records.entry(&it.meta.key).or_insert(own).clone());
        gangs.entry(company).or_default().push(segment);
    }
    gangs.into_values().collect()
}

fn is_rest(segment: &Segment) -> bool {
    segment.share.is_some() && segment.key.segment_name().is_none()
}

fn company<'a>(settings: &Settings, segment: &Segment<'a>) -> Company<'a> {
    let alone = || Company::Alone(segment.key.clone());
    let first = segment.pods.first().and_then(|pod| pod.annotated.as_deref());
    let (Some(name), Some(first)) = (segment.key.segment_name(), first) else {
        return if is_rest(segment) || !segment.exists() { alone() } else { Company::All };
    };
    let (position, has_affinity) = (&first.position, name.parse::<usize>().is_err());
    match (first.intent.gang.or(settings.gang), first.gang) {
        (Some(GangScope::Domain), _) => alone(),
        (Some(GangScope::Replica), _) | (None, GangScope::Replica) if has_affinity => {
            Company::Replica(&position.workload, &position.unit, &position.replica)
        }
        _ => Company::All,
    }
}
