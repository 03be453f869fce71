//! What happens to a group after its first placement.

use cliquet_simulation::world::UNSCHEDULABLE;

use crate::*;

fn ledger_writes(world: &mut World) -> usize {
    world.leader.written.drain(..).filter(|(purpose, _)| *purpose == Purpose::UpdateLedger).count()
}

#[test]
fn replacements_go_back_to_their_own_nodes_and_the_ledger_is_untouched() {
    let mut world = World::new(&[6]);
    start(&mut world, group("g", 4));
    let (before, pods) = (world.running("g"), pods_of(&group("g", 4)));
    ledger_writes(&mut world);
    ["g-1", "g-3"].into_iter().for_each(|name| world.delete(Kind::Pod, name));
    world.wait(MINUTE);
    for position in [3, 1] {
        world.create(pods[position].clone());
        world.wait(SECOND);
    }
    assert_eq!((world.running("g"), ledger_writes(&mut world), world.tainted().len()), (before, 0, 0));
}

#[test]
fn a_replacement_waits_for_its_terminating_forerunner_although_a_spare_is_free() {
    let (mut world, workload) = (World::new(&[3]), deployment("d", 2, &indexed(0, 4).annotated(LINGER, "")));
    start(&mut world, workload.clone());
    let node = world.running("d-abc-1").into_values().next().unwrap();
    world.delete(Kind::Pod, "d-abc-1");
    world.create(pods_of(&workload)[1].clone().with(json!({"metadata": {"name": "new"}})));
    world.wait(MINUTE);
    assert_eq!(
        world.leader.why("new"),
        format!("RoomComing: waits for a terminating Pod to leave its node {node}")
    );
    stop_lingering(&mut world, "d-abc-1");
    world.settle();
    assert_eq!(world.running("new")["new"], node);
}

#[test]
fn after_a_node_fails_the_replacement_takes_a_spare_in_the_same_clique() {
    let mut world = World::new(&[3, 8]);
    start(&mut world, group("g", 2));
    let failed = world.running("g")["g-1"].clone();
    world.patch(Kind::Node, &failed, json!({"status": {"conditions": []}}));
    world.remove(Kind::Pod, "g-1");
    world.create(pods_of(&group("g", 2))[1].clone());
    world.wait(SECOND);
    assert_eq!(world.running("g")["g-1"], "rack1-node3");
    // The dead node never acknowledged, so it keeps its slot and nobody else gets it.
    assert!(world.ledger(&clique_id(1)).holder(&failed).is_some_and(|(_, member)| member.leaving.is_some()));
}

#[test]
fn an_impossible_scale_up_does_not_block_a_replacement() {
    let mut world = World::new(&[3, 18]);
    start(&mut world, group("g", 3));
    let kind = Kind::all(Default::default()).find(|kind| kind.resource().kind == "StatefulSet").unwrap();
    world.patch(kind, "g", json!({"spec": {"replicas": 6}}));
    pods_of(&group("g", 6)).into_iter().skip(3).for_each(|pod| world.create(pod));
    world.wait(SECOND);
    assert!(
        world.leader.why("g-5").contains("needs 3 more nodes with 4 GPUs in its clique"),
        "{}",
        world.leader.why("g-5")
    );
    world.delete(Kind::Pod, "g-1");
    world.wait(SECOND);
    world.create(pods_of(&group("g", 6))[1].clone());
    world.wait(SECOND);
    assert_eq!(world.running("g").into_keys().collect::<Vec<_>>(), ["g-0", "g-1", "g-2"]);
}

#[test]
fn a_pod_whose_gpus_were_taken_before_it_was_bound_is_evicted_unless_it_is_bare() {
    let refused = indexed(0, 4).annotated(UNSCHEDULABLE, "").annotated(annotation::SIZE, 2);
    let mut world = World::new(&[2]);
    world.create(pod("bare", &refused));
    start(&mut world, stateful_set("owned", 1, &refused));
    world.wait(10 * SECOND);
    assert!(world.get(Kind::Pod, "owned-0").is_some());
    ["rack1-node1", "rack1-node2"].into_iter().for_each(|node| occupy(&mut world, node, 1));
    world.wait(3 * SECOND);
    assert!(world.get(Kind::Pod, "owned-0").is_none() && world.get(Kind::Pod, "bare").is_some());
    assert!(world.leader.why("bare").contains("recreate it by hand"));
}

#[test]
fn a_claim_decides_membership_whatever_is_edited_on_the_pod() {
    let mut world = World::new(&[4]);
    start(&mut world, stateful_set("s", 2, &indexed(0, 4)));
    let before = world.held("nvlink-0");
    world.patch(Kind::Pod, "s-0", json!({"metadata": {"labels": {"cliquet.dev/domain": "nvlink-7"}}}));
    world.patch(Kind::Pod, "s-1", json!({"metadata": {"labels": null, "annotations": null}}));
    world.wait(10 * MINUTE);
    assert_eq!((world.held("nvlink-0"), world.all(Kind::ComputeDomain).count()), (before, 1));
}

#[test]
fn a_pod_that_arrives_at_any_moment_of_its_domains_removal_starts() {
    for tenths in (0..200).step_by(5) {
        let (mut world, template) = (World::new(&[1]), indexed(0, 4).annotated(annotation::SIZE, 1));
        world.create(pod("old", &template));
        world.wait(SECOND);
        world.delete(Kind::Pod, "old");
        world.wait(SECOND / 10 * tenths);
        world.delete(Kind::ComputeDomain, if tenths % 10 == 0 { "nvlink-0" } else { "none" });
        world.create(pod("new", &template));
        world.wait(SECOND);
        assert_eq!(world.running("new").len(), 1, "after {tenths} tenths of a second");
    }
}

#[test]
fn invariant_8_claims_go_with_their_domain_though_kubernetes_never_saw_their_pods() {
    let mut world = World::new(&[2]);
    start(&mut world, group("g", 2));
    let claims = Vec::from_iter(world.all(Kind::ResourceClaim).map(|claim| claim.name().to_owned()));
    world.delete(Kind::ResourceClaim, &claims[0]);
    for (pod, node) in world.running("g") {
        let uid = world.get(Kind::Pod, &pod).unwrap()["metadata"]["uid"].text().to_owned();
        world.unprepare(&node, &uid);
        world.remove(Kind::Pod, &pod);
    }
    world.todo.retain(|(kind, _)| *kind != Kind::ResourceClaim);
    world.wait(10 * SECOND);
    assert_eq!(world.all(Kind::ResourceClaim).count(), 2);
    world.wait(MINUTE);
    assert_eq!([Kind::ResourceClaim, Kind::ComputeDomain].map(|kind| world.all(kind).count()), [0, 0]);
}

#[test]
fn a_hand_written_domain_is_never_adopted_or_deleted() {
    let mut world = World::new(&[2]);
    let spec = json!({"spec": {"channel": {"resourceClaimTemplate": {"name": "mine"}}}});
    world.create(object("resource.nvidia.com/v1beta1", "ComputeDomain", "nvlink-0").with(spec));
    start(&mut world, stateful_set("s", 1, &indexed(0, 4)));
    assert!(world.running("s").is_empty() && world.leader.why("s-0").starts_with("NameTaken"));
    end(&mut world, "s");
    world.wait(60 * MINUTE);
    assert!(
        world.get(Kind::ComputeDomain, "nvlink-0").is_some()
            && world.get(Kind::ResourceClaimTemplate, "mine").is_some()
    );
}

#[test]
fn a_lost_ledger_is_rebuilt_with_the_slots_that_imex_runs_in() {
    let mut world = World::new(&[4]);
    start(&mut world, group("g", 4));
    let slots = |world: &World| {
        let members = world.ledger(&clique_id(1)).domains.remove(0).members;
        members
            .into_iter()
            .filter(|it| it.node != "rack1-node1")
            .map(|it| (it.node, it.slot))
            .collect::<BTreeSet<_>>()
    };
    let before = slots(&world);
    world.delete(Kind::Pod, "g-0");
    world.remove(Kind::Clique, &clique_id(1));
    world.wait(SECOND);
    assert_eq!(slots(&world), before);
}

#[test]
fn a_new_leader_leaves_reservations_as_they_are() {
    let mut world = World::new(&[4]);
    world.create(pod("first", &indexed(0, 4).annotated(annotation::SIZE, 4)));
    world.wait(SECOND);
    world.leader = Leader::elected(&world);
    world.wait(SECOND);
    assert_eq!(world.leader.written, []);
}

#[test]
fn a_node_is_guarded_before_its_pod_has_gone_if_another_is_to_come() {
    let mut world = World::new(&[2]);
    start(&mut world, stateful_set("g", 2, &indexed(0, 4).annotated(LINGER, "")));
    world.delete(Kind::Pod, "g-1");
    world.wait(SECOND);
    assert_eq!(world.tainted(), [&world.running("g")["g-1"]]);
}

#[test]
fn a_node_that_the_scheduler_refused_is_not_chosen_again() {
    let (mut world, pods) = (World::new(&[3]), pods_of(&group("g", 2)));
    world.create(group("g", 2));
    world.create(pods[0].clone());
    world.create(pods[1].clone().annotated(UNSCHEDULABLE, ""));
    world.wait(2 * MINUTE);
    world.create(pods[1].clone());
    world.wait(SECOND);
    assert_eq!(world.running("g")["g-1"], "rack1-node3");
}

#[test]
fn a_released_pod_that_no_scheduler_takes_up_is_told_and_in_the_end_evicted() {
    let mut world = World::new(&[1]);
    start(&mut world, stateful_set("g", 1, &indexed(0, 4).annotated(UNSCHEDULABLE, "silently")));
    world.wait(2 * MINUTE);
    assert!(world.leader.why("g-0").contains("has not bound it"), "{}", world.leader.why("g-0"));
    world.wait(4 * MINUTE);
    assert!(world.get(Kind::Pod, "g-0").is_none());
}

#[test]
fn a_running_group_keeps_to_its_clique_while_its_nodes_are_silent() {
    let mut world = World::new(&[2, 4]);
    start(&mut world, group("g", 2));
    for node in ["rack1-node1", "rack1-node2"] {
        world.remove(Kind::FabricNode, node);
    }
    world.remove(Kind::Pod, "g-1");
    world.create(pods_of(&group("g", 2))[1].clone());
    world.wait(MINUTE);
    assert_eq!(racks(&world, "g"), [1]);
}

#[test]
fn a_pod_that_has_been_bound_is_not_evicted_on_an_old_snapshot() {
    let mut world = World::new(&[2]);
    start(&mut world, stateful_set("g", 1, &indexed(0, 4).annotated(UNSCHEDULABLE, "")));
    let mut deaf = Leader::elected(&world);
    deaf.plan(world.now);
    let late = deaf.plan(world.now + 2 * MINUTE);
    let eviction = late.iter().find(|write| write.purpose == Purpose::EvictPod).unwrap();
    world.patch(Kind::Pod, "g-0", json!({"metadata": {"annotations": {UNSCHEDULABLE: null}}}));
    world.settle();
    assert_eq!(world.running("g").len(), 1);
    assert!(!world.execute(eviction));
}

#[test]
fn a_nomination_holds_the_bind_deadline_only_while_victims_are_ending() {
    for (refusal, has_victim) in [("silently", false), ("", false), ("", true)] {
        let mut world = World::new(&[1]);
        start(&mut world, stateful_set("g", 1, &indexed(0, 4).annotated(UNSCHEDULABLE, refusal)));
        world.patch(Kind::Pod, "g-0", json!({"status": {"nominatedNodeName": "rack1-node1"}}));
        if has_victim {
            world.create(
                pod("victim", &plain(1).annotated(LINGER, ""))
                    .with(json!({"spec": {"nodeName": "rack1-node1"}})),
            );
            world.delete(Kind::Pod, "victim");
        }
        world.wait(6 * MINUTE);
        assert_eq!(world.get(Kind::Pod, "g-0").is_some(), has_victim, "{refusal:?}");
    }
}
