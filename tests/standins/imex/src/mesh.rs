//! Connections between peers.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::{resolve, setting};
use crate::wire::{Hello, receive, send};

/// The real one is reported to retry after 15 s, and then ever more slowly.
const REDIAL: Duration = Duration::from_secs(300);

/// This node's view of its domain.
pub struct Mesh {
    id: usize,
    nodes: Vec<String>,
    port: u16,
    connections: Mutex<Vec<&'static str>>,
}

impl Mesh {
    /// A mesh in which this node reaches only itself.
    pub fn new(id: usize, nodes: Vec<String>, port: u16) -> Arc<Self> {
        let mut connections = vec!["NEVER_CONNECTED"; nodes.len()];
        connections[id] = "CONNECTED";
        Arc::new(Self { id, nodes, port, connections: Mutex::new(connections) })
    }

    /// The state of the connection to each node.
    pub fn connections(&self) -> Vec<String> {
        let states = self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        states.iter().map(|state| (*state).to_owned()).collect()
    }

    /// Answers peers for ever.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mesh = self.clone();
            tokio::spawn(async move {
                match mesh.greet(&mut stream).await {
                    Ok(_) => until_closed(stream).await,
                    Err(error) => eprintln!("refused a peer: {error:#}"),
                }
            });
        }
    }

    /// Starts the outgoing connections. Dropping the result ends them.
    pub fn dial_all(self: &Arc<Self>) -> JoinSet<()> {
        let peers = (0..self.nodes.len()).filter(|peer| *peer != self.id);
        peers.map(|peer| self.clone().dial(peer)).collect()
    }

    /// Resolves the name only once, so a peer that joins or moves is missed until SIGUSR1.
    async fn dial(self: Arc<Self>, peer: usize) {
        if self.connections()[peer] == "CONNECTED" {
            self.set(peer, "INVALID");
        }
        let Some(address) = resolve(&self.nodes[peer]).await else { return };
        loop {
            if let Ok(Ok(stream)) = timeout(Duration::from_secs(2), self.connect(peer, address)).await {
                self.set(peer, "CONNECTED");
                eprintln!("connected to node {peer} at {address}");
                until_closed(stream).await;
                self.set(peer, "INVALID");
                eprintln!("lost node {peer}");
            }
            sleep(REDIAL).await;
        }
    }

    async fn connect(&self, peer: usize, address: IpAddr) -> Result<TcpStream> {
        let mut stream = TcpStream::connect((address, self.port)).await?;
        ensure!(self.greet(&mut stream).await? == peer, "another node answered");
        Ok(stream)
    }

    async fn greet(&self, stream: &mut TcpStream) -> Result<usize> {
        ensure!(setting("refuse_peers").is_none(), "told to refuse peers");
        send(stream, &Hello { id: self.id, nodes: self.nodes.clone() }).await?;
        let hello: Hello = receive(stream).await.context("no greeting")?;
        ensure!(hello.nodes == self.nodes, "its node list differs");
        Ok(hello.id)
    }

    fn set(&self, peer: usize, state: &'static str) {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)[peer] = state;
    }
}

async fn until_closed(mut stream: TcpStream) {
    // Nothing follows the greeting, so any result means that the peer is gone.
    let _ = stream.read_u8().await;
}
