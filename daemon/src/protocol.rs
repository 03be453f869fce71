//! What the plugin and the daemon say to each other: one JSON object per line, on a Unix socket.
//!
//! The two are upgraded apart. Readers ignore unknown fields, so adding one needs no new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{SinkExt, StreamExt};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

/// The version that this build speaks.
pub const VERSION: u32 = 1;
/// Where the daemon listens by default.
pub const SOCKET: &str = "/run/cliquet/daemon.sock";

/// From the plugin. It stays in force until the next one, also when the plugin goes away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Differs from that of every earlier request.
    pub id: u64,
    /// What the daemon should do.
    pub desired: Desired,
}

/// What the daemon should do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Desired {
    /// Run nothing, because the node serves no domain.
    #[default]
    Idle,
    /// Run nothing, because the node has no fabric, for this reason.
    NoFabric(String),
    /// Run IMEX.
    Run {
        /// For this place in a domain. Any change to it restarts IMEX.
        seat: Seat,
        /// The other members' addresses, by slot.
        peers: BTreeMap<u32, IpAddr>,
        /// Present if the domain uses mutual TLS.
        #[serde(default)]
        credentials: Option<Credentials>,
    },
}

/// The public half of what IMEX needs for mutual TLS, in PEM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    /// The domain's CA.
    pub authority: String,
    /// This node's certificate, or empty if it has none yet.
    pub certificate: String,
    /// The key that it is for, which may be that of an earlier daemon.
    pub public_key: String,
}

/// A node's place in a domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seat {
    /// The domain's uid.
    pub domain: String,
    /// Tells apart the IMEX domains of a domain that spans cliques.
    #[serde(default)]
    pub clique_hash: String,
    /// The node's line in the node list.
    pub slot: u32,
    /// The length of that list.
    pub slots: u32,
}

/// From the daemon, on connecting and after every change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The request that this answers.
    pub request: u64,
    /// The daemon's address.
    pub address: IpAddr,
    /// What IMEX runs for.
    pub seat: Option<Seat>,
    /// How it is doing.
    pub health: Health,
    /// Why the control tool has not said whom a `Ready` IMEX is connected with, or how any other is doing.
    ///
    /// It is no variant of [`Health`], because readers of this version refuse one that they do not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<String>,
    /// When it last started or ended for that seat.
    #[serde(default)]
    pub since: Option<Timestamp>,
    /// The daemon's public key, in PEM. The private one never leaves it.
    #[serde(default)]
    pub public_key: String,
}

/// How IMEX is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It does not run, for this reason.
    Idle(String),
    /// It is not known to be ready, for this reason.
    Starting(String),
    /// It is ready, and connected to these slots.
    Ready(BTreeSet<u32>),
    /// It cannot run, has exited or is unwell, for this reason.
    Failed(String),
}

/// One end of the socket.
pub struct Connection(Framed<UnixStream, LinesCodec>);

impl Connection {
    /// Wraps an accepted stream.
    pub fn new(stream: UnixStream) -> Self {
        Self(Framed::new(stream, LinesCodec::new_with_max_length(1 << 20)))
    }

    /// Connects to a daemon.
    pub async fn open(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).await;
        Ok(Self::new(stream.with_context(|| format!("cannot reach the daemon at {}", socket.display()))?))
    }

    /// Sends a message.
    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.send(json!({"version": VERSION, "message": message}).to_string()).await?)
    }

    /// The next message, or `None` once the other end has closed. It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.0.next().await.transpose()?.map(|line| decode(&line)).transpose()
    }
}

/// The report of the daemon at a socket. Asking changes nothing.
pub async fn ask(socket: &Path, deadline: Duration) -> Result<Report> {
    let report = async { Connection::open(socket).await?.receive().await };
    timeout(deadline, report).await.context("the daemon does not answer")??.context("the daemon is stopping")
}

/// The message in one line.
pub fn decode<T: DeserializeOwned>(line: &str) -> Result<T> {
    let envelope: Value = serde_json::from_str(line)?;
    let version = &envelope["version"];
    ensure!(*version == VERSION, "the other end speaks version {version} of the protocol, and we {VERSION}");
    Ok(T::deserialize(&envelope["message"])?)
}
