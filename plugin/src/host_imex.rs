//! The host's own `nvidia-imex` service, in the daemon's place.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cliquet_daemon::control::{Control, Finding};
use cliquet_daemon::protocol::{Desired, Health, Report};
use cliquet_service::driver::DriverRoot;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::node::Node;

const CONFIG: &str = "/etc/nvidia-imex/config.cfg";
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
    let ((health, doubt), seat) = match request.desired {
        Desired::NoFabric(reason) => ((Health::Idle(format!("no fabric: {reason}")), None), None),
        Desired::Idle => (ask(node, socket).await, None),
        Desired::Run { seat, .. } => (ask(node, socket).await, Some(seat)),
    };
    let is_well = matches!(health, Health::Ready(_) | Health::Idle(_));
    let report =
        Report { request: request.id, address, seat, health, doubt, since: None, public_key: String::new() };
    node.update(|state| state.daemon = Some(report));
    is_well
}

async fn ask(node: &Node, socket: &Path) -> (Health, Option<String>) {
    let (driver, host) = (&node.files.driver, node.settings.host_proc.as_deref().map(DriverRoot::of_host));
    let finding = match find_socket([driver].into_iter().chain(&host), socket) {
        Some(found) => Control::of_host(driver.clone(), &found).examine().await,
        None => Finding::Silent(format!("there is no socket there, nor where {CONFIG} says")),
    };
    let failed = |why| (Health::Failed(format!("the host's nvidia-imex service {why}")), None);
    match finding {
        Finding::Ready => (Health::Ready(BTreeSet::new()), None),
        Finding::Unknown(why) => (Health::Starting(why.clone()), Some(why)),
        Finding::NotReady(state) => failed(format!("says {state:?}")),
        Finding::Silent(why) => failed(format!("does not answer at {}: {why}", socket.display())),
    }
}

/// The socket that we were told of, or else the one that the service's config names, in any of these roots.
fn find_socket<'a>(roots: impl Iterator<Item = &'a DriverRoot> + Clone, told: &Path) -> Option<PathBuf> {
    let configs =
        roots.clone().filter_map(|root| std::fs::read_to_string(root.resolve(Path::new(CONFIG))?).ok());
    let configured = configs.filter_map(|text| {
        let named =
            text.lines().rev().find_map(|line| line.trim().strip_prefix("IMEX_CMD_UNIX_DOMAIN_PATH="));
        named.map(PathBuf::from)
    });
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    let mut paths = [told.to_owned()].into_iter().chain(configured);
    paths.find_map(|path| roots.clone().filter_map(|root| root.resolve(&path)).find(is_socket))
}

pub(crate) async fn follow(node: &Node) {
    loop {
        let pause = if check(node).await { WHILE_READY } else { OTHERWISE };
        let _ = timeout(pause, node.until(|state| state.request().is_some() && !state.is_answered())).await;
    }
}
