//! The planner. It has no client and no clock: a snapshot and a time go in, and writes come out.

mod anchors;
mod confinement;
mod drain;
mod explain;
mod fit;
mod forecast;
mod group;
mod isolation;
mod ledgers;
mod lifecycle;
mod members;
mod milestones;
mod neighbours;
mod nodes;
mod notices;
mod nvidia;
pub mod overview;
mod peers;
mod place;
mod preempt;
mod release;
mod replace;
mod round;
mod search;
mod sizing;
mod spread;
mod starts;
mod status;
mod timers;
mod upgrades;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use cliquet_api::flags::duration;
use cliquet_api::resources::Isolation;
pub use forecast::{Forecast, forecast};
use jiff::Timestamp;
pub use milestones::Milestone;
pub use notices::{Notice, Topic};
pub use writes::{Action, Stage, Write};

use self::group::{Group, Memory};
use self::notices::Obstacle;
use self::round::Round;
use crate::cluster::{Changes, Cluster, Stirred};
use crate::model::Key;

/// How the planner is set up.
#[derive(Clone, Debug, clap::Parser)]
pub struct Settings {
    /// Whether a waiting group may evict Pods of lower priority
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub preemption: bool,
    /// How long smaller groups may overtake a waiting one, before a clique is drained for it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub backfill_patience: Duration,
    /// How long nodes stay reserved for Pods that do not come
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    pub reservation_timeout: Duration,
    /// How long a released Pod may be unschedulable before it is evicted, for its controller to replace
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = duration)]
    pub bind_deadline: Duration,
    /// The length of a domain's IMEX node list, unless its clique has more nodes
    #[arg(long, value_name = "COUNT", default_value_t = 18, value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub nodes_per_clique: u32,
    /// domain gives each ComputeDomain its own IMEX domain and nodes, and channel its own channel in the clique's
    #[arg(long, value_name = "KIND", default_value_t)]
    pub isolation: Isolation,
    /// Whether the IMEX of new domains uses mutual TLS
    #[arg(long, value_name = "BOOL", default_value_t = false, action = clap::ArgAction::Set)]
    pub imex_mutual_tls: bool,
}

impl Default for Settings {
    fn default() -> Self {
        clap::Parser::parse_from([""])
    }
}

/// What to do next.
#[derive(Debug, Default)]
pub struct Plan {
    /// To be made in any order, or at once.
    pub writes: Vec<Write>,
    /// To be shown as Events.
    pub notices: Vec<Notice>,
    /// For the metrics.
    pub milestones: Vec<Milestone>,
    /// Only [`forecast`] asks for these.
    forecasts: Vec<Forecast>,
    /// When to plan again if nothing changes.
    pub wake_at: Option<Timestamp>,
}

/// What it remembers between plans is only timers and hints, so a new leader can start without it.
#[derive(Debug, Default)]
pub struct Planner {
    settings: Settings,
    memories: BTreeMap<Key, Memory>,
    /// The uids of domains that keep others off their nodes only for Pods that are terminating or not yet released.
    unsettled: HashSet<String>,
    /// The nodes that had our taint, or should have had it, after the last plan.
    tainted: BTreeSet<String>,
    /// The cliques in which the last plan promised room, and whether it counted on evictions.
    promised: BTreeSet<String>,
    was_evicting: bool,
    /// The cliques whose daemons are replaced only once one of the new revision has become ready.
    postponed: BTreeSet<String>,
    /// A ledger or node that the API server will not let us write. It may hold up any group.
    refusal: Option<(Key, Obstacle)>,
    /// Present while there are more writes than can be made.
    backlog: Option<Obstacle>,
    is_forecast: bool,
}

impl Planner {
    /// A planner that remembers nothing.
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Notes that the API server refuses a write, or no longer does, so that the Pods that wait for it are told.
    pub fn note_refusal(&mut self, write: &Write, refusal: Option<&str>) {
        let memory = write.domain.as_ref().and_then(|domain| self.memories.get_mut(domain));
        if let Some(memory) = memory {
            memory.note_refusal(write, refusal);
        } else if let Some(why) = refusal {
            // Every group may be told of it.
            let ownerless = Write { domain: None, ..write.clone() };
            self.refusal = Some((write.key.clone(), Obstacle::refused(&ownerless, why)));
        } else {
            self.refusal.take_if(|(key, _)| *key == write.key);
        }
    }

    /// Notes that writes wait for their turn at this many a second, or that none does.
    pub fn note_backlog(&mut self, per_second: Option<u32>) {
        self.backlog = per_second.map(|rate| {
            let message = format!("other groups are being released first, with up to {rate} writes a second");
            Obstacle::new("Backlog", message)
        });
    }

    /// Plans for what has changed, for every waiting group, and for the timers that are due.
    pub fn plan(&mut self, cluster: &Cluster, changes: Changes, now: Timestamp) -> Plan {
        let Changes { domains, hosts, mut cliques, has_daemons, inherited, stirred } = changes;
        if cluster.has_rival() {
            let mut round = Round::new(cluster, &self.settings, now, HashSet::new());
            round.stand_aside(&domains, &hosts);
            return round.plan;
        }
        if has_daemons {
            cliques.append(&mut self.postponed);
        }
        let due = self.memories.iter().filter(|(_, memory)| memory.is_due(now)).map(|(key, _)| key);
        let keys: BTreeSet<_> = due.chain(&domains).cloned().collect();
        let mut round = Round::new(cluster, &self.settings, now, std::mem::take(&mut self.unsettled));
        (round.is_forecast, round.marked) = (self.is_forecast, std::mem::take(&mut self.promised));
        round.stirred = if self.was_evicting { Stirred::All } else { stirred };
        cliques.iter().for_each(|clique| round.tidy_ledger(clique));
        self.postponed.extend(round.replace_daemons(&cliques, &hosts));
        round.tidied = round.ledgers.clone();

        let mut groups = Vec::new();
        for key in keys {
            let (memory, has_changed) =
                (self.memories.remove(&key).unwrap_or_default(), domains.contains(&key));
            let mut group = Group::new(key, memory, has_changed, now);
            round.keep_domain(&mut group);
            round.seat_anchors(&mut group);
            round.marked.extend(round.cliques_of(&group).into_iter().map(str::to_owned));
            groups.push(group);
        }
        groups.iter_mut().for_each(|group| round.see_eviction_through(group));
        // A running group's room on a shared node shows only once it has been planned.
        let only_keeps = |it: &Group| it.is_placed && it.waiting.is_empty() && it.is_sharing(cluster);
        groups.sort_by_cached_key(|group| (!only_keeps(group), group.turn()));
        let shared_obstacle = self.refusal.as_ref().map(|(_, obstacle)| obstacle).or(self.backlog.as_ref());
        let listed = groups.iter().flat_map(|group| {
            let entries = cluster.ledgers_of(&group.key).flat_map(|ledger| &ledger.spec.domains);
            entries.filter(|it| Key::new(&it.namespace, &it.name) == group.key && it.uid != group.uid())
        });
        let departed: Vec<_> = listed.map(|entry| &entry.uid).collect();
        for mut group in groups {
            round.place(&mut group);
            round.give_up_unused_nodes(&group);
            round.note_expected(&mut group);
            round.wake_unblocked(&mut group);
            round.explain_stall(&mut group, shared_obstacle);
            round.keep_barrier(&mut group);
            round.watch_starts(&mut group);
            round.keep_status(&mut group);
            self.memories.extend(round.conclude(group));
        }

        round.unsettled.retain(|uid| !departed.contains(&uid));
        round.write_ledgers();
        round.remove_leftovers(&inherited);
        self.tainted = round.keep_nodes(hosts.iter().chain(&self.tainted), &self.memories);
        (self.promised, self.was_evicting) = (round.promised(), !round.doomed.is_empty());
        self.unsettled = round.unsettled;
        Plan { wake_at: self.memories.values().filter_map(Memory::wake_at).min(), ..round.plan }
    }
}
