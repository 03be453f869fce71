use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cliquet_simulation::build::{Json, object};
use kube::Client;
use serde_json::Value;
use tokio::runtime::Runtime;

/// Generous, because it bounds only how long a failing test takes.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

type Undo = Box<dyn FnOnce(&Lab)>;

/// A namespace of its own in the lab. Dropping it removes all that was made, and waits until the nodes are free.
pub struct Lab {
    /// The namespace.
    pub namespace: String,
    /// The lab's folder.
    pub state: PathBuf,
    /// For calls that the methods here do not cover.
    pub client: Client,
    /// The runtime of that client.
    pub runtime: Runtime,
    undo: RefCell<Vec<Undo>>,
}

impl Lab {
    /// Connects, and makes a namespace.
    pub fn enter() -> Self {
        let state = std::env::var_os("LAB_STATE").expect("run this through ./dev test or ./dev run").into();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = runtime.block_on(cliquet_service::cluster::connect()).unwrap();
        let namespace =
            format!("test-{:x}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros());
        let lab = Self { namespace, state, client, runtime, undo: RefCell::default() };
        lab.try_create(&object("v1", "Namespace", &lab.namespace), false).unwrap();
        // The controller manager may get there first.
        let _ = lab.try_create(&object("v1", "ServiceAccount", "default"), false);
        lab.until("the service account exists", || lab.get("ServiceAccount", "default"));
        lab
    }

    /// Runs something when the test ends, however it ends.
    pub fn defer(&self, undo: impl FnOnce(&Self) + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// Polls until the probe gives something.
    #[track_caller]
    pub fn until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = probe() {
                return found;
            }
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
            std::thread::sleep(Duration::from_millis(50).max(start.elapsed() / 20));
        }
    }

    /// Polls until a condition holds.
    #[track_caller]
    pub fn wait(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.until(what, || condition().then_some(()));
    }

    /// Removes the namespace's workloads and Pods, and waits until no ledger lists a domain of it.
    pub fn clear(&self) {
        for kind in ["CronJob", "Job", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"] {
            self.delete_all(kind);
        }
        let is_listed = |ledger: &Value| {
            let mut entries =
                ["domains", "reservations"].into_iter().flat_map(|key| ledger["spec"][key].items());
            entries.any(|it| it["namespace"] == self.namespace)
        };
        self.wait("the Pods are gone", || self.list("Pod").is_empty() || (self.delete_all("Pod"), false).1);
        if self.list_in("cliquet-system", "Deployment").iter().any(|it| it.name() == "cliquet-allocator") {
            self.wait("the nodes are free", || !self.list("Clique").iter().any(is_listed));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for kinds in ["pods,computedomains,resourceclaims,fabricnodes", "events"] {
                eprintln!(
                    "{}",
                    self.try_run("kubectl", &["-n", &self.namespace, "get", "-o", "wide", kinds])
                        .unwrap_or_else(|it| it)
                );
            }
        }
        for undo in self.undo.take().into_iter().rev() {
            undo(self);
        }
        self.clear();
        self.delete("Namespace", &self.namespace);
    }
}
