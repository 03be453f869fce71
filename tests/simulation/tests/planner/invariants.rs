//! Random histories with two leaders, lagging watches, and writes that are delayed or lost.

use std::collections::BTreeMap;

use cliquet_api::names::label;
use cliquet_planner::writes::Write;
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

const RACKS: [usize; 3] = [2, 3, 4];

struct History {
    rng: Rng,
    world: World,
    leaders: Vec<(Leader, Vec<Write>)>,
    /// Each group's Pods and their GPUs, and its Pods that are yet to be created.
    groups: BTreeMap<String, (usize, usize)>,
    unborn: Vec<Value>,
    has_faults: bool,
    /// The node and uid of each Pod that was deleted by force, and that its node still has prepared.
    ghosts: Vec<(String, String)>,
    /// For how many more steps each leader hears nothing.
    deaf_for: [u32; 2],
}

impl History {
    fn new(seed: u64, leaders: usize, has_faults: bool) -> Self {
        let world = World::new(&RACKS);
        let leaders = (0..leaders).map(|_| (Leader::elected(&world), Vec::new())).collect();
        Self {
            rng: Rng::with_seed(seed),
            world,
            leaders,
            groups: BTreeMap::new(),
            unborn: Vec::new(),
            has_faults,
            ghosts: Vec::new(),
            deaf_for: [0; 2],
        }
    }

    fn step(&mut self) {
        let Self { rng, world, .. } = self;
        let chosen = rng.usize(..self.leaders.len());
        let (leader, in_flight) = &mut self.leaders[chosen];
        match rng.usize(..100) {
            0..20 if self.deaf_for[chosen] > 0 => self.deaf_for[chosen] -= 1,
            0..20 => Kind::all(Default::default())
                .filter(|_| rng.u8(..4) > 0)
                .for_each(|kind| leader.watch(world, kind)),
            20..40 => {
                let writes = leader.plan(world.now);
                in_flight.retain(|_| rng.u8(..3) == 0);
                writes.iter().for_each(|write| leader.touch(write));
                in_flight.extend(writes);
            }
            40..70 => {
                rng.shuffle(in_flight);
                in_flight
                    .split_off(rng.usize(..=in_flight.len() / 2))
                    .iter()
                    .for_each(|write| _ = leader.send(world, write));
            }
            70..82 => {
                for (kind, key) in world.todo.clone().into_iter().filter(|_| rng.bool()) {
                    world.todo.remove(&(kind, key.clone()));
                    world.react(kind, &key);
                }
            }
            82..86 => world.now += SECOND / 4,
            86..92 if !self.unborn.is_empty() => world.create(self.unborn.remove(0)),
            92..95 if self.groups.len() < 10 && self.unborn.is_empty() => self.add_group(),
            95 if rng.bool() => self.deaf_for[chosen] = rng.u32(..20),
            95 => *leader = Leader::elected(world),
            96.. | 92..95 if self.has_faults => self.fault(),
            _ => {}
        }
    }

    fn add_group(&mut self) {
        let (index, pods, gpus) = (self.groups.len(), self.rng.usize(1..=4), [2, 4][self.rng.usize(..2)]);
        let template = indexed(index, gpus).annotated(annotation::SIZE, pods);
        let set = stateful_set(&format!("g{index}"), pods, &template);
        self.groups.insert(format!("nvlink-{index}"), (pods, gpus as usize));
        self.unborn.extend(pods_of(&set));
    }

    fn fault(&mut self) {
        let Self { rng, world, .. } = self;
        let node = rng.choice(world.nodes.keys().collect::<Vec<_>>()).unwrap().clone();
        let pod = rng
            .choice(world.all(Kind::Pod).collect::<Vec<_>>())
            .map(|pod| pod.name().to_owned())
            .unwrap_or_default();
        match rng.usize(..6) {
            0 => world.patch(Kind::Node, &node, json!({"spec": {"unschedulable": rng.bool()}})),
            1 => world.delete(Kind::Pod, &pod),
            2 | 3 => {
                let found = world.get(Kind::Pod, &pod).filter(|it| it["spec"]["nodeName"].is_string());
                self.ghosts.extend(
                    found.map(|it| {
                        (it["spec"]["nodeName"].text().into(), it["metadata"]["uid"].text().into())
                    }),
                );
                world.remove(Kind::Pod, &pod);
            }
            4 => self.ghosts.pop().into_iter().for_each(|(node, uid)| world.unprepare(&node, &uid)),
            _ => (0..4).for_each(|ordinal| {
                world.delete(Kind::Pod, &format!("{}-{ordinal}", pod.get(..2).unwrap_or_default()))
            }),
        }
    }

    fn check_no_node_has_two_domains(&self) {
        for rack in 1..=RACKS.len() {
            let mut nodes = BTreeSet::new();
            for domain in self.world.ledger(&clique_id(rack)).domains {
                let mut slots = BTreeSet::new();
                assert!(
                    domain.members.iter().all(|it| nodes.insert(it.node.clone()) && slots.insert(it.slot)),
                    "{domain:?}"
                );
            }
        }
        for (name, node) in &self.world.nodes {
            let ledger = self.world.ledger(&clique_id(rack_of(name)));
            let holder = ledger.holder(name).map(|(domain, _)| &domain.uid);
            assert!(
                node.prepared.values().all(|domain| Some(domain) == holder),
                "{name} was taken from under a Pod"
            );
        }
    }

    fn check_groups_are_in_one_clique(&self) {
        let entries = (1..=RACKS.len()).flat_map(|rack| self.world.ledger(&clique_id(rack)).domains);
        let mut present = BTreeSet::new();
        for entry in entries.filter(|entry| entry.active().next().is_some()) {
            assert!(present.insert(entry.uid), "{} holds nodes in two racks", entry.name);
        }
        let mut racks = BTreeMap::new();
        let is_live = |pod: &&Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        for pod in self.world.all(Kind::Pod).filter(is_live) {
            let (domain, rack) =
                (pod["metadata"]["labels"][label::DOMAIN].text(), rack_of(pod["spec"]["nodeName"].text()));
            assert_eq!(*racks.entry(domain).or_insert(rack), rack, "{domain} is in two racks");
        }
    }

    fn check_released_groups_have_all_their_room(&self) {
        for pod in self.world.all(Kind::Pod).filter(|pod| pod["spec"]["schedulingGates"].items().is_empty()) {
            let domain = pod["metadata"]["labels"][label::DOMAIN].text();
            let (pods, gpus) = self.groups[domain];
            assert!(
                self.world.held(domain).len() * 4 >= pods * gpus,
                "{} was released without room for its group",
                pod.name()
            );
        }
    }

    /// Hands over to one healthy leader, and gives it time.
    fn calm_down(mut self) -> World {
        self.ghosts.iter().for_each(|(node, uid)| self.world.unprepare(node, uid));
        self.unborn.into_iter().for_each(|pod| self.world.create(pod));
        self.world.leader = Leader::elected(&self.world);
        self.world.wait(10 * MINUTE);
        self.world
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn invariant_2_two_leaders_never_give_one_node_to_two_domains(seed: u64) {
        let mut history = History::new(seed, 2, true);
        for _ in 0..800 {
            history.step();
            history.check_no_node_has_two_domains();
        }
    }

    #[test]
    fn invariant_3_two_leaders_never_split_a_group(seed: u64) {
        let mut history = History::new(seed, 2, true);
        for _ in 0..800 {
            history.step();
            history.check_groups_are_in_one_clique();
        }
    }

    #[test]
    fn invariant_3_no_pod_is_released_before_its_whole_group_has_room(seed: u64) {
        let mut history = History::new(seed, 1, false);
        for _ in 0..600 {
            history.step();
            history.check_released_groups_have_all_their_room();
        }
        let sizes = history.groups.clone();
        let running = history.calm_down().groups();
        prop_assert!(!running.is_empty() && running.iter().all(|(domain, nodes)| nodes.len() == sizes[domain].0));
    }

    #[test]
    fn invariants_8_and_9_any_history_converges_falls_silent_and_leaves_nothing(seed: u64) {
        let mut history = History::new(seed, 2, true);
        (0..600).for_each(|_| history.step());
        let mut world = history.calm_down();
        for pod in world.all(Kind::Pod).filter(|pod| pod["status"]["phase"] != "Running") {
            prop_assert!(world.leader.why(pod.name()).starts_with("NoRoom"), "{}: {}", pod.name(), world.leader.why(pod.name()));
        }
        world.leader.touch_all();
        prop_assert_eq!(world.leader.plan(world.now), []);

        end(&mut world, "");
        world.wait(29 * SECOND);
        for kind in [Kind::ComputeDomain, Kind::ResourceClaimTemplate, Kind::ResourceClaim] {
            prop_assert_eq!(world.all(kind).next(), None);
        }
        prop_assert!(world.all(Kind::Node).all(|node| node["metadata"]["labels"][label::IN_USE].is_null()));
        prop_assert!(world.tainted().is_empty() && (1..=RACKS.len()).all(|rack| world.ledger(&clique_id(rack)).domains.is_empty()));
    }
}
