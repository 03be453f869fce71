//! What the plugin and the daemon say to each other: one JSON object per line, on a Unix socket.
//!
//! The two are upgraded apart. Readers ignore unknown fields, so adding one needs no new [`VERSION`].

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::UnixStream;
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
    },
}

/// A node's place in a domain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The domain's uid.
    pub domain: String,
    /// The node's line in the node list.
    pub slot: u32,
    /// The length of that list.
    pub slots: u32,
}

/// From the daemon, on connecting and after every change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The request that this answers.
    pub request: u64,
    /// The daemon's address.
    pub address: IpAddr,
    /// What IMEX runs for.
    pub seat: Option<Seat>,
    /// How it is doing.
    pub health: Health,
}

/// How IMEX is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It does not run, for this reason.
    Idle(String),
    /// It is not ready yet, for this reason.
    Starting(String),
    /// It is ready, and connected to these slots.
    Ready(BTreeSet<u32>),
    /// It cannot run, has exited or does not answer, for this reason.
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
        let Some(line) = self.0.next().await.transpose()? else { return Ok(None) };
        let mut envelope: Value = serde_json::from_str(&line)?;
        let version = &envelope["version"];
        ensure!(
            *version == VERSION,
            "the other end speaks version {version} of the protocol, and we {VERSION}"
        );
        Ok(Some(serde_json::from_value(envelope["message"].take())?))
    }
}
