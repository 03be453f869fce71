//! Several domains on one node, each with its own channel.

use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;

use crate::*;

fn sharing(racks: &[usize]) -> World {
    World::with_settings(racks, Settings { isolation: Isolation::Channel, ..Settings::default() })
}

fn small(name: &str, pods: usize, gpus: u32) -> Value {
    stateful_set(name, pods, &indexed(0, gpus).annotated(annotation::SCOPE, "workload"))
}

fn channels(world: &World) -> Vec<u32> {
    world.ledger(&clique_id(1)).domains.iter().map(|entry| entry.channel).collect()
}

#[test]
fn groups_that_come_at_once_fill_the_nodes_without_overfilling_one() {
    let mut world = sharing(&[2]);
    for (name, pods, gpus) in [("a", 1, 3), ("b", 2, 1), ("c", 1, 2), ("d", 1, 1), ("e", 1, 1)] {
        world.submit(small(name, pods, gpus));
    }
    world.wait(2 * SECOND);
    let gpus_on = |node: &str| {
        let pods = world.all(Kind::Pod).filter(|pod| pod["spec"]["nodeName"] == node);
        pods.map(|pod| {
            pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
                .text()
                .parse::<u32>()
                .unwrap()
        })
        .sum::<u32>()
    };
    assert_eq!((["rack1-node1", "rack1-node2"].map(gpus_on), channels(&world)), ([4, 4], vec![1, 2, 3, 4]));
    assert!(world.leader.why("e-0").starts_with("NoRoom"), "{}", world.leader.why("e-0"));
}

#[test]
fn invariant_2_a_channel_is_reused_only_after_every_node_has_let_it_go_and_without_one_a_group_waits() {
    let mut world = sharing(&[2]);
    for node in ["rack1-node1", "rack1-node2"] {
        limit_channels(&mut world, node, 3);
    }
    start(&mut world, with_template(small("a", 2, 3), json!({"metadata": {"annotations": {LINGER: ""}}})));
    start(&mut world, small("b", 1, 1));
    start(&mut world, small("c", 1, 1));
    let told = format!(
        "NoChannel: clique {} has 2 IMEX channels to give, and other domains hold them all",
        clique_id(1)
    );
    assert_eq!(world.leader.why("c-0"), told);

    // Both Pods vanish, but only one node's claim ends.
    let last = world.get(Kind::Pod, "a-1").unwrap().clone();
    stop_lingering(&mut world, "a-0");
    world.delete(Kind::Pod, "a-0");
    world.remove(Kind::Pod, "a-1");
    world.wait(MINUTE);
    assert!(world.running("c").is_empty() && channels(&world) == [1, 2]);
    world.unprepare(last["spec"]["nodeName"].text(), last["metadata"]["uid"].text());
    world.wait(SECOND);
    assert!(world.running("c").len() == 1 && channels(&world) == [2, 1]);
}

#[test]
fn invariant_3_the_room_of_pods_to_come_is_kept_from_other_domains_by_any_leader() {
    let (mut world, staged) = (sharing(&[1]), small("a", 3, 1));
    let pods = pods_of(&staged);
    world.create(staged);
    world.create(pods[0].clone());
    world.wait(SECOND);
    world.submit(small("b", 2, 1));
    world.leader = Leader::elected(&world);
    world.wait(10 * SECOND);
    assert!(world.running("b").is_empty());
    pods[1..].iter().for_each(|pod| world.create(pod.clone()));
    start(&mut world, small("c", 1, 1));
    assert_eq!(["a", "b", "c"].map(|name| world.running(name).len()), [3, 0, 1]);

    // Nor does a waiting group get the room of Pods that vanish at once.
    ["a-1", "a-2"].iter().for_each(|pod| world.delete(Kind::Pod, pod));
    world.wait(SECOND);
    assert!(world.running("b").is_empty());
}

#[test]
fn two_domains_that_both_lack_a_pod_on_one_node_do_not_wait_for_each_other() {
    let mut world = sharing(&[1]);
    ["a", "b"].iter().for_each(|name| start(&mut world, small(name, 2, 1)));
    ["a-1", "b-1"].iter().for_each(|pod| world.delete(Kind::Pod, pod));
    world.wait(SECOND);
    for name in ["b", "a"] {
        world.create(pods_of(&small(name, 2, 1)).remove(1));
        world.wait(SECOND);
        assert_eq!(world.running(name).len(), 2);
    }
}

#[test]
fn a_group_that_fits_beside_one_that_is_being_released_preempts_nothing() {
    let mut world = sharing(&[2]);
    occupy(&mut world, "rack1-node1", 4);
    for name in ["a", "b"] {
        world.submit(with_template(small(name, 1, 2), json!({"spec": {"priority": 100}})));
    }
    world.wait(SECOND);
    assert_eq!(world.running("").len(), 3);
}

#[test]
fn pods_that_claim_through_a_template_stay_one_to_a_node_beside_any_number_of_others() {
    let mut world = sharing(&[1]);
    let kueues = |name| {
        with_template(small(name, 1, 1), json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}}))
    };
    start(&mut world, small("direct", 2, 1));
    [kueues("first"), kueues("second")].into_iter().for_each(|workload| world.submit(workload));
    world.wait(2 * SECOND);
    let is_bound = |pod| world.get(Kind::Pod, pod).unwrap()["spec"]["nodeName"].is_string();
    assert_eq!(["first-0", "second-0"].map(is_bound), [true, false]);
}

#[test]
fn a_clique_switches_only_once_it_is_empty_and_then_before_the_next_group_enters() {
    let mut world = World::new(&[1, 1]);
    let in_first = |workload| {
        with_template(workload, json!({"spec": {"nodeSelector": {"nvidia.com/gpu.clique": clique_id(1)}}}))
    };
    let state = |world: &World, rack| {
        let status = &world.get(Kind::Clique, &clique_id(rack)).unwrap()["status"];
        format!("{} {}", status["isolation"].text(), status["pendingIsolation"].text())
    };
    for (isolation, old, new, channel) in
        [(Isolation::Channel, "a", "b", 1), (Isolation::Domain, "c", "d", 0)]
    {
        start(&mut world, in_first(small(old, 1, 4)));
        let before = world.ledger(&clique_id(1));
        world.settings.isolation = isolation;
        world.leader = Leader::elected(&world);
        start(&mut world, in_first(small(new, 1, 4)));
        assert_eq!(world.ledger(&clique_id(1)), before);
        assert_eq!(
            [1, 2].map(|rack| state(&world, rack)),
            [format!("{} {isolation}", before.isolation()), format!("{isolation} ")]
        );
        end(&mut world, old);
        assert!(world.running(new).len() == 1 && channels(&world) == [channel]);
        end(&mut world, new);
    }
}

#[test]
fn a_lost_ledger_comes_back_with_the_channels_and_slots_in_use_whatever_the_setting_is() {
    let mut world = sharing(&[3]);
    ["a", "b", "c"].iter().for_each(|name| start(&mut world, small(name, 3, 1)));
    end(&mut world, "a");
    let seats = |world: &World| {
        let ledger = world.ledger(&clique_id(1));
        let entries = ledger.domains.iter().chain(&ledger.shared);
        BTreeSet::from_iter(entries.flat_map(|it| {
            it.members.iter().map(|member| (it.uid.clone(), it.channel, member.node.clone(), member.slot))
        }))
    };
    let before = seats(&world);
    world.remove(Kind::Clique, &clique_id(1));
    world.settings.isolation = Isolation::Domain;
    world.leader = Leader::elected(&world);
    world.wait(SECOND);
    assert_eq!(seats(&world), before);
}

#[test]
fn a_node_that_replaces_another_gets_its_slot_and_one_beyond_the_list_waits_for_an_empty_clique() {
    let mut world = World::with_settings(
        &[2],
        Settings { isolation: Isolation::Channel, nodes_per_clique: 2, ..Settings::default() },
    );
    start(&mut world, small("a", 1, 4));
    world.remove(Kind::Node, "rack1-node2");
    world.settle();
    ["rack1-node3", "rack1-node4"].iter().for_each(|name| world.add_node(name));
    start(&mut world, small("b", 2, 4));
    world.wait(SECOND);
    let slots = |world: &World| {
        Vec::from_iter(
            world.ledger(&clique_id(1)).shared.unwrap().members.into_iter().map(|it| (it.node, it.slot)),
        )
    };
    assert_eq!(slots(&world), [("rack1-node1".to_owned(), 0), ("rack1-node3".to_owned(), 1)]);
    assert!(world.leader.why("b-0").contains("1 without a slot"), "{}", world.leader.why("b-0"));
    end(&mut world, "a");
    assert_eq!((slots(&world).len(), world.running("b").len()), (3, 2));
}

fn limit_channels(world: &mut World, node: &str, count: u32) {
    world.patch(Kind::FabricNode, node, json!({"status": {"driver": {"channelCount": count}}}));
}

#[test]
fn invariant_3_a_neighbour_that_grows_does_not_get_the_room_that_is_kept_and_the_node_is_tainted() {
    let (mut world, staged) = (sharing(&[1]), small("h", 3, 1));
    start(&mut world, small("l", 1, 1));
    world.create(staged.clone());
    world.create(pods_of(&staged).remove(0));
    world.wait(SECOND);
    world.create(pods_of(&small("l", 2, 1)).remove(1));
    world.wait(MINUTE);
    assert_eq!((world.running("l").len(), world.tainted().len()), (1, 1));
}

#[test]
fn a_neighbour_does_not_get_the_room_that_a_preemption_makes() {
    let mut world = sharing(&[1]);
    let ranked = |workload, priority: i32| with_template(workload, json!({"spec": {"priority": priority}}));
    start(&mut world, ranked(small("l", 1, 1), 5));
    start(&mut world, with_template(small("v", 3, 1), json!({"metadata": {"annotations": {LINGER: ""}}})));
    start(&mut world, ranked(small("h", 1, 3), 10));
    world.create(pods_of(&ranked(small("l", 2, 1), 5)).remove(1));
    for victim in ["v-0", "v-1", "v-2"] {
        stop_lingering(&mut world, victim);
        world.wait(SECOND);
    }
    assert_eq!(Vec::from_iter(world.running("").into_keys()), ["h-0", "l-0"]);
}

#[test]
fn a_node_with_few_channels_gets_no_higher_one_and_holds_up_no_other_node() {
    let mut world = sharing(&[3]);
    limit_channels(&mut world, "rack1-node3", 2);
    start(&mut world, small("a", 1, 4));
    start(&mut world, small("b", 1, 4));
    world.create(pods_of(&small("b", 2, 4)).remove(1));
    world.wait(SECOND);
    assert_eq!((world.running("b").len(), channels(&world)), (1, vec![1, 2]));
}

#[test]
fn a_channel_that_a_dead_node_holds_is_not_waited_for() {
    let mut world = sharing(&[2]);
    ["rack1-node1", "rack1-node2"].iter().for_each(|node| limit_channels(&mut world, node, 2));
    start(&mut world, small("a", 1, 4));
    world.patch(Kind::Node, "rack1-node1", json!({"status": {"conditions": []}}));
    world.remove(Kind::Pod, "a-0");
    start(&mut world, small("b", 1, 4));
    world.wait(MINUTE);
    assert!(world.leader.why("b-0").starts_with("NoChannel"), "{}", world.leader.why("b-0"));
}

#[test]
fn a_channel_that_a_live_node_does_not_let_go_is_waited_for_only_a_minute() {
    let mut world = sharing(&[4]);
    (1..=4).for_each(|node| limit_channels(&mut world, &node_name(1, node), 2));
    start(&mut world, small("a", 1, 4));
    let ghost = world.get(Kind::Pod, "a-0").unwrap().clone();
    world.remove(Kind::Pod, "a-0");
    occupy(&mut world, ghost["spec"]["nodeName"].text(), 4);
    start(&mut world, small("b", 1, 4));
    world.wait(MINUTE / 2);
    assert!(world.leader.why("b-0").starts_with("RoomComing"), "{}", world.leader.why("b-0"));
    world.wait(MINUTE);
    assert!(world.leader.why("b-0").starts_with("NoChannel"), "{}", world.leader.why("b-0"));
    assert_eq!(world.tainted(), [""; 0]);
    world.unprepare(ghost["spec"]["nodeName"].text(), ghost["metadata"]["uid"].text());
    world.wait(SECOND);
    assert_eq!(world.running("b").len(), 1);
}

#[test]
fn a_stuck_channel_is_made_up_for_by_preempting_one_domain_however_slowly_that_ends() {
    let mut world = sharing(&[1]);
    limit_channels(&mut world, "rack1-node1", 4);
    let slow = json!({"metadata": {"annotations": {LINGER: ""}}});
    ["ghost", "v", "w"]
        .iter()
        .for_each(|name| start(&mut world, with_template(small(name, 1, 1), slow.clone())));
    world.remove(Kind::Pod, "ghost-0");
    start(&mut world, with_template(small("high", 1, 1), json!({"spec": {"priority": 10}})));
    world.wait(MINUTE + 20 * SECOND);
    let ending = world.all(Kind::Pod).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    let ending: Vec<_> = ending.map(|pod| pod.name().to_owned()).collect();
    assert_eq!(ending.len(), 1, "{ending:?}");
    stop_lingering(&mut world, &ending[0]);
    world.wait(SECOND);
    assert_eq!((world.running("high").len(), world.running("").len()), (1, 2));
}

#[test]
fn a_restarting_group_is_not_promised_a_node_on_which_another_keeps_room() {
    let mut world = sharing(&[1]);
    ["a", "b"].iter().for_each(|name| start(&mut world, small(name, 2, 1)));
    ["a-1", "b-0", "b-1"].iter().for_each(|pod| world.delete(Kind::Pod, pod));
    pods_of(&small("b", 2, 1)).into_iter().for_each(|pod| {
        world.remove(Kind::Pod, pod.name());
        world.create(pod);
    });
    world.wait(10 * SECOND);
    let why = world.leader.why("b-0");
    assert!(why.starts_with("NoRoom") && world.running("b").is_empty(), "{why}");
}

#[test]
fn a_pod_that_the_scheduler_placed_waits_for_a_channel_and_is_not_evicted() {
    let mut world = sharing(&[1]);
    world.create(hand_written("all", 0, "All"));
    peers::bind(&mut world, pods_of(&stateful_set("s", 1, &plain(1))).remove(0), "all", "rack1-node1");
    world.wait(5 * MINUTE);
    assert!(world.get(Kind::Pod, "s-0").is_some() && world.leader.why("s-0").starts_with("AllChannels"));
}

#[test]
fn the_shared_imex_leaves_only_idle_nodes_that_await_maintenance_and_a_pod_brings_it_back() {
    let paused =
        |value: &str| json!({"metadata": {"labels": {"nvidia.com/gpu.deploy.device-plugin": value}}});
    let cordoned = |value| json!({"spec": {"unschedulable": value}});
    let fabric = |state| json!({"status": {"fabric": {"state": state}}});
    let members = |world: &World| world.ledger(&clique_id(1)).shared.unwrap().members.len();
    for (kind, begin, end) in [
        (Kind::Node, paused("paused-for-driver-upgrade"), paused("true")),
        (Kind::Node, cordoned(true), cordoned(false)),
        (Kind::FabricNode, fabric("Unhealthy"), fabric("Healthy")),
    ] {
        let mut world = sharing(&[2]);
        start(&mut world, small("job", 1, 4));
        world.nodes.clear();
        for (patch, left) in [(begin, 1), (end, 2)] {
            (1..=2).for_each(|node| world.patch(kind, &node_name(1, node), patch.clone()));
            world.wait(SECOND);
            assert_eq!(members(&world), left, "{patch}");
            assert!(world.ledger(&clique_id(1)).imex_of(&world.running("job")["job-0"]).is_some());
        }
    }
    let mut world = sharing(&[1]);
    world.patch(Kind::Node, "rack1-node1", paused("true_paused-for-driver-upgrade"));
    start(&mut world, small("waits", 1, 1));
    assert!(members(&world) == 0 && world.leader.why("waits-0").contains("1 paused by the GPU Operator"));
    world.create(pod("insists", &indexed(1, 1)).with(json!({"spec": {"nodeName": "rack1-node1"}})));
    world.wait(SECOND);
    assert_eq!((members(&world), world.running("insists").len()), (1, 1));
}

#[test]
fn two_gangs_that_each_hold_one_of_the_channels_that_both_need_do_not_wait_for_each_other() {
    let mut world = sharing(&[2]);
    ["rack1-node1", "rack1-node2"].iter().for_each(|node| limit_channels(&mut world, node, 3));
    world.refused = Some(Kind::Clique);
    for name in ["a", "b"] {
        start(&mut world, job(name, 2, &indexed(0, 1).annotated(annotation::SEGMENT_SIZE, 1)));
    }
    // As two leaders' writes can leave it.
    let firsts = world.all(Kind::ComputeDomain).filter(|it| it.name().contains("-s0-"));
    let entries = Vec::from_iter((1..).zip(firsts).map(|(channel, domain)| {
        let member = json!({"node": node_name(1, channel), "address": "", "slot": channel - 1, "direct": true, "expecting": true});
        json!({"uid": domain["metadata"]["uid"], "namespace": "test", "name": domain.name(), "channel": channel, "slots": 18, "members": [member]})
    }));
    world.patch(Kind::Clique, &clique_id(1), json!({"spec": {"domains": entries}}));
    world
        .all(Kind::Gang)
        .map(|it| it.name().to_owned())
        .collect::<Vec<_>>()
        .iter()
        .for_each(|it| world.remove(Kind::Gang, it));
    (world.refused, world.leader) = (None, Leader::elected(&world));
    world.wait(2 * MINUTE);
    assert_eq!(world.running("").len(), 2);
}
