//! The daemon's end of the socket.

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::protocol::{Connection, Report, Request};

/// Passes requests in and reports out for ever. Dropping it closes every connection.
pub async fn serve(
    listener: UnixListener,
    requests: watch::Sender<Request>,
    reports: watch::Receiver<Report>,
) {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => connections.push(converse(Connection::new(stream), &requests, reports.clone())),
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
            },
            Some(result) = connections.next() => match result {
                Ok(()) => debug!("a connection closed"),
                Err(error) => warn!(error = format!("{error:#}"), "dropped a connection; IMEX is left as it is"),
            },
        }
    }
}

async fn converse(
    mut connection: Connection,
    requests: &watch::Sender<Request>,
    mut reports: watch::Receiver<Report>,
) -> Result<()> {
    reports.mark_changed();
    loop {
        tokio::select! {
            changed = reports.changed() => {
                changed?;
                let report = reports.borrow_and_update().clone();
                connection.send(&report).await?;
            }
            received = connection.receive() => match received? {
                Some(request) => drop(requests.send_replace(request)),
                None => return Ok(()),
            },
        }
    }
}
