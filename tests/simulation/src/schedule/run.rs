//! The steps of a schedule.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cliquet_api::driver::Driver;
use cliquet_api::intent::{GangScope, RecoveryPolicy};
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use cliquet_planner::model::{Kind, Object};
use cliquet_planner::writes::{Action, Purpose, Write};
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

use super::node::Node;
use super::{Part, RACKS, Sabotage, Schedule, checks, users};
use crate::build::{self, Json, daemon_revision, node_name};
use crate::world::{Cluster, Leader};

const STEPS: usize = 250;
/// The steps take about ten seconds in all.
const PATIENCE: Duration = Duration::from_millis(200);
/// Longer than the bind deadline and the grace for a replacement together.
const CALM: Duration = Duration::from_secs(110);

impl Schedule {
    /// An idle cluster. Odd seeds begin under channel isolation, and half of the others run beside NVIDIA's driver.
    /// In every fifth, racks are saved up for groups that wait, and in most of those they are repacked.
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let isolation = if seed.is_multiple_of(2) { Isolation::Domain } else { Isolation::Channel };
        let driver = if seed % 4 == 2 { Driver::Nvidia } else { Driver::Cliquet };
        let gang =
            if sabotage == Some(Sabotage::SegmentsAlone) { GangScope::Domain } else { GangScope::Workload };
        let recovery = if sabotage == Some(Sabotage::IgnorePolicy) {
            RecoveryPolicy::Move
        } else {
            RecoveryPolicy::Wait
        };
        let mut world = Cluster::new(Settings {
            isolation,
            driver,
            gang: Some(gang),
            recovery,
            node_patience: PATIENCE,
            move_patience: PATIENCE,
            backfill_patience: if seed % 5 == 3 { PATIENCE } else { Settings::default().backfill_patience },
            starvation_patience: if seed % 15 == 3 {
                10 * PATIENCE
            } else {
                Settings::default().starvation_patience
            },
            repacks_per_hour: if seed % 25 == 3 { 0 } else { 4 },
            ..Settings::default()
        });
        (world.makes_claims, world.places_claims) = (true, true);
        let names = (1..).zip(RACKS).flat_map(|(rack, size)| (1..=size).map(move |it| node_name(rack, it)));
        let nodes: Vec<_> = names.map(|name| Node::new(&name)).collect();
        nodes.iter().for_each(|node| world.create(build::node(&node.name)));
        world.create(daemon_revision(1));
        let (mut rng, epoch) = (Rng::with_seed(seed), (Instant::now(), world.now));
        users::furnish(&mut world, &mut rng);
        let (leaders, (ledgers, wanted, hung, delayed)) =
            ([(); 2].map(|()| (Leader::elected(&world), Vec::new())), Default::default());
        Self {
            rng,
            world,
            nodes,
            leaders,
            ledgers,
            wanted,
            hung,
            delayed,
            phases: BTreeSet::new(),
            history: Default::default(),
            orphans: BTreeSet::new(),
            top_priority: 0,
            serial: 0,
            revision: 1,
            epoch,
            sabotage,
            is_traced: false,
        }
    }

    /// Panics if an invariant breaks. It returns how many writes were made.
    pub fn run(&mut self) -> u64 {
        if self.world.settings.backfill_patience == PATIENCE && self.rng.bool() {
            self.scatter_free_nodes();
        }
        // Most begin with jobs that run, since those have the most to lose.
        (0..self.rng.usize(..5)).for_each(|_| self.act_as_user());
        self.settle();
        self.leaders[1].0 = Leader::elected(&self.world);
        self.strike_a_job();
        // Some schedules are all faults, and some leave room for deep races.
        let (fault_percent, pace) = (self.rng.u8(..10), self.rng.u8(60..100));
        for _ in 0..STEPS {
            match self.rng.u8(..100) {
                chance if chance < fault_percent => self.fault(),
                0..12 => self.hang(),
                12..22 => self.act_as_user(),
                22..47 => self.lead(pace),
                47..57 => self.run_controllers(pace),
                57..62 => self.world.now += Duration::from_millis(self.rng.u64(..1500)),
                _ => {
                    let node = self.rng.usize(..self.nodes.len());
                    self.run_node(node, pace);
                }
            }
            self.hung.retain(|_, steps| std::mem::replace(steps, steps.saturating_sub(1)) > 0);
            self.deliver_delayed();
            self.observe();
        }
        self.stop_faults();
        self.wait(CALM / 5 * 2);
        let halfway = self.world.version();
        self.wait(CALM / 5 * 3);
        // An eviction at the bind deadline can start that of a group which has never been whole.
        if self.world.version() != halfway {
            self.wait(CALM / 2);
        }
        self.check_moves_have_ended();
        self.check_converged();
        self.check_gangs_converged();
        // Where racks are saved, a group that fits waits on purpose.
        if self.world.settings.backfill_patience != PATIENCE {
            self.check_groups_that_fit_are_placed();
            self.check_gangs_that_fit_are_placed();
        }
        self.check_silent();
        self.end_workloads();
        self.wait(Duration::from_secs(29));
        self.check_nothing_is_left();
        self.world.version()
    }

    pub(super) fn instant(&self) -> Instant {
        self.epoch.0 + self.world.now.duration_since(self.epoch.1).unsigned_abs()
    }

    pub(super) fn happens(&mut self, percent: u8) -> bool {
        percent == 100 || self.rng.u8(..100) < percent
    }

    /// One of the two leaders watches, plans and writes, each in part.
    fn lead(&mut self, pace: u8) {
        let which = usize::from(self.rng.u8(..4) == 0);
        for kind in self.world.kinds() {
            if self.hung.contains_key(&Part::Watch(which, kind)) {
                continue;
            }
            let count = if self.happens(pace) { usize::MAX } else { self.rng.usize(..3) };
            self.leaders[which].0.watch_some(&self.world, kind, count);
        }
        if self.leaders[which].1.is_empty() || self.rng.u8(..4) == 0 {
            let writes = self.plan(which);
            writes.iter().for_each(|write| self.leaders[which].0.touch(write));
            self.leaders[which].1.extend(writes);
        }
        let in_flight = &mut self.leaders[which].1;
        self.rng.shuffle(in_flight);
        for mut write in std::mem::take(in_flight) {
            if let (Some(Sabotage::NoCompareAndSwap), Kind::Clique, Action::Merge(patch)) =
                (self.sabotage, write.kind, &mut write.action)
            {
                *patch = json!({"spec": patch["spec"]});
            }
            match self.rng.u8(..20) {
                _ if !self.happens(pace) => self.leaders[which].1.push(write),
                0 => {}
                ..5 if self.hung.contains_key(&Part::Writes(which)) => {
                    self.delayed.push((Part::Writes(which), write))
                }
                1 | 2 => self.send(&write, None),
                _ => self.send(&write, Some(which)),
            }
        }
    }

    fn plan(&mut self, which: usize) -> Vec<Write> {
        if self.sabotage == Some(Sabotage::ForgetTerminating) {
            let ending =
                self.world.all(Kind::Pod).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
            let ending = ending.filter_map(|pod| Object::read(Kind::Pod, pod, Default::default()).ok());
            ending.for_each(|pod| self.leaders[which].0.snapshot.apply(pod.deleted()));
        }
        let mut writes = self.leaders[which].0.plan(self.world.now);
        writes.iter().for_each(|write| self.check_gang_write(write, which));
        if self.world.has_nvidias_driver() {
            writes.iter().for_each(|write| self.check_nothing_of_nvidias_is_written(write));
        }
        writes.retain(|write| match (self.sabotage, write.purpose, &write.action) {
            (Some(Sabotage::NoAbort), Purpose::AbortGang, _) => false,
            (Some(Sabotage::EvictBeforeReserving), Purpose::ReserveGang, Action::Create(record)) => {
                let record = record.clone().with(json!({"metadata": {"resourceVersion": "1"}}));
                let supposed = Object::read(Kind::Gang, &record, Default::default()).expect("it is a Gang");
                self.leaders[which].0.snapshot.apply(supposed);
                false
            }
            (Some(Sabotage::EndlessMove), Purpose::DeleteMove, _) => false,
            (Some(Sabotage::EvictBeforeCommittingMove), Purpose::CommitMove, Action::Merge(patch)) => {
                let version = (self.world.version() + 1).to_string();
                let record = patch
                    .clone()
                    .with(json!({"metadata": {"name": write.key.name, "resourceVersion": version}}));
                self.leaders[which]
                    .0
                    .snapshot
                    .apply(Object::read(Kind::Move, &record, Default::default()).expect("it is a Move"));
                false
            }
            _ => true,
        });
        writes
    }

    pub(super) fn deliver_delayed(&mut self) {
        let due: Vec<_> = self.delayed.extract_if(.., |(part, _)| !self.hung.contains_key(part)).collect();
        due.iter().for_each(|(_, write)| self.send(write, None));
    }

    /// Without a leader, the reply is lost.
    pub(super) fn send(&mut self, write: &Write, leader: Option<usize>) {
        self.check_eviction(write);
        self.check_own_eviction(write);
        let is_slow = write.purpose == Purpose::EvictPod && write.key.name.ends_with('0');
        if self.sabotage == Some(Sabotage::ForgetTerminating) && is_slow {
            let node = self.world.get(Kind::Pod, &write.key.name).map(|pod| pod["spec"]["nodeName"].text());
            let index = self.nodes.iter().position(|it| Some(&*it.name) == node);
            self.hung.extend(index.map(|it| (Part::Kubelet(it), STEPS)));
        }
        let before = self
            .world
            .get(write.kind, &write.key.name)
            .map(|it| it["metadata"]["resourceVersion"].text().to_owned());
        let has_changed = match leader {
            Some(which) => self.leaders[which].0.send(&mut self.world, write),
            None => self.world.execute(write),
        };
        self.trace(|| {
            format!(
                "leader {leader:?} to {} {} ({has_changed}): {:?}",
                write.purpose, write.key.name, write.action
            )
        });
        has_changed.then(|| self.check_stored_move(write));
        if has_changed && write.purpose == Purpose::CreateTemplate {
            self.note_if_orphan(&write.key.name);
        }
        if has_changed && write.kind == Kind::Gang {
            self.check_stored_gang(&write.key.name, &before.unwrap_or_default());
        }
        self.observe();
    }

    pub(super) fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            eprintln!(
                "{:#} v{} {}",
                self.world.now.duration_since(self.epoch.1),
                self.world.version(),
                line()
            );
        }
    }

    /// Runs each of a node's parts, if chance has it.
    fn run_node(&mut self, index: usize, pace: u8) {
        if self.world.has_nvidias_driver() {
            return self.run_nvidia_node(index, pace);
        }
        // Few addresses, so that a daemon gets one that another has just had.
        let taken = |it: &_| self.nodes.iter().any(|node| node.controller.is_some() && node.address == *it);
        let free = (1..10).map(|it| [10, 0, 0, it].into()).filter(|it| !taken(it));
        let address = self.rng.choice(free.collect::<Vec<_>>()).expect("there are more addresses than nodes");
        let (reached, now) = (self.reached_by(&self.nodes[index]), self.instant());
        let Self { rng, world, revision, sabotage, hung, .. } = self;
        let works = |part: fn(usize) -> Part| !hung.contains_key(&part(index));
        let (node, time) = (&mut self.nodes[index], world.now);
        let mut happens = || pace == 100 || rng.u8(..100) < pace;

        happens().then(|| node.keep_daemon_pod(world, *revision, address));
        happens().then(|| node.start_plugin(world));
        happens().then(|| node.read_fabric(time));
        happens().then(|| node.watch_own_status(world));
        (0..3).for_each(|_| _ = (works(Part::LedgerWatch) && happens()).then(|| node.watch_ledger(world)));
        (works(Part::Daemon) && happens()).then(|| node.converse(true, time));
        node.run_daemon(now, time);
        happens().then(|| node.run_imex(reached, now, time));
        node.run_daemon(now, time);
        happens().then(|| node.converse(false, time));
        works(Part::Kubelet).then(|| node.sync_pods(world, &mut happens));
        for choice in 0..node.plugin.as_ref().map_or(0, |plugin| plugin.calls.len()) {
            let (is_served, times_out) = (happens(), !happens() && !happens());
            is_served.then(|| {
                node.serve_call(world, choice, times_out, *sabotage == Some(Sabotage::PrepareAfterUnprepare))
            });
        }
        happens().then(|| node.heal(time));
        (0..2).for_each(|_| _ = (works(Part::Publishing) && happens()).then(|| node.publish(world)));
        if *sabotage == Some(Sabotage::SharedNodeList)
            && let Some(copy) = node
                .plugin
                .as_ref()
                .and_then(|it| it.state.ledger.as_ref())
                .filter(|it| it.holder(&node.name).is_some())
        {
            world.patch(Kind::Clique, &node.clique(), json!({"spec": copy}));
        }
        let node = &self.nodes[index];
        self.trace(|| {
            format!("{}: {:?}", node.name, node.plugin.as_ref().map(|plugin| plugin.state.status()))
        });
    }

    /// The slots whose IMEX is where this node's has read that it is.
    pub(super) fn reached_by(&self, node: &Node) -> BTreeSet<u32> {
        let Some(own) = &node.imex.process else { return BTreeSet::new() };
        let peers = self.nodes.iter().filter(|other| other.name != node.name).filter_map(|other| {
            let seat = &other.imex.process.as_ref().filter(|it| it.is_ready)?.seat;
            ((&seat.domain, &seat.clique_hash) == (&own.seat.domain, &own.seat.clique_hash)
                && own.members.get(&seat.slot) == Some(&other.address))
            .then_some(seat.slot)
        });
        peers.collect()
    }

    /// Feeds the plugins' watches, and checks what must hold at every moment.
    fn observe(&mut self) {
        self.world.now += Duration::from_millis(1);
        for stored in self.world.all(Kind::Clique) {
            let (clique, version) = (stored.name(), &stored["metadata"]["resourceVersion"]);
            if self.ledgers.get(clique).is_none_or(|(known, _)| known != version) {
                let ledger = self.world.ledger(clique);
                let plugins = self
                    .nodes
                    .iter_mut()
                    .filter(|node| node.clique() == clique)
                    .flat_map(|node| &mut node.plugin);
                plugins.for_each(|plugin| plugin.ledgers.push_back(ledger.clone()));
                self.ledgers
                    .get(clique)
                    .iter()
                    .filter(|_| !self.world.has_nvidias_driver())
                    .for_each(|(_, old)| checks::check_nobody_is_lost(old, &ledger, &self.nodes));
                self.ledgers.insert(clique.to_owned(), (version.clone(), ledger));
            }
        }
        self.check_safety();
        self.check_movers_are_in_one_clique();
    }

    /// Runs everything but the second leader, until nothing happens.
    pub(super) fn settle(&mut self) {
        let activity =
            |it: &Self| it.world.version() + it.nodes.iter().map(|node| node.activity).sum::<u64>();
        for round in 0.. {
            assert!(round < 300, "invariant 9: the cluster does not settle");
            let before = activity(self);
            self.take_round();
            if activity(self) == before {
                return;
            }
        }
    }

    /// Runs each of those once.
    pub(super) fn take_round(&mut self) {
        self.run_controllers(100);
        (0..self.nodes.len()).for_each(|node| self.run_node(node, 100));
        self.leaders[0].0.catch_up(&self.world);
        for write in self.plan(0) {
            self.send(&write, Some(0));
        }
        self.observe();
    }

    pub(super) fn wait(&mut self, time: Duration) {
        let end = self.world.now + time;
        while self.world.now < end {
            self.settle();
            let daemons = self
                .nodes
                .iter()
                .filter_map(|node| node.wake_at)
                .map(|at| self.epoch.1 + (at - self.epoch.0));
            let next = daemons.chain(self.leaders[0].0.wake_at).fold(end, Timestamp::min);
            // Timers that are due within a second of each other share a round.
            self.world.now = next.max(self.world.now + Duration::from_secs(1));
        }
        self.settle();
    }
}
