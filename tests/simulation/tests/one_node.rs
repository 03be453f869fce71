//! Every order of Prepare, Unprepare, crashes and reboots on one node, against the plugin's own state.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use cliquet_api::resources::{CliqueSpec, FabricHealth, FabricState, LedgerDomain, LedgerMember};
use cliquet_daemon::protocol::{Desired, Health, Report};
use cliquet_plugin::state::record::Record;
use cliquet_plugin::state::{NodeState, Outcome, Reading, Ticket};
use cliquet_simulation::schedule::machine::Files;
use jiff::Timestamp;
use stateright::{Checker, Model, Property};

/// Two claims, each for the domain of its own name.
const CLAIMS: [&str; 2] = ["a", "b"];
/// The node's entry over time. It moves on without waiting for the node, as only a broken allocator would.
const LEDGERS: [(&str, Option<&str>); 3] = [("a", None), ("a", Some("1")), ("b", None)];
const PREPARES: u8 = 3;
const CRASHES: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
struct Node {
    plugin: NodeState,
    files: Files,
    daemon: Report,
    ledger: usize,
    calls: BTreeSet<(Ticket, &'static str)>,
    /// The claims whose Prepare has succeeded, and those whose Unprepare has, with no other call since.
    running: BTreeSet<&'static str>,
    unprepared: BTreeSet<&'static str>,
    prepares: u8,
    crashes: u8,
    boot: u8,
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        format!("{self:?}").hash(hasher);
    }
}

/// A number of writes means that the plugin dies after that many.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Prepare(&'static str),
    Finish(Ticket, &'static str, Option<u8>),
    Unprepare(&'static str, Option<u8>),
    Restart { is_reboot: bool },
    MoveLedger,
    WatchLedger,
    DaemonActs,
    DaemonReports,
}

struct OneNode {
    /// The bug of a Prepare that tries again by itself after Unprepare.
    retries_voided: bool,
}

fn claim(name: &str) -> Record {
    Record { domain: name.to_owned(), ..Record::default() }
}

fn idle() -> Report {
    let (health, public_key) = (Health::Idle(String::new()), String::new());
    Report {
        request: 0,
        address: [10, 0, 0, 1].into(),
        seat: None,
        health,
        doubt: None,
        since: None,
        public_key,
    }
}

impl Node {
    fn start_plugin(&mut self) {
        let now = Timestamp::from_second(i64::from(self.crashes) + 1).unwrap();
        self.files.writes_left = None;
        self.calls.clear();
        self.plugin = NodeState::new("n", &self.boot.to_string(), self.files.load(), now);
        let health = FabricHealth { state: FabricState::Healthy, reason: String::new() };
        self.plugin.reading = Some(Reading::new(health, Some("c".to_owned())));
    }

    fn finish(&mut self, ticket: Ticket, name: &'static str, retries_voided: bool) {
        match self.plugin.finish_prepare(&mut self.files, ticket, &claim(name), true) {
            Outcome::Prepared(_) => drop(self.running.insert(name)),
            Outcome::Refused(_) if retries_voided && self.prepares < PREPARES => {
                self.prepares += 1;
                self.calls.insert((self.plugin.begin_prepare(name).unwrap().0, name));
            }
            Outcome::Refused(_) => {}
            Outcome::Wait(_) | Outcome::Unvouched => return,
        }
        self.plugin.end_prepare(ticket);
        self.calls.remove(&(ticket, name));
    }
}

impl Model for OneNode {
    type State = Node;
    type Action = Step;

    fn init_states(&self) -> Vec<Node> {
        let (plugin, files, ledger, calls, running, unprepared, prepares, crashes, boot) = Default::default();
        let mut node = Node {
            plugin,
            files,
            daemon: idle(),
            ledger,
            calls,
            running,
            unprepared,
            prepares,
            crashes,
            boot,
        };
        node.start_plugin();
        node.plugin.derive(Timestamp::UNIX_EPOCH);
        vec![node]
    }

    fn actions(&self, node: &Node, steps: &mut Vec<Step>) {
        let may_crash = node.crashes < CRASHES;
        steps.extend([Step::WatchLedger, Step::DaemonActs, Step::DaemonReports]);
        steps.extend((node.ledger + 1 < LEDGERS.len()).then_some(Step::MoveLedger));
        steps.extend(
            [false, true].map(|is_reboot| Step::Restart { is_reboot }).into_iter().filter(|_| may_crash),
        );
        steps.extend(CLAIMS.map(Step::Prepare).into_iter().filter(|_| node.prepares < PREPARES));
        for writes in [None, Some(1)].into_iter().filter(|writes| writes.is_none() || may_crash) {
            steps.extend(node.calls.iter().map(|(ticket, name)| Step::Finish(*ticket, name, writes)));
            steps.extend(CLAIMS.map(|name| Step::Unprepare(name, writes)));
        }
    }

    fn next_state(&self, before: &Node, step: Step) -> Option<Node> {
        let mut node = before.clone();
        if let Step::Finish(.., writes) | Step::Unprepare(_, writes) = step {
            node.files.writes_left = writes;
        }
        match step {
            Step::Prepare(name) => {
                node.prepares += 1;
                node.unprepared.remove(name);
                node.calls.insert((node.plugin.begin_prepare(name).unwrap().0, name));
            }
            Step::Finish(ticket, name, _) => node.finish(ticket, name, self.retries_voided),
            Step::Unprepare(name, _) => {
                // Kubelet stops the containers first, and ignores what an earlier Prepare still answers.
                node.running.remove(name);
                node.unprepared.extend(node.plugin.unprepare(&mut node.files, name).is_ok().then_some(name));
            }
            Step::Restart { is_reboot: true } => {
                (node.boot, node.daemon) = (node.boot + 1, idle());
                node.files.specs.clear();
                node.running.clear();
            }
            Step::Restart { is_reboot: false } => {}
            Step::MoveLedger => node.ledger += 1,
            Step::WatchLedger => {
                let (uid, leaving) = LEDGERS[node.ledger];
                let members = vec![LedgerMember {
                    node: "n".into(),
                    leaving: leaving.map(Into::into),
                    ..Default::default()
                }];
                let domains = vec![LedgerDomain { uid: uid.into(), slots: 1, members, ..Default::default() }];
                node.plugin.ledger = Some(CliqueSpec { domains, ..Default::default() });
            }
            Step::DaemonActs => {
                let request = node.plugin.request()?;
                node.daemon = match &request.desired {
                    Desired::Run { seat, .. } => {
                        Report { seat: Some(seat.clone()), health: Health::Ready([].into()), ..idle() }
                    }
                    _ => idle(),
                };
                node.daemon.request = request.id;
            }
            Step::DaemonReports => node.plugin.daemon = Some(node.daemon.clone()),
        }
        if node.files.writes_left.is_some() || matches!(step, Step::Restart { .. }) {
            node.crashes += 1;
            node.start_plugin();
        }
        node.plugin.derive(Timestamp::UNIX_EPOCH);
        Some(node)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("2: one domain has the channel", |_, node: &Node| node.files.specs.len() <= 1),
            Property::always("5: nothing follows Unprepare", |_, node: &Node| {
                !node.unprepared.iter().any(|it| node.files.has(it))
            }),
            Property::always("6: what runs has its IMEX and its CDI file", |_, node: &Node| {
                let serves = |name: &str| node.daemon.seat.as_ref().is_some_and(|seat| seat.domain == name);
                node.running.iter().all(|name| serves(name) && node.files.specs.contains_key(*name))
            }),
            Property::always("every channel has a record", |_, node: &Node| {
                node.files.specs.keys().all(|name| node.files.records.contains_key(name))
            }),
            Property::always("a node is not released under a claim", |_, node: &Node| {
                node.plugin.status().released.is_empty() || !node.running.contains("a")
            }),
            Property::sometimes("a claim is half prepared", |_, node: &Node| {
                node.boot == 0 && node.files.records.len() > node.files.specs.len()
            }),
            Property::sometimes("the next domain runs after two crashes", |_, node: &Node| {
                node.crashes == CRASHES && node.running.contains("b") && node.unprepared.contains("a")
            }),
        ]
    }
}

#[test]
fn invariants_2_5_and_6_hold_in_every_state_of_one_node() {
    let checker = OneNode { retries_voided: false }.checker().threads(2).spawn_bfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn the_check_catches_a_prepare_that_finishes_after_unprepare() {
    let checker = OneNode { retries_voided: true }.checker().target_max_depth(10).spawn_bfs().join();
    println!("{:?}", checker.assert_any_discovery("5: nothing follows Unprepare").into_actions());
}
