//! The stand-in for NVIDIA's IMEX control tool: `-q` for the local state, `-N -j` for the domain.

use anyhow::{Context, Result, bail};
use cliquet_standin_imex::config::{Config, setting};
use cliquet_standin_imex::wire::{Status, receive};
use serde_json::{Map, Value, json};
use tokio::net::{TcpStream, UnixStream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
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
    let mut stream = TcpStream::connect(address).await.context("cannot reach IMEX")?;
    let status: Status = receive(&mut stream).await?;
    if has("-q") {
        println!("{}", status.state);
    } else if has("-N") && has("-j") {
        println!("{}", domain_report(&config.nodes, &status));
    } else {
        bail!("usage: nvidia-imex-ctl -c CONFIG (-q | -N -j), or -q --u=SOCKET");
    }
    Ok(())
}

/// Only the local node's row has connections; the real tool also asks the peers for theirs.
fn domain_report(nodes: &[String], status: &Status) -> Value {
    let rows = || nodes.iter().zip(&status.connections).enumerate();
    let connections: Map<_, _> =
        rows().map(|(id, (host, state))| (id.to_string(), json!({"host": host, "status": state}))).collect();
    let report: Map<_, _> = rows()
        .map(|(id, (host, state))| {
            let node = match state.as_str() {
                _ if id == status.id => {
                    json!({"host": host, "status": status.state, "connections": connections})
                }
                "CONNECTED" => json!({"host": host, "status": "READY", "connections": {}}),
                _ => json!({"host": host, "status": "UNAVAILABLE", "connections": {}}),
            };
            (id.to_string(), node)
        })
        .collect();
    let whole = status.connections.iter().all(|state| state == "CONNECTED");
    json!({"status": if whole { "UP" } else { "DEGRADED" }, "nodes": report})
}
