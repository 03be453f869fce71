//! Feeds the state from NVML, the ledger and the daemon.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cliquet_api::resources::{Clique, DriverFacts, FabricState};
use cliquet_daemon::protocol::{Connection, ask};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::watch;
use cliquet_service::driver::DriverRoot;
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::Config;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cdi::channel_count;
use crate::fabric::judge;
use crate::fabric::reader::Reader;
use crate::host_imex;
use crate::node::Node;
use crate::runtime::containerd_cdi;
use crate::state::NodeState;
use crate::toolkit::channel_leak;

/// A fabric that takes longer to register is stuck, and a GPU cannot be reset while NVML is loaded.
const REGISTERS_WITHIN: Duration = Duration::from_secs(5 * 60);
/// How often the daemon must show that it is alive, and how long it may take over that.
const PULSE: Duration = Duration::from_secs(10);

pub(crate) fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

pub(crate) async fn follow_fabric(node: &Node) {
    let (mut reader, mut last) = (Reader::new(node.files.driver.clone()), None);
    let mut registering_since = None;
    loop {
        let survey = reader.survey().await;
        let driver = DriverFacts {
            version: survey.as_ref().map(|survey| survey.driver_version.clone()).unwrap_or_default(),
            channel_count: channel_count(&node.files.driver),
            containerd_cdi: node.settings.host_proc.as_deref().and_then(containerd_cdi),
        };
        let leak = node.settings.host_proc.as_deref().and_then(|it| channel_leak(&DriverRoot::of_host(it).0));
        let reading = judge(survey);
        let state = reading.health.state;
        if last.replace(reading.clone()).as_ref() != Some(&reading) {
            info!(?state, reason = reading.health.reason, clique = reading.clique, "fabric");
        }
        node.update(|state| {
            (state.reading, state.driver, state.channel_leak) = (Some(reading), driver, leak)
        });
        registering_since =
            (state == FabricState::Registering).then(|| registering_since.unwrap_or_else(Instant::now));
        if matches!(state, FabricState::Healthy | FabricState::Absent) {
            sleep(Duration::from_secs(15)).await;
        } else if registering_since.is_some_and(|since| since.elapsed() < REGISTERS_WITHIN) {
            sleep(Duration::from_millis(250)).await;
        } else {
            sleep(Duration::from_secs(1)).await;
            let _ = timeout(Duration::from_secs(2), node.until(NodeState::is_awaited)).await;
        }
    }
}

/// Watches the ledger of the node's clique, and no other.
pub(crate) async fn follow_ledger(node: &Node) {
    loop {
        node.until(|state| !state.clique().is_empty()).await;
        let clique = node.read(|state| state.clique().to_owned());
        let mut changes = watch(Api::all(node.client.clone()), named(&clique), |ledger: Clique| ledger.spec);
        loop {
            let ledger = tokio::select! {
                Some(change) = changes.next() => change.into_single().unwrap_or_default(),
                () = node.until(|state| state.clique() != clique) => break,
            };
            node.update(|state| state.ledger = (state.clique() == clique).then_some(ledger));
        }
    }
}

pub(crate) async fn follow_imex(node: &Node) {
    if node.settings.host_imex_socket.is_some() {
        return host_imex::follow(node).await;
    }
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(500));
    let mut last_error = String::new();
    loop {
        let Err(error) = tokio::select! {
            ended = converse(node) => ended,
            ended = take_pulse(node) => ended,
        };
        if node.update(|state| state.daemon.take()).is_some() {
            backoff.reset();
        }
        let error = format!("{error:#}");
        if error != last_error {
            warn!(error, "no connection to the daemon");
        }
        last_error = error;
        sleep(backoff.delay()).await;
    }
}

/// A daemon that hangs keeps its connection open, and its last report would stand for ever.
async fn take_pulse(node: &Node) -> Result<Infallible> {
    loop {
        sleep(PULSE).await;
        ask(&node.settings.daemon_socket, PULSE).await?;
    }
}

async fn converse(node: &Node) -> Result<Infallible> {
    let mut connection = Connection::open(&node.settings.daemon_socket).await?;
    let mut sent = None;
    loop {
        tokio::select! {
            report = connection.receive() => {
                let report = report?.context("it closed the connection")?;
                node.update(|state| state.daemon = Some(report));
            }
            () = node.until(|state| state.request().is_some() && state.request() != sent.as_ref()) => {
                sent = node.read(|state| state.request().cloned());
                connection.send(&sent).await?;
            }
        }
    }
}
