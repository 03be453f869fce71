//! A node's disk and its IMEX, which the plugin and the daemon act on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_api::resources::AllocationMode;
use cliquet_daemon::controller::{Contacts, Machine, Signal};
use cliquet_daemon::protocol::Seat;
use cliquet_plugin::state::Disk;
use cliquet_plugin::state::record::{Prepared, Record};
use jiff::Timestamp;

const SIGNAL_WINDOW: Duration = Duration::from_secs(5);

/// The plugin's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The records.
    pub records: Prepared,
    /// The channel in each claim's CDI file.
    pub specs: BTreeMap<String, u32>,
    /// How many more writes get through, if not all do.
    pub writes_left: Option<u8>,
}

impl Files {
    /// What a starting plugin finds.
    pub fn load(&self) -> Prepared {
        self.specs.keys().map(|uid| (uid.clone(), None)).chain(self.records.clone()).collect()
    }

    /// Whether anything of a claim is there.
    pub fn has(&self, uid: &str) -> bool {
        self.records.contains_key(uid) || self.specs.contains_key(uid)
    }

    fn write(&mut self) -> Result<&mut Self> {
        self.writes_left =
            self.writes_left.map(|left| left.checked_sub(1).context("the write fails")).transpose()?;
        Ok(self)
    }
}

impl Disk for &mut Files {
    fn save_record(&mut self, uid: &str, record: &Record) -> Result<()> {
        self.write().map(|files| drop(files.records.insert(uid.to_owned(), Some(record.clone()))))
    }

    fn remove_record(&mut self, uid: &str) -> Result<()> {
        self.write().map(|files| drop(files.records.remove(uid)))
    }

    fn save_spec(&mut self, uid: &str, _: AllocationMode, channel: u32) -> Result<String> {
        self.write()?.specs.insert(uid.to_owned(), channel);
        Ok(uid.to_owned())
    }

    fn remove_spec(&mut self, uid: &str) -> Result<()> {
        self.write().map(|files| _ = files.specs.remove(uid))
    }
}

/// One run of IMEX.
pub(super) struct Process {
    pub seat: Seat,
    /// The addresses that it read at its start or its last signal.
    pub members: BTreeMap<u32, IpAddr>,
    pub is_ready: bool,
    pub is_ending: bool,
    last_signal: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Imex {
    pub now: Timestamp,
    pub process: Option<Process>,
    pub written: Option<Contacts>,
    /// Whether a check of its state is under way, and a list of its peers.
    pub is_examined: bool,
    pub is_listing: bool,
}

impl Imex {
    pub fn end(&mut self) -> Option<Process> {
        (self.is_examined, self.is_listing) = (false, false);
        self.process.take()
    }

    fn members(&self) -> BTreeMap<u32, IpAddr> {
        self.written.as_ref().expect("IMEX needs its hosts file").members.clone()
    }
}

impl Machine for Imex {
    fn wait_reason(&mut self) -> Option<String> {
        None
    }

    fn write(&mut self, _: &Seat, contacts: &Contacts) -> Result<()> {
        self.written = Some(contacts.clone());
        Ok(())
    }

    fn start(&mut self, seat: &Seat, _: bool) -> Result<Timestamp> {
        let (seat, members) = (seat.clone(), self.members());
        let earlier = self.process.replace(Process {
            seat,
            members,
            is_ready: false,
            is_ending: false,
            last_signal: None,
        });
        assert!(earlier.is_none(), "invariant 2: a second IMEX was started on one node");
        Ok(self.now)
    }

    fn signal(&mut self, signal: Signal) {
        let (members, Some(process)) = (self.members(), &mut self.process) else { return };
        if signal != Signal::Reconnect {
            process.is_ending = true;
        } else if process.last_signal.is_none_or(|last| self.now >= last + SIGNAL_WINDOW) {
            (process.members, process.last_signal) = (members, Some(self.now));
        }
    }

    fn examine(&mut self) {
        self.is_examined = true;
    }

    fn list_peers(&mut self, _: u32) {
        self.is_listing = true;
    }

    fn clean_up(&mut self) {
        self.written = None;
    }
}
