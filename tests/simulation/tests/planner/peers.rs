//! Waiting for peers, and what is said of them.

use cliquet_api::claims::{claim_spec, direct_allocation};
use cliquet_api::names::TEMPLATE_CLASS;
use cliquet_api::resources::AllocationMode;

use crate::*;

/// Creates a Pod with a claim from a domain's template, as the scheduler would leave it.
pub fn bind(world: &mut World, pod: Value, domain: &str, node: &str) {
    let (name, entry) =
        (pod.name().to_owned(), json!({"name": "nvlink-channel", "resourceClaimName": pod.name()}));
    let is_annotated = pod["metadata"]["annotations"][annotation::INDEX].is_string();
    world.create(if is_annotated { pod } else { pod.with(json!({"spec": {"resourceClaims": [entry]}})) });
    world.wait(SECOND);
    let uid = |kind, name| world.get(kind, name).unwrap()["metadata"]["uid"].text().to_owned();
    let (domain, consumer) = (
        uid(Kind::ComputeDomain, domain),
        json!({"resource": "pods", "name": name, "uid": uid(Kind::Pod, &name)}),
    );
    let status = json!({"allocation": direct_allocation(&domain, node), "reservedFor": [consumer]});
    let spec = claim_spec(TEMPLATE_CLASS, &domain, AllocationMode::Single);
    world.create(
        object("resource.k8s.io/v1", "ResourceClaim", &name).with(json!({"spec": spec, "status": status})),
    );
    world.patch(Kind::Pod, &name, json!({"spec": {"nodeName": node}}));
    world.wait(5 * SECOND);
}

fn refusal<'w>(world: &'w World, name: &str) -> &'w str {
    world.leader.events.get(&(name.to_owned(), Topic::Barrier)).map_or("", String::as_str)
}

fn in_stages(set: Value) -> Value {
    set.with(json!({"spec": {"podManagementPolicy": "OrderedReady"}}))
}

#[test]
fn a_hand_written_domain_waits_for_its_num_nodes_across_cliques() {
    let mut world = World::new(&[2, 2]);
    world.create(hand_written("mine", 3, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
    bind(&mut world, pod("a", &plain(4)), "mine", "rack1-node1");
    bind(&mut world, pod("b", &plain(4)), "mine", "rack1-node2");
    assert!(world.running("").is_empty());
    assert!(
        world.leader.why("a").ends_with("only 2 of 3 nodes joined: rack1-node1, rack1-node2"),
        "{}",
        world.leader.why("a")
    );
    bind(&mut world, pod("c", &plain(4)), "mine", "rack2-node1");
    assert_eq!(world.running("").len(), 3);
}

#[test]
fn the_barrier_is_turned_down_where_it_would_deadlock_or_has_no_size() {
    let mut world = World::new(&[4]);
    let template = indexed(0, 4)
        .annotated(annotation::WAIT_FOR_PEERS, true)
        .annotated(annotation::PLACEMENT, "scheduler");
    let claiming = plain(4).with(
        json!({"spec": {"resourceClaims": [{"name": "imex", "resourceClaimTemplateName": "mine-channel"}]}}),
    );
    world.create(hand_written("mine", 2, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
    for (name, template, domain, node) in
        [("ours", template, "nvlink-0", "rack1-node1"), ("theirs", claiming, "mine", "rack1-node2")]
    {
        let set = in_stages(stateful_set(name, 2, &template));
        let first = pods_of(&set).remove(0);
        world.create(set);
        bind(&mut world, first, domain, node);
        assert_eq!(world.running(name).len(), 1);
        let why = refusal(&world, domain);
        assert!(
            why.ends_with(&format!(
                "1 of 2 Pods exist, and the StatefulSet {name} creates more only once these run"
            )),
            "{why}"
        );
    }
    world.create(hand_written("sizeless", 0, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
    world.create(hand_written("misspelt", 2, "Single").annotated(annotation::WAIT_FOR_PEERS, "yes"));
    world.wait(SECOND);
    assert!(
        refusal(&world, "sizeless").contains("no numNodes")
            && refusal(&world, "misspelt").contains(r#""yes""#)
    );
}

#[test]
fn a_group_that_we_place_can_wait_for_its_peers_although_its_pods_come_in_stages() {
    let mut world = World::new(&[3]);
    let set = in_stages(stateful_set("g", 3, &indexed(0, 4).annotated(annotation::WAIT_FOR_PEERS, true)));
    world.create(pods_of(&set).remove(0));
    world.create(set);
    world.wait(SECOND);
    assert_eq!((world.running("g").len(), refusal(&world, "nvlink-0")), (1, ""));
    // One write enters the nodes with the barrier up, and one lifts it.
    assert_eq!(
        world.leader.written.iter().filter(|(purpose, _)| *purpose == Purpose::UpdateLedger).count(),
        2
    );
}

#[test]
fn a_surge_pod_that_fits_nowhere_is_not_waited_for() {
    let mut world = World::new(&[1]);
    let template = indexed(0, 4)
        .annotated(annotation::WAIT_FOR_PEERS, true)
        .annotated(annotation::PLACEMENT, "scheduler");
    let pods = pods_of(&deployment("g", 2, &template));
    world.create(deployment("g", 1, &template));
    world.create(pods[1].clone());
    bind(&mut world, pods[0].clone(), "nvlink-0", "rack1-node1");
    assert_eq!(world.running("g").len(), 1);
}

#[test]
fn the_node_that_most_connections_lack_is_named() {
    let mut world = World::new(&[3]);
    start(&mut world, stateful_set("g", 3, &indexed(0, 4)));
    for (node, peer) in [("rack1-node1", "rack1-node2"), ("rack1-node2", "rack1-node1")] {
        world.patch(Kind::FabricNode, node, json!({"status": {"imex": {"connected": [peer]}}}));
    }
    world.wait(SECOND);
    let conditions = world.get(Kind::ComputeDomain, "nvlink-0").unwrap()["status"]["conditions"].items();
    assert_eq!(
        conditions.iter().map(|it| it["status"].text()).collect::<Vec<_>>(),
        ["True", "True", "True", "False"]
    );
    assert!(
        conditions[3]["message"].text().starts_with("connections are missing at rack1-node3: "),
        "{}",
        conditions[3]
    );
}

#[test]
fn a_claim_that_moved_before_its_pods_release_arrived_follows_the_pin() {
    let mut world = World::new(&[2]);
    start(&mut world, stateful_set("g", 2, &indexed(0, 4)));
    let claim = world.get(Kind::Pod, "g-0").unwrap()["spec"]["resourceClaims"][0]["resourceClaimName"]
        .text()
        .to_owned();
    let allocation =
        |world: &World| world.get(Kind::ResourceClaim, &claim).unwrap()["status"]["allocation"].clone();
    let (right, mut wrong) = (allocation(&world), allocation(&world));
    wrong["devices"]["results"][0]["pool"] = json!(world.running("g")["g-1"]);
    world.patch(Kind::ResourceClaim, &claim, json!({"status": {"allocation": wrong}}));
    world.wait(SECOND);
    assert_eq!(allocation(&world), right);
}

#[test]
fn what_cannot_be_asked_is_unknown_and_a_known_fault_comes_first() {
    let conditions_after = |patches: &[(&str, Value)]| {
        let mut world = World::new(&[2]);
        start(&mut world, stateful_set("g", 2, &indexed(0, 4)));
        for (node, patch) in patches {
            world.nodes.remove(*node);
            world.patch(Kind::FabricNode, node, json!({"status": patch}));
        }
        world.wait(SECOND);
        let conditions = world.get(Kind::ComputeDomain, "nvlink-0").unwrap()["status"]["conditions"].items();
        Vec::from_iter(conditions.iter().map(|it| it["status"].text())).join(" ")
    };
    let unlisted = ("rack1-node1", json!({"imex": {"connected": [], "reason": "it is slow"}}));
    assert_eq!(conditions_after(&[unlisted]), "True True True Unknown");
    for doubt in [json!({"imex": {"state": "Unknown"}}), json!({"fabric": {"state": "Unknown"}})] {
        assert_eq!(conditions_after(&[("rack1-node1", doubt.clone())]), "Unknown True Unknown Unknown");
        let failed = ("rack1-node2", json!({"imex": {"state": "Failed"}}));
        assert_eq!(conditions_after(&[("rack1-node1", doubt), failed]), "False True False False True");
    }
}

#[test]
fn the_barrier_is_lifted_for_the_run_of_imex_that_was_seen_connected() {
    let (mut world, node) = (World::new(&[2]), "rack1-node1");
    start(&mut world, stateful_set("g", 2, &indexed(0, 4).annotated(annotation::WAIT_FOR_PEERS, true)));
    world.nodes.remove(node);
    let mut vouched_after = |second: u32, connected: Value| {
        let since = format!("2020-01-01T00:00:0{second}.000000Z");
        world.patch(
            Kind::FabricNode,
            node,
            json!({"status": {"imex": {"since": since, "connected": connected}}}),
        );
        world.wait(SECOND);
        let run = world.ledger(&clique_id(1)).holder(node).unwrap().1.connected_run.clone();
        run.unwrap().0.as_second() % 10
    };
    assert_eq!(vouched_after(1, json!(["rack1-node2"])), 1);
    assert_eq!(vouched_after(2, json!([])), 1);
    assert_eq!(vouched_after(2, json!(["rack1-node2"])), 2);
}
