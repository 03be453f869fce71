//! The stand-in for NVIDIA's IMEX control tool: `-q` for the local state, `-N -j` for the domain.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use cliquet_standin_imex::config::{Config, delay, resolve, setting};
use cliquet_standin_imex::wire::{Status, receive};
use serde_json::{Map, Value, json};
use tokio::net::{TcpStream, ToSocketAddrs, UnixStream};
use tokio::time::timeout;

/// For each peer that does not answer, one after another.
const PATIENCE: Duration = Duration::from_secs(6);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run()
        .await
        .inspect_err(|error| eprintln!("{error:#}"))
        .map_or(ExitCode::from(255), |()| ExitCode::SUCCESS)
}

async fn run() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    if setting("hang_ctl").is_some() {
        std::future::pending::<()>().await;
    }
    if let Some(path) =
        arguments.iter().find_map(|argument| argument.strip_prefix("--u=")).filter(|_| has("-q"))
    {
        let status: Status =
            receive(&mut UnixStream::connect(path).await.context("cannot reach IMEX")?).await?;
        println!("{}", status.state);
        return Ok(());
    }
    let config = Config::from_arguments(&arguments)?;
    let address = config.command.context("IMEX_CMD_ENABLED is not 1")?;
    if has("-q") {
        println!("{}", ask(address).await?.state);
    } else if has("-N") && has("-j") {
        delay("list_delay_ms").await?;
        println!("{}", domain_report(&config.nodes, address.port()).await?);
    } else {
        bail!("usage: nvidia-imex-ctl -c CONFIG (-q | -N -j), or -q --u=SOCKET");
    }
    Ok(())
}

async fn ask(address: impl ToSocketAddrs) -> Result<Status> {
    receive(&mut TcpStream::connect(address).await.context("cannot reach IMEX")?).await
}

/// Asks each line of the node list for its own row.
async fn domain_report(hosts: &[String], port: u16) -> Result<Value> {
    let (mut nodes, mut is_whole) = (Map::new(), true);
    for (id, host) in hosts.iter().enumerate() {
        let answer = async { timeout(PATIENCE, ask((resolve(host).await?, port))).await.ok()?.ok() };
        let (state, version, row) = match answer.await.filter(|status| status.id == id) {
            Some(status) => (status.state, "580.105.08", status.connections),
            None => ("UNAVAILABLE".to_owned(), "", vec!["INVALID".to_owned(); hosts.len()]),
        };
        is_whole &= row.iter().all(|state| state == "CONNECTED");
        let connections: Map<_, _> = (hosts.iter().zip(row).enumerate())
            .map(|(id, (host, state))| {
                (id.to_string(), json!({"host": host, "status": state, "changed": true}))
            })
            .collect();
        let node = json!({"status": state, "host": host, "connections": connections, "changed": true, "version": version});
        nodes.insert(id.to_string(), node);
    }
    let timestamp = SystemTime::UNIX_EPOCH.elapsed()?.as_secs().to_string();
    Ok(json!({"nodes": nodes, "timestamp": timestamp, "status": if is_whole { "UP" } else { "DEGRADED" }}))
}
