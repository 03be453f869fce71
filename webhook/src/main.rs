//! `cliquet-webhook`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum_server::Handle;
use clap::Parser;
use cliquet_admission::Policy;
use cliquet_api::driver::Driver;
use cliquet_api::intent::GangScope;
use cliquet_api::names::DEFAULT_SCHEDULER;
use cliquet_api::workloads::Registry;
use cliquet_certs::managed::CertificateManager;
use cliquet_certs::{ServingCertificate, files};
use cliquet_service::{cluster, probes, process, traces};
use cliquet_webhook::metrics;
use cliquet_webhook::review::Settings;
use cliquet_webhook::server::{retiring, routes, serve};
use tracing::info;

/// An API server goes on using its open connections, and does not repeat a call whose connection closes under it.
const RETIREMENT: Duration = Duration::from_secs(3);

/// Gives Pods with an NVLink domain index their channel claim.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Where to serve HTTPS
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8443")]
    listen: SocketAddr,
    /// The certificate chain, in PEM; reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key", required_unless_present = "manage_certificates")]
    tls_cert: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Issue certificates instead, for the Secret, Service and webhook configuration of this name
    #[arg(long, value_name = "NAME", conflicts_with = "tls_cert")]
    manage_certificates: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics over HTTP
    #[arg(long, value_name = "ADDR")]
    probes: Option<SocketAddr>,
    /// Schedulers whose Pods the allocator places; others place their own
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_value = DEFAULT_SCHEDULER)]
    schedulers: Vec<String>,
    /// Further kinds of workload, as the chart's value workloadKinds
    #[arg(long, value_name = "JSON", default_value = "[]")]
    workload_kinds: Registry,
    /// Which segments start together where a Pod does not say: workload, replica or domain [default: by its kind]
    #[arg(long, value_name = "SCOPE")]
    gang: Option<GangScope>,
    /// Whose plugin runs on the GPU nodes: cliquet or nvidia
    #[arg(long, value_name = "NAME", default_value_t)]
    driver: Driver,
    /// Pod labels to copy into each admission's log line
    #[arg(long, value_delimiter = ',', value_name = "KEYS")]
    log_labels: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    process::init_logs();
    traces::init("cliquet-webhook")?;
    let termination = process::termination()?;

    let certificate = Arc::new(ServingCertificate::default());
    if let Some((chain, key)) = arguments.tls_cert.zip(arguments.tls_key) {
        files::follow(certificate.clone(), chain, key)?;
    } else if let Some(name) = &arguments.manage_certificates {
        tokio::spawn(CertificateManager::new(cluster::connect().await?, name, certificate.clone()).run());
    }

    let listener = probes::listen(arguments.listen)?;
    info!(address = %listener.local_addr()?, "listening");
    let tls = certificate.clone().server_config()?;
    if let Some(address) = arguments.probes {
        let metrics = metrics::registry(certificate.clone());
        let ready = move || certificate.is_loaded().then_some(()).ok_or("no certificate yet");
        probes::serve(address, probes::routes(metrics, ready))?;
    }

    let policy = Policy {
        schedulers: arguments.schedulers,
        workloads: arguments.workload_kinds,
        gang: arguments.gang,
        driver: arguments.driver,
    };
    let settings = Settings { policy, log_labels: arguments.log_labels, ..Settings::default() };
    let (handle, is_retiring) = (Handle::new(), Arc::new(AtomicBool::new(false)));
    let server = serve(listener, tls, retiring(routes(settings), is_retiring.clone()), handle.clone());
    tokio::spawn(async move {
        let signal = termination.await;
        is_retiring.store(true, Ordering::Relaxed);
        info!(signal, "stopping");
        tokio::time::sleep(RETIREMENT).await;
        handle.graceful_shutdown(Some(Duration::from_secs(5)));
    });
    Ok(server.await?)
}
