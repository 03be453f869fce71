//! Of groups that wait in the queue.

use super::*;
use cliquet_api::resources::Isolation;

fn behind_another(world: World) -> World {
    and(world, |world| ["other", "g"].into_iter().for_each(|name| start(world, group(name, 2))))
}

fn cordon(world: &mut World, is_on: bool) {
    world.patch(Kind::Node, "rack1-node1", json!({"spec": {"unschedulable": is_on}}));
}

/// Its controller has made only one Pod.
fn first_of(workload: Value) -> World {
    and(World::new(&[2]), |world| {
        [workload.clone(), pods_of(&workload).remove(0)].into_iter().for_each(|it| world.create(it))
    })
}

fn sharing() -> World {
    World::with_settings(&[1], Settings { isolation: Isolation::Channel, ..Settings::default() })
}

fn set_channels(world: &mut World, count: u32) {
    world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"driver": {"channelCount": count}}}));
}

fn with_cpus(world: &mut World, cpus: fn(usize) -> usize) {
    for number in 0..19 {
        let mut template = indexed(0, 1).annotated(annotation::SIZE, 19);
        template["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!(cpus(number).to_string());
        world.create(pod(&format!("g{number}"), &template));
    }
}

fn chosen_by_kueue(world: &mut World, second: &str) {
    for (name, node) in [("g-0", "rack1-node1"), ("g-1", second)] {
        world.create(kueue::assigned(pod(name, &indexed(0, 4)), node).annotated(annotation::SIZE, 2));
    }
}

/// The allocator makes the domain and the claim of `g`, and none of its other writes is made.
fn with_no_write(mut world: World, backlog: Option<u32>) -> World {
    world.submit(ranked("g", 1, 5));
    let mut leader = std::mem::take(&mut world.leader);
    leader.note_backlog(backlog);
    for _ in 0..4 {
        leader.catch_up(&world);
        let made = leader
            .plan(world.now)
            .into_iter()
            .filter(|it| [Purpose::CreateDomain, Purpose::CreateClaim].contains(&it.purpose));
        made.for_each(|write| _ = leader.send(&mut world, &write));
        world.now += 20 * SECOND;
    }
    world.leader = leader;
    world
}

fn scale(world: &mut World, replicas: usize) {
    let kind = Kind::all(Default::default()).find(|kind| kind.resource().kind == "StatefulSet").unwrap();
    world.patch(kind, "g", json!({"spec": {"replicas": replicas}}));
}

fn outgrown() -> World {
    and(with(&[2, 2], group("g", 2)), |world| {
        scale(world, 3);
        world.create(pods_of(&group("g", 3)).remove(2));
    })
}

pub(super) const CURES: &[Cure] = &[
    Cure {
        reason: Outgrown,
        words: "Scale it back",
        cause: outgrown,
        follow: |world| {
            scale(world, 2);
            world.delete(Kind::Pod, "g-2");
        },
    },
    Cure {
        reason: Outgrown,
        words: "start it afresh with cliquet.dev/segment-size",
        cause: outgrown,
        follow: |world| {
            redo(world, stateful_set("g", 3, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2)))
        },
    },
    Cure {
        reason: NoRoom,
        words: "wait for jobs to end",
        cause: || behind_another(World::new(&[2])),
        follow: |world| end(world, "other"),
    },
    Cure {
        reason: NoRoom,
        words: "raise the priority",
        cause: || behind_another(World::new(&[2])),
        follow: |world| redo(world, ranked("g", 2, 5)),
    },
    Cure {
        reason: NoRoom,
        words: "uncordon",
        cause: || {
            and(World::new(&[2]), |world| {
                cordon(world, true);
                start(world, group("g", 2));
            })
        },
        follow: |world| cordon(world, false),
    },
    Cure {
        reason: NoRoom,
        words: "correct the selector",
        cause: || {
            with(&[2], with_template(group("g", 2), json!({"spec": {"nodeSelector": {"pool": "none"}}})))
        },
        follow: |world| redo(world, group("g", 2)),
    },
    Cure {
        reason: TooLarge,
        words: "cliquet.dev/segment-size",
        cause: || with(&[2, 2], group("g", 4)),
        follow: |world| redo(world, annotate(group("g", 4), annotation::SEGMENT_SIZE, 2)),
    },
    Cure {
        reason: TooLarge,
        words: "Make it smaller",
        cause: || with(&[2, 2], gang("g", 6, 2)),
        follow: |world| redo(world, gang("g", 4, 2)),
    },
    Cure {
        reason: TooFewPods,
        words: "make the next",
        cause: || first_of(group("g", 2)),
        follow: |world| world.create(pods_of(&group("g", 2)).remove(1)),
    },
    Cure {
        reason: PartialGang,
        words: "explain",
        cause: || first_of(gang("g", 2, 1)),
        follow: |world| world.create(pods_of(&gang("g", 2, 1)).remove(1)),
    },
    Cure {
        reason: QuotaShort,
        words: "Raise the quota",
        cause: || {
            and(World::new(&[2]), |world| {
                set_quota(world, 4, 4);
                world.create(group("g", 2));
                world.create(pods_of(&group("g", 2)).remove(0));
            })
        },
        follow: |world| {
            set_quota(world, 8, 4);
            world.create(pods_of(&group("g", 2)).remove(1));
        },
    },
    Cure {
        reason: NoChannel,
        words: "NVreg_ImexChannelCount",
        cause: || {
            and(sharing(), |world| {
                set_channels(world, 2);
                start(world, stateful_set("other", 1, &indexed(1, 1)));
                start(world, stateful_set("g", 1, &indexed(0, 1)));
            })
        },
        follow: |world| set_channels(world, 8),
    },
    Cure {
        reason: AllChannels,
        words: "allocationMode Single",
        cause: || {
            and(sharing(), |world| {
                (world.makes_claims, world.places_claims) = (true, true);
                world.create(hand_written("all", 0, "All"));
                start(world, stateful_set("g", 1, &claiming("all-channel")));
            })
        },
        follow: |world| {
            end(world, "g");
            world.delete(Kind::ComputeDomain, "all");
            world.wait(MINUTE);
            world.create(hand_written("all", 0, "Single"));
            start(world, stateful_set("g", 1, &claiming("all-channel")));
        },
    },
    Cure {
        reason: SearchLimit,
        words: "fewer different sizes",
        cause: || {
            and(World::new(&[18]), |world| {
                for number in 1..=18 {
                    world.patch(
                        Kind::Node,
                        &node_name(1, number),
                        json!({"status": {"allocatable": {"cpu": (140 + number).to_string()}}}),
                    );
                }
                with_cpus(world, |number| 80 + number);
            })
        },
        follow: |world| {
            end(world, "g");
            with_cpus(world, |_| 70);
        },
    },
    Cure {
        reason: KueuesChoice,
        words: "Change what the message names",
        cause: || and(World::new(&[2, 2]), |world| chosen_by_kueue(world, "rack2-node1")),
        follow: |world| {
            end(world, "g");
            chosen_by_kueue(world, "rack1-node2");
        },
    },
    Cure {
        reason: Preempting,
        words: "once the evicted Pods have ended",
        cause: || with_no_write(with(&[1], group("low", 1)), None),
        follow: |world| world.leader.touch_all(),
    },
    Cure {
        reason: Preempted,
        words: "raise the priority",
        cause: || and(with(&[1], group("g", 1)), |world| start(world, ranked("urgent", 1, 5))),
        follow: |world| redo(world, ranked("g", 1, 9)),
    },
    Cure {
        reason: SizeUnknown,
        words: "cliquet.dev/domain-size",
        cause: || and(World::new(&[1]), |world| world.create(pod("g", &indexed(0, 4)))),
        follow: |world| {
            end(world, "g");
            world.create(pod("g", &indexed(0, 4).annotated(annotation::SIZE, 1)));
        },
    },
    Cure {
        reason: ReservationTaken,
        words: "a higher priority",
        cause: || {
            and(first_of(ranked("g", 2, 5)), |world| {
                let reserved = world.tainted()[0].to_owned();
                occupy(world, &reserved, 4);
            })
        },
        follow: |world| world.create(pods_of(&ranked("g", 2, 5)).remove(1)),
    },
    Cure {
        reason: Stalled,
        words: "check the API server",
        cause: || with_no_write(World::new(&[1]), None),
        follow: |world| world.leader.touch_all(),
    },
    Cure {
        reason: Backlog,
        words: "Nothing",
        cause: || with_no_write(World::new(&[1]), Some(1)),
        follow: |world| {
            world.leader.note_backlog(None);
            world.leader.touch_all();
        },
    },
    Cure {
        reason: WriteRefused,
        words: "Lift the quota, policy or RBAC rule",
        cause: || {
            and(World::new(&[1]), |world| {
                world.refused = Some(Kind::ComputeDomain);
                world.submit(group("g", 1));
            })
        },
        follow: |world| world.refused = None,
    },
];
