//! The real control plane and allocator, with 280 racks of 18 light nodes.

use cliquet_api::names::annotation;
use cliquet_e2e::*;
use cliquet_simulation::build::*;

#[test]
fn groups_are_placed_whole_among_5040_nodes_and_give_their_nodes_back() {
    let lab = Lab::enter();
    assert_eq!(
        lab.until("every ledger exists", || Some(lab.list("Clique").len()).filter(|count| *count >= 280)),
        280
    );
    let sizes = [18, 18, 18, 18, 12, 12, 9, 9, 6, 6, 1, 1];
    for (index, size) in sizes.into_iter().enumerate() {
        lab.create(&stateful_set(
            &format!("g{index}"),
            size,
            &indexed(index, 4).annotated(annotation::SCOPE, "workload"),
        ));
    }
    let groups = lab.groups(sizes.iter().sum());
    assert_eq!(groups.len(), sizes.len());
    for (domain, pods) in &groups {
        assert_eq!(racks_of(pods).len(), 1, "{domain}");
        lab.ready_domain(domain, pods.len());
    }
    lab.clear();
    assert!(lab.held().is_empty());
}

/// `./dev bench scale` does the same with all 5,040.
#[test]
fn writes_per_node_stay_flat_and_none_is_throttled() {
    let lab = Lab::enter();
    let writes_per_node = |pods: Vec<_>| {
        let nodes = pods.len();
        lab.until_quiet();
        let (_, traffic) = lab.traffic_of(|| (lab.flood(pods.into_iter()), lab.until_quiet()));
        assert_eq!(traffic.throttled, 0);
        lab.purge();
        lab.clear();
        traffic.total_writes() as f64 / nodes as f64
    };
    let plain = writes_per_node(plain_pods(18).collect());
    for nodes in [18, 256] {
        // A starved machine adds taints and lost races, and never takes a write away.
        let mut runs = (0..3).map(|_| writes_per_node(grouped_pods(nodes).collect()) - plain);
        let is_flat = |beyond: f64| {
            (eprintln!("{beyond} more writes for each of {nodes}"), (1.0..=8.0).contains(&beyond)).1
        };
        assert!(runs.any(is_flat));
    }
}
