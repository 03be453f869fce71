//! Of faults, drains and the wrong driver.

use super::*;
use cliquet_api::names::NVIDIA_DAEMON_CLASS;

fn recovering(policy: &str) -> Value {
    annotate(group("g", 2), annotation::RECOVERY, policy)
}

fn with_dead_node(policy: &str) -> World {
    and(with(&[3], recovering(policy)), |world| {
        linger(world, "g-1");
        set_ready(world, "rack1-node2", false);
        world.wait(4 * MINUTE);
    })
}

fn set_cdi(world: &mut World, is_on: bool) {
    world.patch(
        Kind::Node,
        "rack1-node1",
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://1.7.24"}}}),
    );
    world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"driver": {"containerdCdi": is_on}}}));
}

pub(super) const CURES: &[Cure] = &[
    Cure {
        reason: NodeFailed,
        words: "Mend the node",
        cause: || with_dead_node("wait"),
        follow: |world| set_ready(world, "rack1-node2", true),
    },
    Cure {
        reason: PodStranded,
        words: "delete the Node",
        cause: || with_dead_node("replace"),
        follow: |world| {
            world.remove(Kind::Node, "rack1-node2");
            // As Kubernetes does with the Pods of a node that has gone.
            world.remove(Kind::Pod, "g-1");
            run_for(world, &recovering("replace"), MINUTE);
        },
    },
    Cure {
        reason: Draining,
        words: "drain --undo",
        cause: || {
            and(with(&[2, 2], group("g", 2)), |world| {
                let later = world.now + 60 * MINUTE;
                world.create(drain(1, later, false));
            })
        },
        follow: |world| world.remove(Kind::Drain, &clique_id(1)),
    },
    Cure {
        reason: MoveBlocked,
        words: "Change what the message names",
        cause: || {
            and(with(&[2, 2], group("g", 2)), |world| {
                let now = world.now;
                world.create(budget("g", 0, 2, 1, 2));
                world.create(drain(1, now, false));
            })
        },
        follow: |world| {
            world.remove(Kind::PodDisruptionBudget, "g");
            run_for(world, &group("g", 2), 2 * MINUTE);
        },
    },
    Cure {
        reason: SparesShort,
        words: "next node that comes free",
        cause: || with(&[1], annotate(group("g", 1), annotation::SPARES, 1)),
        follow: |world| world.add_node("rack1-node2"),
    },
    Cure {
        reason: ImexRestarted,
        words: "Restart all Pods",
        cause: || {
            and(with(&[1], group("g", 1)), |world| {
                world.wait(MINUTE);
                let since = world.now.strftime("%FT%T.000000Z").to_string();
                world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"imex": {"since": since}}}));
            })
        },
        follow: |world| redo(world, group("g", 1)),
    },
    Cure {
        reason: NoCdi,
        words: "Turn CDI on",
        cause: || {
            and(World::new(&[1]), |world| {
                set_cdi(world, false);
                world.create(on("g", "rack1-node1"));
            })
        },
        follow: |world| set_cdi(world, true),
    },
    Cure {
        reason: RivalDriver,
        words: "computeDomains.enabled=false",
        cause: || {
            and(World::new(&[1]), |world| {
                world.create(device_class(NVIDIA_DAEMON_CLASS));
                world.submit(group("g", 1));
            })
        },
        follow: |world| world.remove(Kind::DeviceClass, NVIDIA_DAEMON_CLASS),
    },
];
