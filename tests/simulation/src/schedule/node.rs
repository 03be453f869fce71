//! One node's plugin and daemon: the product's decisions, with every message and write as a step of its own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Instant;

use cliquet_api::resources::{CliqueSpec, DriverFacts, FabricHealth, FabricNodeStatus, FabricState};
use cliquet_daemon::control::Finding;
use cliquet_daemon::controller::ImexController;
use cliquet_daemon::protocol::{Report, Request};
use cliquet_planner::model::Kind;
use cliquet_plugin::state::{NodeState, Reading};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::machine::{Files, Imex};
use super::sandbox::{Call, Sandbox};
use crate::build::{Json, clique_id, daemon_pod, object, rack_of, running_since};
use crate::world::Cluster;

/// Few, so that they run out.
pub(super) const CHANNELS: u32 = 4;

pub(super) struct Plugin {
    pub state: NodeState,
    pub calls: Vec<Call>,
    /// What its watch has yet to deliver.
    pub ledgers: VecDeque<CliqueSpec>,
    /// Its FabricNode's version and status as last seen.
    seen: Option<(Value, FabricNodeStatus)>,
    socket: Option<Socket>,
}

#[derive(Default)]
struct Socket {
    requests: VecDeque<Request>,
    reports: VecDeque<Report>,
    last_request: Option<Request>,
    last_report: Option<Report>,
}

pub(super) struct Node {
    pub name: String,
    pub files: Files,
    pub imex: Imex,
    pub fabric: FabricState,
    /// Whether it has ever been cordoned or sick.
    pub was_unwell: bool,
    pub boot: u32,
    pub plugin: Option<Plugin>,
    pub controller: Option<ImexController>,
    pub address: IpAddr,
    pub wake_at: Option<Instant>,
    /// By the Pod's uid.
    pub sandboxes: BTreeMap<String, Sandbox>,
    /// The claims for which Unprepare has returned, with no Prepare since.
    pub unprepared: BTreeSet<String>,
    /// The domains whose IMEX a fault has ended, which the plugin may not have heard yet.
    pub killed: BTreeSet<String>,
    /// A write of its FabricNode that is on its way.
    sending: Option<Value>,
    /// Counts all that happens, so that a schedule can tell when nothing does.
    pub activity: u64,
}

impl Node {
    pub fn new(name: &str) -> Self {
        let (files, imex, plugin, controller, wake_at, sandboxes, unprepared, killed, sending) =
            Default::default();
        let (name, fabric, address) = (name.to_owned(), FabricState::Healthy, [0; 4].into());
        Self {
            name,
            files,
            imex,
            fabric,
            was_unwell: false,
            boot: 0,
            plugin,
            controller,
            address,
            wake_at,
            sandboxes,
            unprepared,
            killed,
            sending,
            activity: 0,
        }
    }

    pub fn clique(&self) -> String {
        clique_id(rack_of(&self.name))
    }

    /// Changes the plugin's state as its lock does.
    pub fn update<T>(
        &mut self,
        now: Timestamp,
        edit: impl FnOnce(&mut NodeState, &mut Files) -> T,
    ) -> Option<T> {
        let state = &mut self.plugin.as_mut()?.state;
        let result = edit(state, &mut self.files);
        state.derive(now);
        self.activity += 1;
        Some(result)
    }

    /// Starts the plugin, and then brings it its first inputs one at a time.
    pub fn start_plugin(&mut self, world: &Cluster) {
        let Some(plugin) = &mut self.plugin else {
            let state = NodeState::new(&self.name, &self.boot.to_string(), self.files.load(), world.now);
            let (calls, ledgers, seen, socket) = Default::default();
            self.activity += 1;
            return self.plugin = Some(Plugin { state, calls, ledgers, seen, socket });
        };
        if !plugin.state.is_registered() {
            self.update(world.now, |state, _| state.registered(true));
        }
    }

    pub fn read_fabric(&mut self, now: Timestamp) {
        let health = FabricHealth { state: self.fabric, reason: String::new() };
        let reading =
            Some(Reading::new(health, (self.fabric == FabricState::Healthy).then(|| self.clique())));
        // So few that they are reused, and run out.
        let driver = DriverFacts { channel_count: Some(CHANNELS), ..DriverFacts::default() };
        if self.plugin.as_ref().is_some_and(|plugin| plugin.state.reading != reading) {
            self.update(now, |state, _| (state.reading, state.driver) = (reading, driver));
        }
    }

    pub fn watch_ledger(&mut self, world: &Cluster) {
        let clique = self.clique();
        let Some(plugin) = self.plugin.as_mut().filter(|plugin| !plugin.state.clique().is_empty()) else {
            return;
        };
        if plugin.state.ledger.is_none() {
            plugin.ledgers = [world.ledger(&clique)].into();
        }
        if let Some(ledger) = plugin.ledgers.pop_front() {
            self.update(world.now, |state, _| state.ledger = Some(ledger));
        }
    }

    pub fn watch_own_status(&mut self, world: &Cluster) {
        let (Some(plugin), Some(stored)) = (&mut self.plugin, world.get(Kind::FabricNode, &self.name)) else {
            return;
        };
        let version = &stored["metadata"]["resourceVersion"];
        if plugin.seen.as_ref().is_none_or(|(seen, _)| seen != version) {
            let status = FabricNodeStatus::deserialize(&stored["status"]).expect("the plugin wrote it");
            let is_first = plugin.seen.replace((version.clone(), status.clone())).is_none();
            self.update(world.now, |state, _| is_first.then(|| state.adopt(&status)));
        }
    }

    /// Sends a write, or lets the one that is on its way arrive. Its reply is always lost.
    pub fn publish(&mut self, world: &mut Cluster) {
        if let Some(wanted) = self.sending.take() {
            let stored = world.get(Kind::FabricNode, &self.name).map(|it| &it["metadata"]["resourceVersion"]);
            match stored {
                None => world.create(wanted),
                Some(version) if *version == wanted["metadata"]["resourceVersion"] => {
                    world.replace(Kind::FabricNode, wanted)
                }
                Some(_) => {}
            }
            return self.activity += 1;
        }
        let Some(plugin) = self.plugin.as_ref().filter(|plugin| plugin.state.is_informed()) else { return };
        let status = plugin.state.status();
        if plugin.seen.as_ref().is_none_or(|(_, seen)| *seen != status) {
            let mut wanted = object("cliquet.dev/v1alpha1", "FabricNode", &self.name);
            wanted["metadata"]["resourceVersion"] = json!(plugin.seen.as_ref().map(|(version, _)| version));
            wanted["status"] = json!(status);
            (self.sending, self.activity) = (Some(wanted), self.activity + 1);
        }
    }

    /// Moves one message along the socket, towards the daemon or back.
    pub fn converse(&mut self, is_to_daemon: bool, now: Timestamp) {
        let Some(plugin) = &mut self.plugin else { return };
        let Some(controller) = &mut self.controller else { return };
        let socket = plugin.socket.get_or_insert_default();
        let (request, report) = (plugin.state.request(), controller.report());
        if request.is_some() && request != socket.last_request.as_ref() {
            socket.last_request = request.cloned();
            socket.requests.extend(request.cloned());
            self.activity += 1;
        }
        if socket.last_report.as_ref() != Some(&report) {
            socket.reports.push_back(socket.last_report.insert(report).clone());
            self.activity += 1;
        }
        if is_to_daemon {
            self.activity +=
                socket.requests.pop_front().map(|request| controller.asked(request)).iter().len() as u64;
        } else if let Some(report) = socket.reports.pop_front() {
            self.update(now, |state, _| state.daemon = Some(report));
        }
    }

    /// Lets the daemon act.
    pub fn run_daemon(&mut self, now: Instant, time: Timestamp) {
        self.imex.now = time;
        self.wake_at = self.controller.as_mut().and_then(|controller| controller.act(&mut self.imex, now));
    }

    /// IMEX gets one step further: it answers a check, becomes ready, or ends.
    pub fn run_imex(&mut self, reached: BTreeSet<u32>, now: Instant, time: Timestamp) {
        let (Some(controller), Some(process)) = (&mut self.controller, &mut self.imex.process) else {
            return;
        };
        if process.is_ending {
            self.imex.end();
            controller.exited("it was told to".to_owned(), now, time);
        } else if std::mem::take(&mut self.imex.is_listing) {
            controller.listed(Ok(reached), now);
        } else if std::mem::take(&mut self.imex.is_examined) {
            let finding = match std::mem::replace(&mut process.is_ready, true) {
                true => Finding::Ready,
                false => Finding::NotReady("INITIALIZING".to_owned()),
            };
            controller.found(finding, now);
        } else {
            return;
        }
        self.activity += 1;
    }

    /// What kubelet and the DaemonSet controller do for the daemon's Pod. `address` is for a new one.
    pub fn keep_daemon_pod(&mut self, world: &mut Cluster, revision: usize, address: IpAddr) {
        let name = format!("daemon-{}", self.name);
        let is_deleted =
            world.get(Kind::Pod, &name).map(|pod| pod["metadata"]["deletionTimestamp"].is_string());
        match (is_deleted, &mut self.controller) {
            (None, _) => world
                .create(daemon_pod(&self.name, revision).with(json!({"status": running_since(world.now)}))),
            (Some(true), Some(controller)) if !controller.has_ended() => controller.close(),
            (Some(true), _) => {
                self.kill_daemon(world.now);
                world.remove(Kind::Pod, &name);
            }
            (Some(false), None) => {
                (self.controller, self.address) = (Some(ImexController::new(address, String::new())), address)
            }
            (Some(false), Some(_)) => return,
        }
        self.activity += 1;
    }

    pub fn kill_imex(&mut self, now: Instant, time: Timestamp) {
        if let (Some(process), Some(controller)) = (self.imex.end(), &mut self.controller) {
            self.killed.insert(process.seat.domain);
            controller.exited("it crashed".to_owned(), now, time);
        }
    }

    pub fn kill_daemon(&mut self, now: Timestamp) {
        self.killed.extend(self.imex.process.take().map(|process| process.seat.domain));
        (self.controller, self.imex, self.wake_at) = (None, Imex::default(), None);
        self.plugin.iter_mut().for_each(|plugin| plugin.socket = None);
        self.update(now, |state, _| state.daemon = None);
    }

    pub fn kill_plugin(&mut self) {
        self.plugin = None;
        self.killed.clear();
        self.sandboxes.values_mut().for_each(Sandbox::fail);
    }
}
