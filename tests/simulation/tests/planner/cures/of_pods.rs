//! Of Pods that cannot be placed, or cannot start where they are.

use super::*;
use cliquet_api::names::label;
use cliquet_simulation::world::UNSCHEDULABLE;

fn empty_template(name: &str) -> Value {
    object("resource.k8s.io/v1", "ResourceClaimTemplate", name).with(json!({"spec": {"spec": {}}}))
}

/// Deletes its Pods, which its controller then makes again.
fn replace(world: &mut World, workload: &Value) {
    delete_pods(world, "g");
    run_for(world, workload, 10 * SECOND);
}

fn on_both(world: &mut World, second: &str) {
    world.create(on("g-0", "rack1-node1"));
    world.create(on("g-1", second));
}

fn one_of_two(domain: Value) -> World {
    and(World::new(&[2]), |world| {
        world.create(domain);
        peers::bind(world, pod("g-0", &plain(4)), "mine", "rack1-node1");
    })
}

pub(super) const CURES: &[Cure] = &[
    Cure {
        reason: MissingClaim,
        words: "Create the ResourceClaim or template",
        cause: || with(&[1], stateful_set("g", 1, &claiming("rails").annotated(annotation::INDEX, 0))),
        follow: |world| world.create(empty_template("rails")),
    },
    Cure {
        reason: MissingVolume,
        words: "Create the PersistentVolumeClaim",
        cause: || {
            with(
                &[1],
                with_template(
                    group("g", 1),
                    json!({"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "rack1-node1"}}]}}),
                ),
            )
        },
        follow: |world| local_volume("rack1-node1").into_iter().for_each(|it| world.create(it)),
    },
    Cure {
        reason: SecondChannel,
        words: "Remove the hand-written channel claim",
        cause: || {
            and(World::new(&[1]), |world| {
                world.create(hand_written("old", 0, "Single"));
                world.submit(stateful_set("g", 1, &claiming("old-channel").annotated(annotation::INDEX, 0)));
            })
        },
        follow: |world| redo(world, group("g", 1)),
    },
    Cure {
        reason: ClaimUnusable,
        words: "Delete the Pod",
        cause: || {
            and(World::new(&[1]), |world| {
                world.submit(group("g", 1));
                let name =
                    world.get(Kind::Pod, "g-0").unwrap()["spec"]["resourceClaims"][0]["resourceClaimName"]
                        .clone();
                world.create(
                    object("resource.k8s.io/v1", "ResourceClaim", name.text()).with(json!({"spec": {}})),
                );
            })
        },
        follow: |world| replace(world, &group("g", 1)),
    },
    Cure {
        reason: NameTaken,
        words: "Delete the hand-written ComputeDomain",
        cause: || {
            and(World::new(&[1]), |world| {
                world.create(hand_written("nvlink-0", 0, "Single"));
                world.submit(stateful_set("g", 1, &indexed(0, 4)));
            })
        },
        follow: |world| world.delete(Kind::ComputeDomain, "nvlink-0"),
    },
    Cure {
        reason: TemplateTaken,
        words: "Delete that ResourceClaimTemplate",
        cause: || {
            and(World::new(&[1]), |world| {
                world.create(empty_template("nvlink-0"));
                world.submit(stateful_set("g", 1, &indexed(0, 4)));
            })
        },
        follow: |world| world.delete(Kind::ResourceClaimTemplate, "nvlink-0"),
    },
    Cure {
        reason: MixedPlacement,
        words: "another index",
        cause: || {
            and(World::new(&[2]), |world| {
                let other = pod("other", &indexed(0, 4).annotated(annotation::PLACEMENT, "scheduler"));
                world.makes_claims = true;
                world.create(other);
                world.wait(SECOND);
                world.bind("other", "rack1-node1");
                start(world, stateful_set("g", 1, &indexed(0, 4)));
            })
        },
        follow: |world| redo(world, stateful_set("g", 1, &indexed(1, 4))),
    },
    Cure {
        reason: NoDomain,
        words: "Delete the Pod",
        cause: || {
            and(World::new(&[1]), |world| {
                world.submit(group("g", 1));
                let edit = json!({"annotations": {annotation::INDEX: null}, "labels": {label::DOMAIN: null}});
                world.patch(Kind::Pod, "g-0", json!({"metadata": edit}));
            })
        },
        follow: |world| replace(world, &group("g", 1)),
    },
    Cure {
        reason: NoFabric,
        words: "Send the Pod to a node",
        cause: || and(World::new(&[1]), |world| world.create(on("g", "cpu-node"))),
        follow: |world| {
            end(world, "g");
            world.create(on("g", "rack1-node1"));
        },
    },
    Cure {
        reason: NodeTaken,
        words: "Wait until the node is free",
        cause: || {
            and(
                with(
                    &[1],
                    stateful_set("other", 1, &indexed(1, 0).annotated(annotation::CONTAINERS, "main")),
                ),
                |world| world.create(on("g", "rack1-node1")),
            )
        },
        follow: |world| end(world, "other"),
    },
    Cure {
        reason: NodeLost,
        words: "Recreate any other by hand",
        cause: || {
            and(World::new(&[2]), |world| {
                world.create(pod("g", &indexed(0, 4).annotated(UNSCHEDULABLE, "")));
                world.wait(2 * MINUTE);
            })
        },
        follow: |world| {
            end(world, "g");
            world.create(pod("g", &indexed(0, 4)));
        },
    },
    Cure {
        reason: Replaced,
        words: "Nothing",
        cause: || and(with(&[2], annotate(group("g", 1), UNSCHEDULABLE, "")), |world| world.wait(2 * MINUTE)),
        follow: |world| replace(world, &group("g", 1)),
    },
    Cure {
        reason: NoSlot,
        words: "end all Pods of the domain",
        cause: || {
            and(
                World::with_settings(&[1], Settings { nodes_per_clique: 1, ..Settings::default() }),
                |world| {
                    world.create(on("g-0", "rack1-node1"));
                    world.wait(SECOND);
                    world.add_node("rack1-node2");
                    world.create(on("g-1", "rack1-node2"));
                },
            )
        },
        follow: |world| {
            world.settings.nodes_per_clique = 18;
            world.leader = Leader::elected(world);
            end(world, "g");
            on_both(world, "rack1-node2");
        },
    },
    Cure {
        reason: SecondClique,
        words: "restart together",
        cause: || and(World::new(&[2, 1]), |world| on_both(world, "rack2-node1")),
        follow: |world| {
            end(world, "g");
            on_both(world, "rack1-node2");
        },
    },
    Cure {
        reason: Split,
        words: "cliquet.dev/place-claims=true",
        cause: || {
            and(World::new(&[2, 2]), |world| {
                world.makes_claims = true;
                world.create(hand_written("mine", 0, "Single"));
                start(world, stateful_set("g", 2, &claiming("mine-channel")));
                world.bind("g-0", "rack1-node1");
                world.bind("g-1", "rack2-node1");
            })
        },
        follow: |world| {
            world.places_claims = true;
            replace(world, &stateful_set("g", 2, &claiming("mine-channel")));
        },
    },
    Cure {
        reason: TooFewNodes,
        words: "Start more Pods",
        cause: || one_of_two(hand_written("mine", 2, "Single")),
        follow: |world| peers::bind(world, pod("g-1", &plain(4)), "mine", "rack1-node2"),
    },
    Cure {
        reason: WaitingForPeers,
        words: "remove cliquet.dev/wait-for-peers",
        cause: || one_of_two(hand_written("mine", 2, "Single").annotated(annotation::WAIT_FOR_PEERS, true)),
        follow: |world| {
            world.patch(
                Kind::ComputeDomain,
                "mine",
                json!({"metadata": {"annotations": {annotation::WAIT_FOR_PEERS: null}}}),
            )
        },
    },
    Cure {
        reason: NotWaitingForPeers,
        words: "State the size",
        cause: || one_of_two(hand_written("mine", 0, "Single").annotated(annotation::WAIT_FOR_PEERS, true)),
        follow: |world| {
            end(world, "g");
            world.delete(Kind::ComputeDomain, "mine");
            world.create(hand_written("sized", 1, "Single").annotated(annotation::WAIT_FOR_PEERS, true));
            peers::bind(world, pod("g-1", &plain(4)), "sized", "rack1-node2");
        },
    },
];
