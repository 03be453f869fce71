//! The daemon's end of the socket.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::UnixListener;
use tokio::sync::watch;
use tracing::{debug, warn};

use crate::protocol::{Connection, Report, Request};

const MAX_CONNECTIONS: usize = 64;

/// Passes requests in and reports out for ever. Dropping it closes every connection.
pub async fn serve(
    listener: UnixListener,
    requests: watch::Sender<Request>,
    reports: watch::Receiver<Report>,
) {
    let (newest, mut count) = (AtomicU64::new(0), 0);
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    count += 1;
                    let (number, newest, requests) = (count, &newest, &requests);
                    // What a dead plugin left unread in its socket must not undo its successor's request.
                    let ask = move |request| {
                        if newest.fetch_max(number, Ordering::Relaxed) <= number {
                            requests.send_replace(request);
                        }
                    };
                    connections.push(converse(Connection::new(stream), ask, reports.clone()));
                }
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
    ask: impl Fn(Request),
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
                Some(request) => ask(request),
                None => return Ok(()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::ImexController;

    #[tokio::test]
    async fn invariant_6_an_earlier_plugins_request_cannot_follow_its_successors() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("socket");
        let (requests, mut asked) = watch::channel(Request::default());
        let (_reports, hear) =
            watch::channel(ImexController::new([127, 0, 0, 1].into(), String::new()).report());
        tokio::spawn(serve(UnixListener::bind(&socket).unwrap(), requests, hear));
        let mut old = Connection::open(&socket).await.unwrap();
        let mut new = Connection::open(&socket).await.unwrap();
        new.send(&Request { id: 2, ..Request::default() }).await.unwrap();
        asked.changed().await.unwrap();
        old.send(&Request { id: 1, ..Request::default() }).await.unwrap();
        // The server closes a connection on a line that is no request, and has by then read the one before.
        old.send(&"goodbye").await.unwrap();
        while let Ok(Some(Report { .. })) = old.receive().await {}
        assert_eq!(asked.borrow().id, 2);
    }
}
