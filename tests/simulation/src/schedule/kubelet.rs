//! Kubelet's calls to the plugin. It never retries a Prepare by itself, so a Pod that is not woken stays stuck.

use cliquet_api::names::annotation;
use cliquet_api::resources::Isolation;
use cliquet_planner::model::Kind;
use cliquet_plugin::state::Outcome;
use cliquet_plugin::state::record::Record;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::node::Node;
use super::sandbox::{Call, Sandbox, Stage};
use crate::build::{Json, running_since};
use crate::world::{Cluster, NAMESPACE};

impl Node {
    /// Looks at the node's Pods, and takes those that `is_chosen` picks one step further.
    pub fn sync_pods(&mut self, world: &mut Cluster, mut is_chosen: impl FnMut() -> bool) {
        self.admit_pods(world);
        for uid in self.sandboxes.keys().filter(|_| is_chosen()).cloned().collect::<Vec<_>>() {
            self.sync_pod(world, &uid);
        }
    }

    pub fn admit_pods(&mut self, world: &mut Cluster) {
        let is_new = |pod: &&Value| {
            pod["spec"]["nodeName"] == self.name
                && !pod.name().starts_with("daemon-")
                && !self.sandboxes.contains_key(pod["metadata"]["uid"].text())
        };
        for pod in world.all(Kind::Pod).filter(is_new).cloned().collect::<Vec<_>>() {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                world.remove(Kind::Pod, pod.name());
            } else if pod["spec"]["resourceClaims"].is_null() && pod["status"]["phase"].is_null() {
                world.patch(Kind::Pod, pod.name(), json!({"status": running_since(world.now)}));
            } else if let Some(sandbox) = Sandbox::of(&pod, world) {
                self.sandboxes.insert(pod["metadata"]["uid"].text().to_owned(), sandbox);
            }
        }
    }

    fn sync_pod(&mut self, world: &mut Cluster, uid: &str) {
        let Some(sandbox) = self.sandboxes.get_mut(uid) else { return };
        let pod = world.get(Kind::Pod, &sandbox.pod).filter(|pod| pod["metadata"]["uid"] == uid);
        let live = pod.filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let (name, claim_uid, claim) =
            (sandbox.pod.clone(), sandbox.claim_uid.clone(), sandbox.claim.clone());
        match (sandbox.stage, live.map(|pod| &pod["metadata"]["annotations"][annotation::WAKE_UP])) {
            (Stage::Stopped, _) => {
                let is_done =
                    self.update(world.now, |state, files| state.unprepare(files, &claim_uid).is_ok());
                if is_done == Some(true) {
                    self.unprepared.insert(claim_uid);
                    self.sandboxes.remove(uid);
                    pod.is_some().then(|| world.remove(Kind::Pod, &name));
                }
                return;
            }
            (_, None) => sandbox.stage = Stage::Stopped,
            (Stage::Wanted | Stage::Failed, Some(woken))
                if sandbox.stage == Stage::Wanted || *woken != sandbox.woken_for =>
            {
                let is_reachable = self.plugin.as_ref().is_some_and(|plugin| plugin.state.is_registered());
                sandbox.woken_for = woken.clone();
                sandbox.stage = if is_reachable { Stage::Preparing } else { Stage::Failed };
                is_reachable.then(|| self.call_prepare(claim_uid, claim, world.now));
            }
            _ => return,
        }
        self.activity += 1;
    }

    pub fn call_prepare(&mut self, claim_uid: String, claim: Record, now: Timestamp) {
        self.unprepared.remove(&claim_uid);
        self.begin(claim_uid, claim, now);
    }

    fn begin(&mut self, claim_uid: String, claim: Record, now: Timestamp) {
        let begun = self.update(now, |state, _| state.begin_prepare(&claim_uid).expect("few are in flight"));
        if let Some(((ticket, known), plugin)) = begun.zip(self.plugin.as_mut()) {
            plugin.calls.push(Call { ticket, claim_uid, claim: known.unwrap_or(claim) });
        }
    }

    /// Tries to finish one Prepare, or with `times_out` ends it if it must wait.
    pub fn serve_call(&mut self, world: &mut Cluster, choice: usize, times_out: bool, retries_voided: bool) {
        let Some(plugin) = self.plugin.as_mut().filter(|plugin| !plugin.calls.is_empty()) else { return };
        let (position, now) = (choice % plugin.calls.len(), world.now);
        if plugin.state.wait_reason(plugin.calls[position].ticket, &plugin.calls[position].claim).is_some()
            && !times_out
        {
            return;
        }
        let call = plugin.calls.remove(position);
        let outcome =
            self.update(now, |state, files| state.finish_prepare(files, call.ticket, &call.claim, true));
        let is_prepared = matches!(outcome, Some(Outcome::Prepared(_)));
        match outcome {
            Some(Outcome::Wait(_)) if !times_out => {
                return self.plugin.iter_mut().for_each(|it| it.calls.push(call.clone()));
            }
            Some(Outcome::Wait(_)) => self
                .update(now, |state, _| state.stall(call.ticket, Some(call.claim.clone())))
                .unwrap_or_default(),
            Some(Outcome::Refused(_)) if retries_voided && call.claim.namespace == NAMESPACE => {
                return self.begin(call.claim_uid, call.claim, now);
            }
            _ => self.update(now, |state, _| state.end_prepare(call.ticket)).unwrap_or_default(),
        }
        if is_prepared {
            self.check_prepared(&call);
        }
        let waiting = self
            .sandboxes
            .iter_mut()
            .filter(|(_, it)| it.claim_uid == call.claim_uid && it.stage == Stage::Preparing);
        for (uid, sandbox) in waiting {
            sandbox.stage = if is_prepared { Stage::Running } else { Stage::Failed };
            if is_prepared
                && world.get(Kind::Pod, &sandbox.pod).is_some_and(|pod| pod["metadata"]["uid"] == *uid)
            {
                world.patch(Kind::Pod, &sandbox.pod, json!({"status": running_since(now)}));
            }
        }
    }

    fn check_prepared(&self, Call { claim, claim_uid, .. }: &Call) {
        let imex = Isolation::of_channel(self.files.specs[claim_uid]).imex_domain(&claim.domain);
        assert_eq!(claim.namespace, NAMESPACE, "invariant 7: {} prepared a stranger's claim", self.name);
        let serves =
            self.imex.process.iter().any(|it| it.seat.domain == imex && it.is_ready && !it.is_ending);
        assert!(
            serves || self.killed.contains(imex),
            "invariant 6: {} prepared a claim without its IMEX",
            self.name
        );
    }

    /// The plugin's look for claims that have vanished, for damaged records, and for a disk that has been mended.
    pub fn heal(&mut self, now: Timestamp) {
        let Some(state) = self.plugin.as_ref().map(|plugin| &plugin.state) else { return };
        let (claims, mark) = state.prepared_claims();
        let (has_doubts, is_mended) =
            (state.has_doubtful_claims(), state.prepare_error.is_some() && self.files.writes_left.is_none());
        for (uid, _) in claims.into_iter().filter(|_| has_doubts) {
            match self.sandboxes.values().find(|it| it.claim_uid == uid).map(|it| it.claim.clone()) {
                Some(claim) => self.mend(&uid, &claim, now),
                None => drop(self.update(now, |state, files| state.forget(files, &uid, mark))),
            }
        }
        is_mended.then(|| self.update(now, |state, _| state.prepare_error = None));
    }

    fn mend(&mut self, uid: &str, claim: &Record, now: Timestamp) {
        let (given, before) = (self.files.specs.get(uid).copied(), self.activity);
        let outcome = self.update(now, |state, files| state.mend(files, uid, claim, given));
        // A try that changes nothing is no reason for another round.
        if !matches!(outcome, Some(Ok(true))) {
            self.activity = before;
        }
    }

    pub fn reboot(&mut self, world: &mut Cluster) {
        self.kill_daemon(world.now);
        self.kill_plugin();
        self.boot += 1;
        self.files.specs.clear();
        for (uid, sandbox) in self.sandboxes.iter_mut().filter(|(_, it)| it.stage != Stage::Stopped) {
            sandbox.stage = Stage::Wanted;
            if world.get(Kind::Pod, &sandbox.pod).is_some_and(|pod| pod["metadata"]["uid"] == *uid) {
                world.patch(Kind::Pod, &sandbox.pod, json!({"status": {"conditions": null}}));
            }
        }
    }
}
