//! The real planner, in a cluster in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::annotation;
use cliquet_api::resources::Isolation;
use cliquet_planner::Settings;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::Purpose;
use cliquet_simulation::build::*;
use cliquet_simulation::controllers::pods_of;
use cliquet_simulation::world::World;
use serde_json::Value;

use crate::replay::Placer;
use crate::traces::{RACK, SEGMENT, Shape};

const REPACKS_PER_HOUR: usize = 4;

#[derive(Clone, Copy)]
pub struct Case {
    pub isolation: Isolation,
    /// Each group states this many times its run time, if anything.
    pub limits: Option<u64>,
    /// Whether every group allows a move, and the allocator may use that.
    pub repacks: bool,
}

pub struct Cliquet {
    case: Case,
    world: World,
    epoch: jiff::Timestamp,
    /// For each group that waits, how many of its Pods do.
    missing: BTreeMap<usize, usize>,
    /// Of the groups that have one.
    jobs: BTreeMap<usize, Value>,
    moved: BTreeSet<usize>,
}

fn group_of(pod: &str) -> Option<usize> {
    pod.split_once('-')?.0.parse().ok()
}

impl Cliquet {
    pub fn new(racks: usize, case: Case) -> Self {
        let repacks_per_hour = if case.repacks { REPACKS_PER_HOUR } else { 0 };
        let settings = Settings { isolation: case.isolation, repacks_per_hour, ..Settings::default() };
        let (world, (missing, jobs, moved)) =
            (World::with_settings(&vec![RACK; racks], settings), Default::default());
        Self { case, epoch: world.now, world, missing, jobs, moved }
    }

    fn advance(&mut self, now: u64) {
        self.world.now = self.epoch + Duration::from_secs(now);
    }

    /// As the Job controller would. It returns whether there were any.
    fn replace_evicted_pods(&mut self) -> bool {
        let written = std::mem::take(&mut self.world.leader.written);
        let gone = written.iter().filter(|(purpose, _)| *purpose == Purpose::EvictPod);
        let groups = BTreeSet::from_iter(gone.filter_map(|(_, pod)| group_of(pod)));
        for pod in groups.iter().flat_map(|group| pods_of(&self.jobs[group])) {
            self.world.create(pod);
        }
        self.moved.extend(&groups);
        !groups.is_empty()
    }
}

impl Placer for Cliquet {
    fn submit(&mut self, group: usize, (pods, gpus): Shape, run_time: u64, now: u64) {
        self.advance(now);
        let mut template = indexed(group, gpus as u32);
        if let Some(factor) = self.case.limits {
            template = template.annotated(annotation::EXPECTED_DURATION, format!("{}s", run_time * factor));
        }
        if self.case.repacks {
            template = template.annotated(annotation::RECOVERY, "move");
        }
        template = match pods > RACK {
            true => template.annotated(annotation::SEGMENT_SIZE, SEGMENT),
            false => template.annotated(annotation::SIZE, pods),
        };
        if pods > RACK || self.case.repacks {
            let job = job(&group.to_string(), pods, &template);
            self.world.submit(job.clone());
            self.jobs.insert(group, job);
        } else {
            (0..pods).for_each(|index| self.world.create(pod(&format!("{group}-{index}"), &template)));
        }
        self.missing.insert(group, pods);
    }

    fn finish(&mut self, group: usize, (pods, _): Shape, now: u64) {
        self.advance(now);
        self.jobs.remove(&group).inspect(|job| self.world.delete_workload(job));
        (0..pods).for_each(|index| self.world.delete(Kind::Pod, &format!("{group}-{index}")));
    }

    fn place(&mut self, now: u64) -> (Vec<usize>, Vec<usize>) {
        self.advance(now);
        self.world.settle();
        while self.replace_evicted_pods() {
            self.world.settle();
        }
        self.world.forget_history();
        self.world.leader.events.clear();
        let mut touched = BTreeSet::new();
        for group in self.world.started.drain(..).filter_map(|pod| group_of(&pod)) {
            touched.extend(self.missing.get_mut(&group).map(|missing| (*missing -= 1, group).1));
        }
        let (whole, partial): (Vec<_>, _) = touched.into_iter().partition(|group| self.missing[group] == 0);
        whole.iter().for_each(|group| _ = self.missing.remove(group));
        (whole, partial)
    }

    fn take_moved(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.moved).into_iter().collect()
    }
}
