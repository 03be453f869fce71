//! Shares a hand-written domain's Pods out among its segments.

use std::collections::{BTreeSet, HashSet};

use super::affinity::{Circle, by_dictated_clique, circles, members};
use super::deal::{Limit, deal};
use super::expected::{Sizing, Source, sources};
use super::racks::rack_size;
use super::replicas::replicas;
use crate::gang::segment::DomainShare;
use crate::gang::{AnnouncedPods, Size};
use crate::model::{Key, Pod};
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// The Pods of one segment, before they are sorted.
#[derive(Default)]
pub(in crate::gang) struct Portion<'a> {
    pub key: Key,
    /// Those that the webhook has gated or given their claim.
    pub pods: Vec<&'a Pod>,
    /// The uids of the domain's other Pods that are in it, unless all are.
    pub users: Option<HashSet<&'a str>>,
    pub share: Option<Box<DomainShare>>,
    pub announced: Vec<AnnouncedPods>,
}

/// The first has the domain's key, and all Pods that the allocator does not place. Each of `named` gets one too.
pub(in crate::gang) fn portions<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    key: Key,
    mut pods: Vec<&'a Pod>,
    named: BTreeSet<Key>,
) -> Vec<Portion<'a>> {
    let is_wanted = !named.is_empty() || pods.iter().any(|pod| pod.has_opted_in());
    let Some(domain) = snapshot.domain(&key).filter(|it| is_wanted && !it.is_ours) else {
        let gone = named.into_iter().map(|key| Portion { key, ..Portion::default() });
        return [Portion { key, pods, ..Portion::default() }].into_iter().chain(gone).collect();
    };
    let members = members(snapshot, domain);
    let (circles, sources) =
        (by_dictated_clique(snapshot, circles(&members)), sources(snapshot, domain, &members));
    let sizing = Sizing { snapshot, domain, sources: &sources, circles: &circles };
    let mut groups = Vec::new();
    for circle in circles.iter().filter(|it| it.pods.iter().any(|pod| pod.has_opted_in())) {
        let size = sizing.size_of(circle);
        match &circle.name {
            Some(name) => groups.push((key.of_segment(name), circle.pods.clone(), size)),
            None => groups.extend(
                in_fewest_racks(snapshot, settings, circle, size, &sources)
                    .map(|(number, (pods, size))| (key.of_segment(&number.to_string()), pods, size)),
            ),
        }
    }
    groups.retain(|(_, pods, size)| !pods.is_empty() || !size.missing.is_empty());

    let mut rest = HashSet::from_iter(snapshot.users(domain).map(|(_, pod)| &*pod.meta.uid));
    groups.iter().flat_map(|(_, pods, _)| pods).for_each(|pod| _ = rest.remove(&*pod.meta.uid));
    let mut all_pods = members.iter().copied().chain(snapshot.users(domain).map(|(_, pod)| pod));
    let common = DomainShare {
        is_domain_placed: all_pods.any(|pod| pod.is_live() && pod.node().is_some()),
        is_open_ended: sizing.lacks_replicas()
            || (groups.len() > 1 && groups.iter().any(|it| !it.2.is_known)),
        ..DomainShare::default()
    };
    let is_sole = groups.len() == 1 && rest.is_empty();
    let gone = Vec::from_iter(named.into_iter().filter(|key| groups.iter().all(|it| it.0 != *key)));
    let bare = |key, pods, users| Portion {
        key,
        pods,
        users: Some(users),
        share: Some(common.clone().into()),
        announced: Vec::new(),
    };
    pods.retain(|pod| !pod.has_opted_in());
    let ours = groups.into_iter().map(|(key, mut pods, size)| {
        let users = pods.iter().map(|pod| &*pod.meta.uid).collect();
        let is_podless = !pods.iter().any(|pod| pod.is_live());
        let announced = size.missing.iter().filter(|_| is_podless).map(|(requirements, count)| {
            AnnouncedPods { requirements: requirements.clone(), count: *count, is_staged: size.promised > 0 }
        });
        let announced = announced.collect();
        pods.retain(|pod| pod.has_opted_in());
        Portion {
            announced,
            share: Some(DomainShare { size, is_sole, ..common.clone() }.into()),
            ..bare(key, pods, users)
        }
    });
    let gone = gone.into_iter().map(|key| bare(key, Vec::new(), HashSet::new()));
    [bare(key, pods, rest)].into_iter().chain(ours).chain(gone).collect()
}

fn in_fewest_racks<'a>(
    snapshot: &Snapshot,
    settings: &Settings,
    circle: &Circle<'a>,
    mut size: Size,
    sources: &[Source],
) -> impl Iterator<Item = (usize, (Vec<&'a Pod>, Size))> + use<'a> {
    let stated = circle.pods.iter().find_map(|pod| pod.annotated.as_ref()?.intent.segment_size);
    let limit = stated
        .map_or_else(|| Limit::Rack(rack_size(snapshot, settings)), |size| Limit::Stated(size as usize));
    let (mut pods, earlier) =
        (circle.pods.clone(), circle.pods.iter().filter(|pod| !pod.has_opted_in() && pod.is_live()));
    let cliques = earlier.clone().filter_map(|pod| snapshot.nodes.get(pod.node()?)?.clique.as_ref());
    // Pods from before it opted in stay as their scheduler has spread them, and the others go by themselves.
    if size.expected > limit.pods() || BTreeSet::from_iter(cliques).len() > 1 {
        size.expected = size.expected.saturating_sub(earlier.count());
        pods.retain(|pod| pod.has_opted_in());
    }
    deal(&replicas(&pods, size.expected, sources), &size, limit).into_iter()
}
