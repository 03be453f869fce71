//! Starts the services and the tasks.

use std::sync::Arc;

use anyhow::Result;
use cliquet_service::cluster::Limiter;
use cliquet_service::driver::DriverRoot;
use cliquet_service::{cluster, probes, process, traces};
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::context::Context;
use crate::grpc;
use crate::host::disk::Files;
use crate::host::nvidia::NvidiaFiles;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::state::NodeState;
use crate::tasks::nvidia::{await_rival, clear_away, has_rival};
use crate::tasks::{heal, inputs, publish};

/// Twice what kubelet allows itself, so that a node full of Pods never waits for us.
const CALLS_PER_SECOND: u32 = 100;
const CALLS_IN_FLIGHT: usize = 16;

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
    let context = Arc::new(Context {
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
    context.update(|state| state.is_host_managed = context.settings.host_imex_socket.is_some());
    if let Some(address) = context.settings.probes {
        let context = context.clone();
        probes::serve(address, probes::routes(registry, move || context.read(NodeState::readiness)))?;
    }
    let background = async {
        tokio::join!(
            inputs::follow_fabric(&context),
            inputs::follow_ledger(&context),
            inputs::follow_imex(&context),
            heal::await_writable_files(&context),
            heal::forget_vanished_claims(&context),
            heal::mend_damaged_records(&context),
            publish::keep_fabric_node(&context),
            publish::keep_slice(&context),
        )
    };
    tokio::select! {
        result = serve_unless_rival(&context) => return result,
        _ = background => {}
        signal = termination => info!(signal, "stopping"),
    }
    Ok(())
}

/// Serves kubelet whenever NVIDIA's plugin does not. Both have one driver name, and would undo each other's work.
async fn serve_unless_rival(context: &Arc<Context>) -> Result<()> {
    loop {
        if has_rival(context).await {
            warn!("NVIDIA's ComputeDomain plugin runs on this node; standing aside until it stops");
            context.update(|state| state.stand_aside());
            grpc::unregister(context)?;
            await_rival(context, false).await;
        }
        let inherited = context.nvidia.load()?;
        if !inherited.is_empty() {
            info!(claims = inherited.len(), "honouring the claims that NVIDIA's driver prepared");
        }
        context.update(|state| state.take_over(inherited));
        tokio::select! {
            result = grpc::serve(context.clone()) => return result,
            () = await_rival(context, true) => {}
            never = clear_away(context) => match never {},
        }
    }
}
