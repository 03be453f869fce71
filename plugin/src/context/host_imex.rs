//! The host's own `nvidia-imex` service, in the daemon's place.

use cliquet_daemon::protocol::{Desired, Health, Report};
use tokio::sync::Mutex;

use super::Context;
use crate::host::imex::ask;

/// One check at a time, so that no older answer replaces a newer one.
static TURN: Mutex<()> = Mutex::const_new(());

/// Asks it now, if IMEX is the host's, and answers the current request as a daemon would. It returns whether all is well.
pub(crate) async fn check(context: &Context) -> bool {
    let Some((socket, address)) =
        context.settings.host_imex_socket.as_ref().zip(context.settings.host_address)
    else {
        return true;
    };
    let _turn = TURN.lock().await;
    let request = context.read(|state| state.request().cloned()).unwrap_or_default();
    let ((health, doubt), seat) = match request.desired {
        Desired::NoFabric(reason) => ((Health::Idle(format!("no fabric: {reason}")), None), None),
        Desired::Idle => {
            (ask(&context.files.driver, context.settings.host_proc.as_deref(), socket).await, None)
        }
        Desired::Run { seat, .. } => {
            (ask(&context.files.driver, context.settings.host_proc.as_deref(), socket).await, Some(seat))
        }
    };
    let is_well = matches!(health, Health::Ready(_) | Health::Idle(_));
    let report =
        Report { request: request.id, address, seat, health, doubt, since: None, public_key: String::new() };
    context.update(|state| state.daemon = Some(report));
    is_well
}
