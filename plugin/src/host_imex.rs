//! The host's own `nvidia-imex` service, in the daemon's place.

use std::collections::BTreeSet;
use std::time::Duration;

use cliquet_daemon::control::{Control, Finding};
use cliquet_daemon::protocol::{Desired, Health, Report};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::node::Node;

const WHILE_READY: Duration = Duration::from_secs(15);
/// A Pod may be waiting.
const OTHERWISE: Duration = Duration::from_secs(1);

/// One check at a time, so that no older answer replaces a newer one.
static TURN: Mutex<()> = Mutex::const_new(());

/// Asks it now, if IMEX is the host's, and answers the current request as a daemon would. It returns whether all is well.
pub(crate) async fn check(node: &Node) -> bool {
    let Some((socket, address)) = node.settings.host_imex_socket.as_ref().zip(node.settings.host_address)
    else {
        return true;
    };
    let _turn = TURN.lock().await;
    let request = node.read(|state| state.request().cloned()).unwrap_or_default();
    let ask = async || match Control::of_host(&node.files.driver, socket) {
        Ok(control) => control.examine(None).await,
        Err(error) => Finding::Silent(format!("{error:#}")),
    };
    let (health, seat) = match request.desired {
        Desired::NoFabric(reason) => (Health::Idle(format!("no fabric: {reason}")), None),
        desired => {
            let health = match ask().await {
                Finding::Ready(_) => Health::Ready(BTreeSet::new()),
                Finding::NotReady(state) => {
                    Health::Failed(format!("the host's nvidia-imex service says {state:?}"))
                }
                Finding::Silent(why) => Health::Failed(format!(
                    "the host's nvidia-imex service does not answer at {}: {why}",
                    socket.display()
                )),
            };
            (health, if let Desired::Run { seat, .. } = desired { Some(seat) } else { None })
        }
    };
    let is_well = !matches!(health, Health::Failed(_));
    let report =
        Report { request: request.id, address, seat, health, since: None, public_key: String::new() };
    node.update(|state| state.daemon = Some(report));
    is_well
}

pub(crate) async fn follow(node: &Node) {
    loop {
        let pause = if check(node).await { WHILE_READY } else { OTHERWISE };
        let _ = timeout(pause, node.until(|state| state.request().is_some() && !state.is_answered())).await;
    }
}
