use cliquet_service::cluster::Limiter;
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;

use crate::host::disk::Files;
use crate::host::nvidia::NvidiaFiles;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::state::NodeState;

pub struct Context {
    pub settings: Settings,
    pub client: Client,
    pub limiter: Limiter,
    pub files: Files,
    pub nvidia: NvidiaFiles,
    pub metrics: Metrics,
    pub state: watch::Sender<NodeState>,
}

impl Context {
    /// Changes the state under its lock, and wakes those who wait on it.
    pub fn update<T>(&self, edit: impl FnOnce(&mut NodeState) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|state| {
            let before = state.clone();
            result = Some(edit(state));
            state.derive(Timestamp::now());
            self.metrics.follow(state);
            *state != before
        });
        result.expect("the closure above always runs")
    }

    pub fn subscribe(&self) -> watch::Receiver<NodeState> {
        self.state.subscribe()
    }

    /// Returns once the state meets a condition.
    pub async fn until(&self, condition: impl FnMut(&NodeState) -> bool) {
        // It fails only without a sender, and we hold that.
        let _ = self.subscribe().wait_for(condition).await;
    }

    pub fn read<T>(&self, view: impl FnOnce(&NodeState) -> T) -> T {
        view(&self.state.borrow())
    }
}
