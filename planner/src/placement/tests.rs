use serde_json::json;

use super::*;
use crate::capacity::{Capacity, Claimant, Drafts, When};
use crate::fixtures::{Cluster, containers};
use crate::model::Kind;
use crate::settings::Settings;

/// For the Pods of the group `g`.
pub(super) fn with_search<T>(cluster: &Cluster, ask: impl FnOnce(Search) -> T) -> T {
    let (settings, drafts, segment) = (Settings::default(), Drafts::default(), cluster.segment("g"));
    let trial = Trial {
        capacity: &Capacity::new(&cluster.snapshot, &settings, &drafts, &[]),
        claimant: Claimant {
            domain: &segment.domain.unwrap().uid,
            is_placed: false,
            is_running: false,
            priority: 0,
            respects_spares: false,
            ends_by: None,
        },
        avoided: Vec::new(),
        overdue_channels: &Default::default(),
        effort: Default::default(),
    };
    let mut requests =
        Vec::from_iter(segment.pending.iter().map(|pod| PodRequest::pending(&cluster.snapshot, *pod)));
    requests.sort_by_cached_key(PodRequest::packing_order);
    let (base, requests) = (Packing::new(&trial), requests.iter().collect());
    ask(Search {
        base,
        requests,
        confined_to: None,
        among: None,
        preferred: None,
        strategy: Strategy::Tightest,
    })
}

/// In the order of the Pods' names.
fn nodes(search: Search) -> Option<Vec<String>> {
    let mut pods = search.best(When::Now)?.pods;
    pods.sort_by_key(|(request, _)| request.pod.map(|it| &it.pod.meta.key));
    Some(pods.iter().map(|(_, node)| node.name.clone()).collect())
}

#[test]
fn the_strategy_picks_among_the_cliques_that_fit() {
    let mut cluster = Cluster::new(&[1, 4, 2]);
    cluster.group("g", 3, 2, json!({}));
    assert_eq!(with_search(&cluster, nodes).unwrap(), ["c1", "c1", "c2"]);
    assert_eq!(
        with_search(&cluster, |it| nodes(Search { strategy: Strategy::Emptiest, ..it })).unwrap(),
        ["b1", "b1", "b2"]
    );
}

#[test]
fn sizes_that_first_fit_cannot_pack_are_packed() {
    let mut cluster = Cluster::new(&[2]);
    cluster.group("g", 3, 2, json!({})).plain("a2", 1);
    cluster.put(Kind::Pod, "g-0", json!({"spec": {"containers": containers(3)}}));
    assert_eq!(with_search(&cluster, nodes).unwrap(), ["a2", "a1", "a1"]);
}

#[test]
fn pods_that_are_drawn_together_go_where_all_of_them_fit() {
    let mut cluster = Cluster::new(&[3]);
    let term = json!({"topologyKey": "shelf", "labelSelector": {}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.group("g", 2, 4, json!({"affinity": affinity}));
    for (node, shelf) in [("a1", "top"), ("a2", "bottom"), ("a3", "bottom")] {
        cluster.put(Kind::Node, node, json!({"metadata": {"labels": {"shelf": shelf}}}));
    }
    assert_eq!(with_search(&cluster, nodes).unwrap(), ["a2", "a3"]);
}

#[test]
fn no_room_now_is_told_from_none_ever() {
    let why = |pods| {
        let mut cluster = Cluster::new(&[2]);
        with_search(cluster.group("g", pods, 4, json!({})).plain("a1", 1), |it| explain(&it, it.roomiest()))
    };
    assert!(matches!(why(2), NoFit::NoRoom { free: 1, fitting_pods: 1, .. }), "{:?}", why(2));
    assert!(matches!(why(3), NoFit::TooLarge { offered: 2, .. }), "{:?}", why(3));
}
