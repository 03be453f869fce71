//! The planner that is being replaced. It runs beside the new one in every test, and must agree on each plan.

use std::collections::BTreeMap;

use cliquet_allocator::cluster::Cluster;
use cliquet_allocator::{model as old, plan as old_plan};
use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Write};
use cliquet_planner::{Plan, Settings};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::World;

#[derive(Default)]
pub(super) struct Former {
    pub cluster: Cluster,
    pub planner: old_plan::Planner,
}

fn kind_of(kind: Kind) -> old::Kind {
    Kind::all().zip(old::Kind::all()).find(|(new, _)| *new == kind).expect("they read the same kinds").1
}

fn sorted(all: impl Iterator<Item = String>) -> Vec<String> {
    let mut all = Vec::from_iter(all);
    all.sort();
    all
}

impl Former {
    pub fn new(it: &Settings) -> Self {
        let settings = old_plan::Settings {
            preemption: it.preemption,
            backfill_patience: it.backfill_patience,
            reservation_timeout: it.reservation_timeout,
            bind_deadline: it.bind_deadline,
            nodes_per_clique: it.nodes_per_clique,
            isolation: it.isolation,
            imex_mutual_tls: it.imex_mutual_tls,
        };
        Self { cluster: Cluster::default(), planner: old_plan::Planner::new(settings) }
    }

    pub fn read(kind: Kind, object: &Value) -> old::Object {
        old::Object::read(kind_of(kind), object).expect("it is readable")
    }

    pub fn reset(&mut self, kind: Kind, world: &World) {
        self.cluster.reset(kind_of(kind), world.all(kind).map(|object| Self::read(kind, object)).collect());
    }

    pub fn write(write: &Write) -> old_plan::Write {
        use old_plan::Stage::*;
        let key = |key: &cliquet_planner::model::Key| old::Key::new(&key.namespace, &key.name);
        old_plan::Write {
            purpose: write.purpose.into(),
            kind: kind_of(write.kind),
            key: key(&write.key),
            action: match write.action.clone() {
                Action::Create(it) => old_plan::Action::Create(it),
                Action::Merge(it) => old_plan::Action::Merge(it),
                Action::MergeStatus(it) => old_plan::Action::MergeStatus(it),
                Action::Edit(it) => old_plan::Action::Edit(json!(it)),
                Action::Delete(it) => old_plan::Action::Delete(it),
                Action::Evict(it) => old_plan::Action::Evict(it),
                Action::EvictUnchanged(it) => old_plan::Action::EvictUnchanged(it),
            },
            domain: write.domain.as_ref().map(key),
            stage: [Decision, Release, Allocation, Claim, Upkeep][write.urgency as usize],
        }
    }

    pub fn check(&mut self, new: &Plan, wake_at: Option<Timestamp>, now: Timestamp) {
        let changes = self.cluster.take_changes();
        let old = self.planner.plan(&self.cluster, changes, now);
        let olds = sorted(old.writes.iter().map(|it| format!("{it:?}")));
        let news = sorted(new.writes.iter().map(|it| format!("{:?}", Self::write(it))));
        let only = |one: &[String], other: &[String]| {
            Vec::from_iter(one.iter().filter(|it| !other.contains(it)).cloned())
        };
        assert!(
            olds == news,
            "writes: only old {:#?}, only new {:#?}",
            only(&olds, &news),
            only(&news, &olds)
        );
        let olds = old
            .notices
            .iter()
            .map(|it| (format!("{} {:?}", it.uid, it.topic), format!("{}: {}", it.reason, it.message)));
        let news = new
            .events
            .iter()
            .map(|it| (format!("{} {:?}", it.uid, it.topic), format!("{}: {}", it.reason, it.message)));
        assert_eq!(BTreeMap::from_iter(olds), BTreeMap::from_iter(news), "Events");
        assert_eq!(
            sorted(old.milestones.iter().map(|it| format!("{it:?}"))),
            sorted(new.milestones.iter().map(|it| format!("{it:?}")))
        );
        assert_eq!(old.wake_at, wake_at, "timers");
    }
}
