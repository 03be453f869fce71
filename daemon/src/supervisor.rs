//! Keeps IMEX as the latest request asks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use cliquet_service::backoff::Backoff;
use cliquet_service::driver::DriverRoot;
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use crate::control::Control;
use crate::imex::{Imex, remove_files, write_hosts};
use crate::pacer::Pacer;
use crate::protocol::{Desired, Health, Report, Request, Seat};
use crate::{Settings, files};

const RESTARTS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A run this long makes the next restart a quick one again.
const STABLE_RUN: Duration = Duration::from_secs(60);
/// A Pod may be waiting for the answer.
const CHECKS_WHILE_STARTING: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
const CHECKS_WHILE_CONNECTING: Backoff = Backoff::new(Duration::from_millis(50), STEADY_CHECK);
const STEADY_CHECK: Duration = Duration::from_secs(10);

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
        let (mut health, mut pacer) = (Health::Starting("IMEX is starting".to_owned()), Pacer::default());
        let mut checks = CHECKS_WHILE_STARTING;
        let mut check = Box::pin(examine(imex.control.clone(), checks.delay(), None));
        loop {
            self.report(Some(seat), health.clone());
            // Before it is ready, IMEX may have no handler yet and die of the signal.
            let is_starting = matches!(health, Health::Starting(_));
            let signal_at = pacer.due(Instant::now()).filter(|_| !is_starting);
            let pause = tokio::select! {
                reason = imex.exit() => bail!(reason),
                () = self.next_request() => {
                    let Some(wanted) = self.members(seat) else { break };
                    if wanted.iter().any(|(slot, address)| members.get(slot) != Some(address)) {
                        pacer.want();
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
                    pacer.sent(Instant::now());
                    checks = CHECKS_WHILE_CONNECTING;
                    checks.delay()
                }
                result = &mut check => {
                    if is_starting && result.is_ok() {
                        checks = CHECKS_WHILE_CONNECTING;
                    }
                    let is_whole = result.as_ref().is_ok_and(|connected| connected.len() + 1 >= members.len());
                    health = match result {
                        Ok(connected) => Health::Ready(connected),
                        Err(error) if is_starting => Health::Starting(format!("{error:#}")),
                        Err(error) => Health::Failed(format!("{error:#}")),
                    };
                    if is_whole { STEADY_CHECK } else { checks.delay() }
                }
            };
            let slot = (!matches!(health, Health::Starting(_))).then_some(seat.slot);
            check = Box::pin(examine(imex.control.clone(), pause, slot));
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

/// Checks after a pause that IMEX is ready, and given its slot, whom it reaches.
async fn examine(control: Control, pause: Duration, slot: Option<u32>) -> Result<BTreeSet<u32>> {
    sleep(pause).await;
    control.check_ready().await?;
    let Some(slot) = slot else { return Ok(BTreeSet::new()) };
    // This asks the peers too, so its failure says nothing against the local IMEX.
    Ok(control.connected(slot).await.unwrap_or_else(|error| {
        warn!(error = format!("{error:#}"), "cannot tell whom IMEX reaches");
        BTreeSet::new()
    }))
}
