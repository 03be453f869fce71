//! The allocator, the plugin and the daemon together, under a random schedule of steps and faults.
//!
//! A seed decides everything, so a failure replays.

mod checks;
mod faults;
mod gangs;
mod kubelet;
pub mod machine;
mod moves;
mod node;
mod nvidia;
mod room;
mod run;
mod sandbox;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use cliquet_api::resources::CliqueSpec;
use cliquet_planner::model::Kind;
use cliquet_planner::writes::Write;
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::Value;

use self::node::Node;
use crate::world::{Cluster, Leader};

const RACKS: [usize; 3] = [2, 3, 2];

/// A known bug, put in to show that the checks catch it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// Each node writes the member list back from its own copy.
    SharedNodeList,
    /// A Prepare that Unprepare has voided tries again by itself.
    PrepareAfterUnprepare,
    /// The ledger is written whatever its version.
    NoCompareAndSwap,
    /// Each segment of a gang queues alone.
    SegmentsAlone,
    /// A gang that has lost its place is never aborted.
    NoAbort,
    /// A leader takes a gang's reservation for stored as soon as it has planned it.
    EvictBeforeReserving,
    /// A leader takes a move for committed as soon as it has planned that.
    EvictBeforeCommittingMove,
    /// Pods that ask for nothing are treated as if they allowed a move.
    IgnorePolicy,
    /// A leader takes a Pod for gone once it is terminating, and the first of a group is slow to end.
    ForgetTerminating,
    /// The record of a move is never deleted.
    EndlessMove,
}

/// What may hang for a long while. Numbers are those of leaders and nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    /// The writes of a leader's plan that have not arrived.
    Writes(usize),
    Watch(usize, Kind),
    LedgerWatch(usize),
    Daemon(usize),
    Kubelet(usize),
    Publishing(usize),
}

/// What has ever been true. A leader may act late, so that is what it is held to.
#[derive(Default)]
struct MoveHistory {
    failed_nodes: BTreeSet<String>,
    /// A group may stay away from these for minutes.
    lost_imex: BTreeSet<String>,
    unreachable_nodes: BTreeSet<String>,
    tainted_nodes: BTreeSet<String>,
    /// With whether budgets were to be ignored.
    drained_cliques: BTreeSet<(String, bool)>,
    /// The domains that have had a Pod with the policy `move`.
    movable: BTreeSet<String>,
    /// The domains whose move was stored as Evicting, and the cliques that they left.
    moved: BTreeSet<(String, String)>,
    /// Those of them that made way for another.
    repacked: BTreeSet<String>,
}

/// One run.
pub struct Schedule {
    rng: Rng,
    world: Cluster,
    nodes: Vec<Node>,
    /// Each with the writes that it has on their way.
    leaders: [(Leader, Vec<Write>); 2],
    /// The ledgers as stored, with their versions.
    ledgers: BTreeMap<String, (Value, CliqueSpec)>,
    /// The Pods that a controller keeps in existence.
    wanted: BTreeMap<String, Value>,
    /// For how many more steps each part hangs.
    hung: BTreeMap<Part, usize>,
    /// Writes that were given up on, each with the part that holds it up.
    delayed: Vec<(Part, Write)>,
    /// Each domain that a stored Gang has had a place for, with whether that was committed.
    phases: BTreeSet<(String, bool)>,
    history: MoveHistory,
    /// The uids of the templates that a late write made for a domain that had gone.
    orphans: BTreeSet<String>,
    /// The highest priority that a group has had.
    top_priority: usize,
    serial: usize,
    revision: usize,
    epoch: (Instant, Timestamp),
    sabotage: Option<Sabotage>,
    /// Whether to print each write.
    pub is_traced: bool,
}
