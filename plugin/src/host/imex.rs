//! Asks the host's own `nvidia-imex` service how it is.

use std::collections::BTreeSet;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use cliquet_daemon::control::{Control, Finding};
use cliquet_daemon::protocol::Health;
use cliquet_service::driver::DriverRoot;

const CONFIG: &str = "/etc/nvidia-imex/config.cfg";

/// Its health, and why that is in doubt.
pub(crate) async fn ask(
    driver: &DriverRoot,
    host_proc: Option<&Path>,
    socket: &Path,
) -> (Health, Option<String>) {
    let host = host_proc.map(DriverRoot::of_host);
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
