//! Feeds the state from NVML, the ledger and the daemon.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use cliquet_api::resources::{Clique, DriverFacts, FabricState};
use cliquet_daemon::protocol::{Connection, ask};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{named, watch};
use cliquet_service::driver::DriverRoot;
use futures::StreamExt;
use kube::Api;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::context::Context;
use crate::context::host_imex;
use crate::host::cdi::channel_count;
use crate::host::fabric::Reader;
use crate::host::fabric::judge;
use crate::host::runtime::containerd_cdi;
use crate::host::toolkit::channel_leak;
use crate::state::NodeState;

/// A fabric that takes longer to register is stuck, and a GPU cannot be reset while NVML is loaded.
const REGISTERS_WITHIN: Duration = Duration::from_secs(5 * 60);
/// How often the daemon must show that it is alive, and how long it may take over that.
const PULSE: Duration = Duration::from_secs(10);

/// How often the host's IMEX is asked.
const ASK_WHILE_READY: Duration = Duration::from_secs(15);
/// A Pod may be waiting.
const ASK_OTHERWISE: Duration = Duration::from_secs(1);

pub(crate) async fn follow_fabric(context: &Context) {
    let (mut reader, mut last) = (Reader::new(context.files.driver.clone()), None);
    let mut registering_since = None;
    loop {
        let survey = reader.survey().await;
        let driver = DriverFacts {
            version: survey.as_ref().map(|survey| survey.driver_version.clone()).unwrap_or_default(),
            channel_count: channel_count(&context.files.driver),
            containerd_cdi: context.settings.host_proc.as_deref().and_then(containerd_cdi),
        };
        let leak =
            context.settings.host_proc.as_deref().and_then(|it| channel_leak(&DriverRoot::of_host(it).0));
        let reading = judge(survey);
        let state = reading.health.state;
        if last.replace(reading.clone()).as_ref() != Some(&reading) {
            info!(?state, reason = reading.health.reason, clique = reading.clique, "fabric");
        }
        context.update(|state| {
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
            let _ = timeout(Duration::from_secs(2), context.until(NodeState::is_awaited)).await;
        }
    }
}

/// Watches the ledger of the node's clique, and no other.
pub(crate) async fn follow_ledger(context: &Context) {
    loop {
        context.until(|state| !state.clique().is_empty()).await;
        let clique = context.read(|state| state.clique().to_owned());
        let mut changes =
            watch(Api::all(context.client.clone()), named(&clique), |ledger: Clique| ledger.spec);
        loop {
            let ledger = tokio::select! {
                Some(change) = changes.next() => change.into_single().unwrap_or_default(),
                () = context.until(|state| state.clique() != clique) => break,
            };
            context.update(|state| state.ledger = (state.clique() == clique).then_some(ledger));
        }
    }
}

pub(crate) async fn follow_imex(context: &Context) {
    if context.settings.host_imex_socket.is_some() {
        return follow_host_imex(context).await;
    }
    let mut backoff = Backoff::steady(Duration::from_millis(50), Duration::from_millis(500));
    let mut last_error = String::new();
    loop {
        let Err(error) = tokio::select! {
            ended = converse(context) => ended,
            ended = take_pulse(context) => ended,
        };
        if context.update(|state| state.daemon.take()).is_some() {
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

async fn follow_host_imex(context: &Context) {
    loop {
        let pause = if host_imex::check(context).await { ASK_WHILE_READY } else { ASK_OTHERWISE };
        let _ =
            timeout(pause, context.until(|state| state.request().is_some() && !state.is_answered())).await;
    }
}

/// A daemon that hangs keeps its connection open, and its last report would stand for ever.
async fn take_pulse(context: &Context) -> Result<Infallible> {
    loop {
        sleep(PULSE).await;
        ask(&context.settings.daemon_socket, PULSE).await?;
    }
}

async fn converse(context: &Context) -> Result<Infallible> {
    let mut connection = Connection::open(&context.settings.daemon_socket).await?;
    let mut sent = None;
    loop {
        tokio::select! {
            report = connection.receive() => {
                let report = report?.context("it closed the connection")?;
                context.update(|state| state.daemon = Some(report));
            }
            () = context.until(|state| state.request().is_some() && state.request() != sent.as_ref()) => {
                sent = context.read(|state| state.request().cloned());
                connection.send(&sent).await?;
            }
        }
    }
}
