//! The stand-in's messages: one JSON value per line. IMEX's own protocol is not public.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// What peers exchange on connecting.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The sender's line in the node list.
    pub id: usize,
    /// The sender's node list.
    pub nodes: Vec<String>,
}

/// What the command port answers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    /// The answering node's line in the node list.
    pub id: usize,
    /// `READY`, or another of IMEX's states.
    pub state: String,
    /// The state of the connection to each line of the node list.
    pub connections: Vec<String>,
}

/// Writes one message.
pub async fn send(stream: &mut impl Stream, message: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    stream.write_all(line.as_bytes()).await?;
    Ok(stream.flush().await?)
}

/// Reads the only message that a connection carries in this direction.
pub async fn receive<T: DeserializeOwned>(stream: &mut impl Stream) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}
