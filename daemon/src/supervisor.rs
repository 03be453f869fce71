//! Runs the controller against the real node.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use cliquet_service::driver::DriverRoot;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use jiff::Timestamp;
use rcgen::KeyPair;
use rustix::process;
use tokio::sync::watch;
use tokio::time::sleep_until;
use tracing::{info, warn};

use crate::control::{Connections, Finding};
use crate::controller::{Contacts, ImexController, Machine, Signal};
use crate::firewall::Firewall;
use crate::imex::{Imex, remove_files, write_credentials, write_hosts};
use crate::protocol::{Report, Request, Seat};
use crate::{Settings, files, foreign_imex};

/// Runs until the sender of the requests is dropped, then stops IMEX.
pub struct Supervisor {
    controller: ImexController,
    node: Node,
    requests: watch::Receiver<Request>,
    reports: watch::Sender<Report>,
}

struct Node {
    settings: Settings,
    key: KeyPair,
    firewall: Option<Firewall>,
    imex: Option<Imex>,
    check: Option<BoxFuture<'static, Finding>>,
    listing: Option<BoxFuture<'static, Connections>>,
    is_stopping: bool,
}

impl Supervisor {
    /// A supervisor, the way to ask it, and the way to hear from it.
    pub fn new(settings: Settings) -> Result<(Self, watch::Sender<Request>, watch::Receiver<Report>)> {
        let key = KeyPair::generate()?;
        let controller = ImexController::new(settings.address, key.public_key_pem());
        let (reports, hear) = watch::channel(controller.report());
        let (ask, requests) = watch::channel(Request::default());
        let firewall = Firewall::guarding(settings.address);
        let mut node =
            Node { settings, key, firewall, imex: None, check: None, listing: None, is_stopping: false };
        // A daemon that was killed has left its files.
        node.clean_up();
        Ok((Self { controller, node, requests, reports }, ask, hear))
    }

    /// See the type.
    pub async fn run(self) {
        let Self { mut controller, mut node, mut requests, reports } = self;
        let mut is_open = true;
        loop {
            let wake_at = controller.act(&mut node, Instant::now());
            if controller.has_ended() {
                return;
            }
            publish(&reports, controller.report());
            tokio::select! {
                changed = requests.changed(), if is_open => match changed {
                    Ok(()) => controller.asked(requests.borrow_and_update().clone()),
                    Err(_) => {
                        is_open = false;
                        controller.close();
                    }
                },
                Some(outcome) = OptionFuture::from(node.imex.as_mut().map(Imex::exit)) => {
                    if std::mem::take(&mut node.is_stopping) {
                        info!(outcome, "stopped IMEX");
                    }
                    (node.imex, node.check, node.listing) = (None, None, None);
                    controller.exited(outcome, Instant::now(), Timestamp::now());
                }
                Some(finding) = OptionFuture::from(node.check.as_mut()) => {
                    node.check = None;
                    controller.found(finding, Instant::now());
                }
                Some(connections) = OptionFuture::from(node.listing.as_mut()) => {
                    node.listing = None;
                    controller.listed(connections, Instant::now());
                }
                Some(()) = OptionFuture::from(wake_at.map(|time| sleep_until(time.into()))) => {}
            }
        }
    }
}

fn publish(reports: &watch::Sender<Report>, report: Report) {
    reports.send_if_modified(|last| {
        if (&last.health, &last.doubt) != (&report.health, &report.doubt) {
            info!(domain_uid = report.seat.as_ref().map(|seat| &seat.domain), state = ?report.health, doubt = report.doubt, "IMEX");
        }
        std::mem::replace(last, report.clone()) != report
    });
}

impl Machine for Node {
    fn wait_reason(&mut self) -> Option<String> {
        let driver = DriverRoot(self.settings.driver_root.clone());
        let missing =
            ["nvidia-imex", "nvidia-imex-ctl"].into_iter().find_map(|name| driver.program(name).err());
        missing
            .map(|error| error.to_string())
            .or_else(|| foreign_imex::find(self.settings.host_proc.as_ref()?))
    }

    fn write(&mut self, seat: &Seat, contacts: &Contacts) -> Result<()> {
        let mut credentials = contacts.credentials.iter();
        (self.firewall.iter_mut())
            .try_for_each(|firewall| firewall.admit(contacts.members.values().copied()))
            .and_then(|()| write_hosts(&self.settings, &files::stem(seat), &contacts.members))
            .and_then(|()| {
                credentials
                    .try_for_each(|it| write_credentials(&self.settings, it, &self.key.serialize_pem()))
            })
            .inspect_err(|error| warn!(error = format!("{error:#}"), "cannot tell IMEX of its peers"))
    }

    fn start(&mut self, seat: &Seat, uses_tls: bool) -> Result<Timestamp> {
        self.imex = Some(Imex::start(&self.settings, seat, uses_tls)?);
        Ok(Timestamp::now())
    }

    fn signal(&mut self, signal: Signal) {
        let (number, news) = match signal {
            Signal::Reconnect => (process::Signal::USR1, "asking IMEX to look its peers up again"),
            Signal::Terminate => (process::Signal::TERM, "asking IMEX to stop"),
            Signal::Kill => (process::Signal::KILL, "IMEX did not stop in time; killing it"),
        };
        info!("{news}");
        self.is_stopping |= signal != Signal::Reconnect;
        self.imex.iter().for_each(|imex| imex.signal(number));
    }

    fn examine(&mut self) {
        self.check = self.imex.as_ref().map(|imex| imex.control.clone().examine().boxed());
    }

    fn list_peers(&mut self, slot: u32) {
        self.listing = self.imex.as_ref().map(|imex| imex.control.clone().list_peers(slot).boxed());
    }

    fn clean_up(&mut self) {
        let cleaned = write_hosts(&self.settings, "", &BTreeMap::new()).and(remove_files(&self.settings));
        if let Err(error) = cleaned.and(self.firewall.iter_mut().try_for_each(Firewall::remove)) {
            warn!(error = format!("{error:#}"), "cannot clean up after a domain");
        }
    }
}
