//! Feeds the state from NVML, the ledger and the daemon.

use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_api::resources::{Clique, DriverFacts, FabricState};
use cliquet_daemon::protocol::Connection;
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::watch;
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::Config;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cdi::channel_count;
use crate::fabric::{Reader, judge};
use crate::host_imex;
use crate::node::Node;
use crate::runtime::containerd_cdi;
use crate::state::NodeState;

pub(crate) fn named(name: &str) -> Config {
    Config::default().fields(&format!("metadata.name={name}"))
}

pub(crate) async fn follow_fabric(node: &Node) {
    let (mut reader, mut last) = (Reader::new(node.files.driver.clone()), None);
    loop {
        let survey = reader.survey().await;
        let driver = DriverFacts {
            version: survey.as_ref().map(|survey| survey.driver_version.clone()).unwrap_or_default(),
            channel_count: channel_count(&node.files.driver),
            containerd_cdi: node.settings.host_proc.as_deref().and_then(containerd_cdi),
        };
        let reading = judge(survey);
        let state = reading.health.state;
        if last.replace(reading.clone()).as_ref() != Some(&reading) {
            info!(?state, reason = reading.health.reason, clique = reading.clique, "fabric");
        }
        node.update(|state| (state.reading, state.driver) = (Some(reading), driver));
        if matches!(state, FabricState::Healthy | FabricState::Absent) {
            sleep(Duration::from_secs(15)).await;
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
        let Err(error) = converse(node).await;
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

async fn converse(node: &Node) -> Result<std::convert::Infallible> {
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
