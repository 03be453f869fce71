//! Connections between peers.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::config::{delay, resolve, setting};
use crate::tls::Tls;
use crate::wire::{Hello, Stream, receive, send};

const REDIAL: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(8);

/// This node's view of its domain.
pub struct Mesh {
    id: usize,
    nodes: Vec<String>,
    port: u16,
    tls: Option<Tls>,
    connections: Mutex<Vec<&'static str>>,
}

impl Mesh {
    /// A mesh in which this node reaches only itself.
    pub fn new(id: usize, nodes: Vec<String>, port: u16, tls: Option<Tls>) -> Arc<Self> {
        let mut connections = vec!["NEVER_CONNECTED"; nodes.len()];
        connections[id] = "CONNECTED";
        Arc::new(Self { id, nodes, port, tls, connections: Mutex::new(connections) })
    }

    /// The state of the connection to each node.
    pub fn connections(&self) -> Vec<String> {
        let states = self.connections.lock().unwrap_or_else(PoisonError::into_inner);
        states.iter().map(|state| (*state).to_owned()).collect()
    }

    /// Answers peers for ever.
    pub async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let mesh = self.clone();
            tokio::spawn(async move {
                match mesh.welcome(stream).await {
                    Ok(stream) => until_closed(stream).await,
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
            let _ = delay("redial_delay_ms").await;
        }
    }

    async fn welcome(&self, stream: TcpStream) -> Result<Box<dyn Stream>> {
        let mut stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.accept(stream).await?),
            None => Box::new(stream),
        };
        self.greet(&mut stream).await?;
        Ok(stream)
    }

    async fn connect(&self, peer: usize, address: IpAddr) -> Result<Box<dyn Stream>> {
        let stream = TcpStream::connect((address, self.port)).await?;
        let mut stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => Box::new(tls.connect(stream).await?),
            None => Box::new(stream),
        };
        ensure!(self.greet(&mut stream).await? == peer, "another node answered");
        Ok(stream)
    }

    async fn greet(&self, stream: &mut impl Stream) -> Result<usize> {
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

/// Returns once the peer has closed the connection or fallen silent.
async fn until_closed(stream: Box<dyn Stream>) {
    let (mut from, mut to) = tokio::io::split(stream);
    let listen = async { while let Ok(Ok(_)) = timeout(SILENCE, from.read_u8()).await {} };
    let speak = async {
        sleep(HEARTBEAT).await;
        while to.write_u8(0).await.and(to.flush().await).is_ok() {
            sleep(HEARTBEAT).await;
        }
    };
    tokio::select! {
        () = listen => {}
        () = speak => {}
    }
}
