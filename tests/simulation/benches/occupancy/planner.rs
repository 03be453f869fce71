//! The real planner, in a cluster in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::annotation;
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_simulation::build::*;
use cliquet_simulation::world::World;

use crate::replay::Placer;
use crate::traces::{RACK, SEGMENT, Shape};

pub struct Cliquet {
    /// Each group states this many times its run time, if anything.
    limits: Option<u64>,
    world: World,
    epoch: jiff::Timestamp,
    missing: BTreeMap<usize, usize>,
}

impl Cliquet {
    pub fn new(racks: usize, isolation: Isolation, limits: Option<u64>) -> Self {
        let world = World::with_settings(&vec![RACK; racks], Settings { isolation, ..Settings::default() });
        Self { limits, epoch: world.now, world, missing: BTreeMap::new() }
    }

    fn advance(&mut self, now: u64) {
        self.world.now = self.epoch + Duration::from_secs(now);
    }
}

impl Placer for Cliquet {
    fn submit(&mut self, group: usize, (pods, gpus): Shape, run_time: u64, now: u64) {
        self.advance(now);
        let mut template = indexed(group, gpus as u32);
        if let Some(factor) = self.limits {
            template = template.annotated(annotation::EXPECTED_DURATION, format!("{}s", run_time * factor));
        }
        if pods > RACK {
            self.world.submit(job(
                &group.to_string(),
                pods,
                &template.annotated(annotation::SEGMENT_SIZE, SEGMENT),
            ));
        } else {
            let template = template.annotated(annotation::SIZE, pods);
            (0..pods).for_each(|index| self.world.create(pod(&format!("{group}-{index}"), &template)));
        }
        self.missing.insert(group, pods);
    }

    fn finish(&mut self, group: usize, (pods, _): Shape, now: u64) {
        self.advance(now);
        if pods > RACK {
            let kind = self.world.settings.workloads.kind_of(&job("", 0, &plain(0))).expect("a Job is known");
            self.world.delete(Kind::Workload(kind), &group.to_string());
        }
        (0..pods).for_each(|index| self.world.delete(Kind::Pod, &format!("{group}-{index}")));
    }

    fn place(&mut self, _: u64) -> (Vec<usize>, Vec<usize>) {
        self.world.settle();
        self.world.forget_history();
        self.world.leader.events.clear();
        self.world.leader.written.clear();
        let mut touched = BTreeSet::new();
        for group in self.world.started.drain(..).filter_map(|pod| pod.split('-').next()?.parse().ok()) {
            self.missing.entry(group).and_modify(|missing| *missing -= 1);
            touched.insert(group);
        }
        touched.into_iter().partition(|group| self.missing[group] == 0)
    }
}
