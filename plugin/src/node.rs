//! The plugin's shared state, and the tasks that run around it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use cliquet_service::driver::DriverRoot;
use cliquet_service::files::create_folder;
use cliquet_service::{cluster, probes, process};
use kube::Client;
use tokio::sync::watch;
use tracing::info;

use crate::records::Records;
use crate::state::NodeState;
use crate::{Settings, inputs, kubelet, publish};

pub(crate) struct Node {
    pub settings: Settings,
    pub client: Client,
    pub driver: DriverRoot,
    pub records: Records,
    pub boot_id: String,
    pub tickets: AtomicU64,
    state: watch::Sender<NodeState>,
}

impl Node {
    /// Changes the state under its lock, and wakes those who wait on it.
    pub fn update<T>(&self, edit: impl FnOnce(&mut NodeState) -> T) -> T {
        let mut result = None;
        self.state.send_if_modified(|state| {
            let before = state.clone();
            result = Some(edit(state));
            state.derive();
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

/// Runs the plugin until it is told to stop. It leaves IMEX and all prepared claims as they are.
pub async fn run(settings: Settings) -> Result<()> {
    process::init_logs();
    let termination = process::termination()?;
    create_folder(&settings.cdi_folder)?;
    let records = Records(settings.own_folder().join("cliquet-claims"));
    let state = NodeState {
        node: settings.node.clone(),
        prepared: records.load()?,
        // The daemon outlives us, and its answer to an earlier plugin must not pass for one to us.
        next_request_id: SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros().try_into()?,
        ..NodeState::default()
    };
    info!(node = state.node, prepared = state.prepared.len(), "starting");
    let driver = DriverRoot(settings.driver_root.clone());
    let node = Arc::new(Node {
        client: cluster::connect().await?,
        boot_id: driver.read_proc("sys/kernel/random/boot_id")?.trim().to_owned(),
        tickets: AtomicU64::new(0),
        state: watch::Sender::new(state),
        settings,
        driver,
        records,
    });
    if let Some(address) = node.settings.probes {
        let node = node.clone();
        let ready =
            move || node.read(|state| state.is_registered).then_some(()).ok_or("not registered with kubelet");
        probes::serve(address, ready).await?;
    }
    let background = async {
        tokio::join!(
            inputs::follow_fabric(&node),
            inputs::follow_ledger(&node),
            inputs::follow_daemon(&node),
            inputs::forget_claims_of_earlier_boots(&node),
            publish::keep_fabric_node(&node),
            publish::keep_slice(&node),
        )
    };
    tokio::select! {
        result = kubelet::serve(node.clone()) => return result,
        _ = background => {}
        signal = termination => info!(signal, "stopping"),
    }
    Ok(())
}
