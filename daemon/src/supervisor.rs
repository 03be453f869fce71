//! Keeps IMEX as the latest request asks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use cliquet_service::backoff::Backoff;
use cliquet_service::driver::DriverRoot;
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use crate::imex::{Imex, remove_files, write_hosts};
use crate::monitor::{Monitor, STEADY_CHECK};
use crate::protocol::{Desired, Health, Report, Request, Seat};
use crate::{Settings, files};

const RESTARTS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A run this long makes the next restart a quick one again.
const STABLE_RUN: Duration = Duration::from_secs(60);

/// Runs until the sender of the requests is dropped, then stops IMEX.
pub struct Supervisor {
    settings: Settings,
    requests: watch::Receiver<Request>,
    request: Request,
    is_closing: bool,
    reports: watch::Sender<Report>,
}

impl Supervisor {
    /// A supervisor, the way to ask it, and the way to hear from it.
    pub fn new(settings: Settings) -> (Self, watch::Sender<Request>, watch::Receiver<Report>) {
        let health = Health::Starting("the daemon is starting".to_owned());
        let (reports, hear) =
            watch::channel(Report { request: 0, address: settings.address, seat: None, health });
        let (ask, requests) = watch::channel(Request::default());
        (Self { settings, requests, request: Request::default(), is_closing: false, reports }, ask, hear)
    }

    /// See the type.
    pub async fn run(mut self) {
        while !self.is_closing {
            match self.request.desired.clone() {
                Desired::Run { seat, .. } => self.serve(&seat).await,
                Desired::NoFabric(reason) => self.rest(Health::Idle(format!("no fabric: {reason}"))).await,
                Desired::Idle => {
                    let health = match DriverRoot(self.settings.driver_root.clone()).program("nvidia-imex") {
                        Ok(_) => Health::Idle("the node serves no domain".to_owned()),
                        Err(error) => Health::Failed(error.to_string()),
                    };
                    self.rest(health).await;
                }
            }
        }
    }

    async fn rest(&mut self, health: Health) {
        self.report(None, health);
        let _ = tokio::time::timeout(STEADY_CHECK, self.next_request()).await;
    }

    async fn next_request(&mut self) {
        match self.requests.changed().await {
            Ok(()) => self.request = self.requests.borrow_and_update().clone(),
            Err(_) => self.is_closing = true,
        }
    }

    /// All members' addresses, while this seat is still the one asked for.
    fn members(&self, seat: &Seat) -> Option<BTreeMap<u32, IpAddr>> {
        let Desired::Run { seat: wanted, peers } = &self.request.desired else { return None };
        // A peer's old address may have become ours, and IMEX finds its own slot by address.
        let others = peers.clone().into_iter().filter(|(_, address)| *address != self.settings.address);
        (wanted == seat && !self.is_closing)
            .then(|| others.chain([(seat.slot, self.settings.address)]).collect())
    }

    async fn serve(&mut self, seat: &Seat) {
        let mut restarts = RESTARTS;
        while let Some(members) = self.members(seat) {
            let started = Instant::now();
            let Err(error) = self.run_once(seat, members).await else { break };
            if started.elapsed() > STABLE_RUN {
                restarts.reset();
            }
            let retry = Instant::now() + restarts.delay();
            while self.members(seat).is_some() && Instant::now() < retry {
                self.report(Some(seat), Health::Failed(format!("{error:#}")));
                let _ = tokio::time::timeout_at(retry, self.next_request()).await;
            }
        }
        let cleaned = write_hosts(&self.settings, "", &BTreeMap::new()).and(remove_files(&self.settings));
        if let Err(error) = cleaned {
            warn!(error = format!("{error:#}"), "cannot clean up after a domain");
        }
    }

    /// Returns `Ok` once the seat is no longer wanted. A sick IMEX is reported but never stopped: jobs may live on.
    async fn run_once(&mut self, seat: &Seat, mut members: BTreeMap<u32, IpAddr>) -> Result<()> {
        files::check(seat)?;
        write_hosts(&self.settings, &seat.domain, &members)?;
        let mut imex = Imex::start(&self.settings, seat)?;
        let mut monitor = Monitor::new(Instant::now());
        let mut check = Box::pin(imex.control.clone().examine(Duration::ZERO, None));
        loop {
            self.report(Some(seat), monitor.health.clone());
            let signal_at = monitor.signal_due();
            let pause = tokio::select! {
                reason = imex.exit() => bail!(reason),
                () = self.next_request() => {
                    let Some(wanted) = self.members(seat) else { break };
                    if wanted.iter().any(|(slot, address)| members.get(slot) != Some(address)) {
                        monitor.peers_changed(Instant::now());
                    }
                    match write_hosts(&self.settings, &seat.domain, &wanted) {
                        Ok(()) => members = wanted,
                        Err(error) => warn!(error = format!("{error:#}"), "IMEX will miss its new peers"),
                    }
                    continue;
                }
                () = sleep_until(signal_at.unwrap_or_else(Instant::now)), if signal_at.is_some() => {
                    info!("asking IMEX to look its peers up again");
                    imex.signal(Signal::USR1);
                    monitor.signalled(Instant::now())
                }
                finding = &mut check => {
                    let peers = members.keys().copied().filter(|slot| *slot != seat.slot).collect();
                    monitor.found(finding, &peers, Instant::now())
                }
            };
            // The first news of Ready starts a Pod, and must not wait for the peers to answer.
            check =
                Box::pin(imex.control.clone().examine(pause, monitor.has_been_ready.then_some(seat.slot)));
        }
        imex.stop().await;
        Ok(())
    }

    fn report(&self, seat: Option<&Seat>, health: Health) {
        let report =
            Report { request: self.request.id, address: self.settings.address, seat: seat.cloned(), health };
        self.reports.send_if_modified(|last| {
            if last.health != report.health {
                info!(domain = seat.map(|seat| seat.domain.as_str()), state = ?report.health, "IMEX");
            }
            std::mem::replace(last, report.clone()) != report
        });
    }
}
