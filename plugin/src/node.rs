//! The plugin's shared state, and the tasks that run around it.

use std::sync::Arc;

use anyhow::Result;
use cliquet_service::cluster::Limiter;
use cliquet_service::driver::DriverRoot;
use cliquet_service::{cluster, probes, process, traces};
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch;
use tracing::info;

use crate::disk::Files;
use crate::metrics::Metrics;
use crate::nvidia::{self, NvidiaFiles};
use crate::state::NodeState;
use crate::{Settings, heal, inputs, publish};

/// Twice what kubelet allows itself, so that a node full of Pods never waits for us.
const CALLS_PER_SECOND: u32 = 100;
const CALLS_IN_FLIGHT: usize = 16;

pub(crate) struct Node {
    pub settings: Settings,
    pub client: Client,
    pub limiter: Limiter,
    pub files: Files,
    pub nvidia: NvidiaFiles,
    pub metrics: Metrics,
    state: watch::Sender<NodeState>,
}

impl Node {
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

/// Runs the plugin until it is told to stop. It leaves IMEX and all prepared claims as they are.
pub async fn run(settings: Settings) -> Result<()> {
    process::init_logs();
    traces::init("cliquet-plugin")?;
    let termination = process::termination()?;
    let files = Files {
        records: settings.own_folder().join("cliquet-claims"),
        specs: settings.cdi_folder.clone(),
        driver: DriverRoot(settings.driver_root.clone()),
    };
    let (prepared, boot_id) = (files.load()?, files.driver.read_proc("sys/kernel/random/boot_id")?);
    info!(node = settings.node, prepared = prepared.len(), "starting");
    let mut registry = probes::Registry::default();
    let node = Arc::new(Node {
        metrics: Metrics::register(&mut registry, &settings.node),
        nvidia: NvidiaFiles {
            own: settings.own_folder(),
            specs: settings.cdi_folder.clone(),
            boot_id: boot_id.trim().to_owned(),
        },
        client: cluster::connect().await?,
        limiter: Limiter::new(CALLS_PER_SECOND, CALLS_IN_FLIGHT),
        state: watch::Sender::new(NodeState::new(&settings.node, boot_id.trim(), prepared, Timestamp::now())),
        settings,
        files,
    });
    node.update(|state| state.is_host_managed = node.settings.host_imex_socket.is_some());
    if let Some(address) = node.settings.probes {
        let node = node.clone();
        probes::serve(address, registry, move || node.read(NodeState::readiness)).await?;
    }
    let background = async {
        tokio::join!(
            inputs::follow_fabric(&node),
            inputs::follow_ledger(&node),
            inputs::follow_imex(&node),
            heal::await_writable_files(&node),
            heal::forget_vanished_claims(&node),
            heal::mend_damaged_records(&node),
            publish::keep_fabric_node(&node),
            publish::keep_slice(&node),
        )
    };
    tokio::select! {
        result = nvidia::serve_unless_rival(&node) => return result,
        _ = background => {}
        signal = termination => info!(signal, "stopping"),
    }
    Ok(())
}
