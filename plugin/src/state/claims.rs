//! The steps of Prepare and Unprepare. Each runs whole under the state's lock, unless the process dies.

use anyhow::{Result, ensure};
use cliquet_api::resources::AllocationMode;

use super::admission::Verdict;
use super::{NodeState, Ticket};
use crate::state::record::Record;

/// Far more than a node has Pods.
const MAX_WAITING: usize = 1024;

/// The node's files. Each call takes effect whole or not at all.
pub trait Disk {
    /// Stores a claim's record.
    fn save_record(&mut self, uid: &str, record: &Record) -> Result<()>;
    /// Removes it, if it exists.
    fn remove_record(&mut self, uid: &str) -> Result<()>;
    /// Stores a claim's CDI file, and returns the device's id.
    fn save_spec(&mut self, uid: &str, mode: AllocationMode, channel: u32) -> Result<String>;
    /// Removes it, if it exists.
    fn remove_spec(&mut self, uid: &str) -> Result<()>;
}

/// What came of trying to finish a Prepare.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// It is done, with this CDI device if the node is on the fabric.
    Prepared(Option<String>),
    /// It must wait, for this reason.
    Wait(String),
    /// Off the fabric no ledger vouches for the claim, so the caller must: its domain is hand-written, and in its namespace.
    Unvouched,
    /// It fails, for this reason.
    Refused(String),
}

impl NodeState {
    /// Begins a Prepare, and gives the claim's record if it has one.
    pub fn begin_prepare(&mut self, uid: &str) -> Result<(Ticket, Option<Record>)> {
        ensure!(self.preparing.len() < MAX_WAITING, "{MAX_WAITING} other claims are being prepared");
        self.next_ticket += 1;
        self.preparing.insert(self.next_ticket, uid.to_owned());
        self.stalled.remove(uid);
        Ok((self.next_ticket, self.prepared.get(uid).cloned().flatten()))
    }

    /// Why [`NodeState::finish_prepare`] would have to wait, if it would.
    pub fn wait_reason(&self, ticket: Ticket, claim: &Record) -> Option<String> {
        match self.admit(self.preparing.get(&ticket)?, claim) {
            Verdict::Wait(reason) => Some(reason),
            _ => None,
        }
    }

    /// Prepares the claim if it may be prepared now.
    pub fn finish_prepare(
        &mut self,
        mut disk: impl Disk,
        ticket: Ticket,
        claim: &Record,
        is_vouched: bool,
    ) -> Outcome {
        let Some(uid) = self.preparing.get(&ticket).cloned() else {
            return Outcome::Refused("it was unprepared meanwhile".to_owned());
        };
        let channel = match self.admit(&uid, claim) {
            Verdict::Channel(channel) => Some(channel),
            Verdict::NoChannel if is_vouched => None,
            Verdict::NoChannel => return Outcome::Unvouched,
            Verdict::Wait(reason) => return Outcome::Wait(reason),
            Verdict::Refuse(reason) => return Outcome::Refused(reason),
        };
        let record = self.record_of(claim, channel);
        // The record comes first and goes last, so that no crash leaves a channel that nothing accounts for.
        let saved = disk.save_record(&uid, &record).and_then(|()| {
            self.prepared.insert(uid.clone(), Some(record));
            channel.map(|channel| disk.save_spec(&uid, claim.mode, channel)).transpose()
        });
        match saved {
            Ok(device) => Outcome::Prepared(device),
            Err(error) => {
                Outcome::Wait(self.prepare_error.insert(format!("cannot prepare claims: {error:#}")).clone())
            }
        }
    }

    fn record_of(&self, claim: &Record, channel: Option<u32>) -> Record {
        Record {
            has_channel: channel.is_some(),
            channel: channel.unwrap_or_default(),
            boot_id: self.boot_id.clone(),
            clique: self.clique.clone(),
            ..claim.clone()
        }
    }

    /// The prepared claims whose record cannot be read.
    pub fn damaged_claims(&self) -> Vec<String> {
        self.prepared.iter().filter(|(_, record)| record.is_none()).map(|(uid, _)| uid.clone()).collect()
    }

    /// Writes a damaged record anew, if a repeated Prepare of the claim would, and says whether it did.
    ///
    /// Until then the claim may be of any domain, so the node can let none of them go. `given` is the channel in its
    /// CDI file, which a ledger that was rebuilt meanwhile does not know.
    pub fn mend(
        &mut self,
        mut disk: impl Disk,
        uid: &str,
        claim: &Record,
        given: Option<u32>,
    ) -> Result<bool> {
        let (Some(None), Verdict::Channel(channel)) = (self.prepared.get(uid), self.admit(uid, claim)) else {
            return Ok(false);
        };
        let given = given.unwrap_or(channel);
        ensure!(given == channel, "its containers have channel {given}, and the ledger says {channel}");
        let record = self.record_of(claim, Some(channel));
        disk.save_record(uid, &record)?;
        self.prepared.insert(uid.to_owned(), Some(record));
        Ok(true)
    }

    /// Notes that a Prepare has run out of time, so that its Pod is woken once it could succeed.
    pub fn stall(&mut self, ticket: Ticket, claim: Option<Record>) {
        let Some(uid) = self.preparing.remove(&ticket) else { return };
        match claim {
            Some(claim) if self.stalled.len() < MAX_WAITING => drop(self.stalled.insert(uid, claim)),
            // It waited for the API server, which takes this news just when it is back.
            _ => self.is_unblocked = true,
        }
    }

    /// Ends a Prepare, however it went.
    pub fn end_prepare(&mut self, ticket: Ticket) {
        self.preparing.remove(&ticket);
    }

    /// Voids every Prepare of the claim that is in flight, and says whether it was prepared.
    pub fn unprepare(&mut self, mut disk: impl Disk, uid: &str) -> Result<bool> {
        self.preparing.retain(|_, claim| claim != uid);
        self.stalled.remove(uid);
        disk.remove_spec(uid)?;
        disk.remove_record(uid)?;
        Ok(self.prepared.remove(uid).is_some() | self.inherited.remove(uid).is_some())
    }

    /// How many claims are prepared, by us or by NVIDIA's plugin.
    pub(crate) fn claim_count(&self) -> usize {
        self.prepared.len() + self.inherited.len()
    }

    /// Whether a claim waits for something, so that its end is worth looking out for.
    pub(crate) fn is_awaited(&self) -> bool {
        !self.preparing.is_empty() || !self.stalled.is_empty()
    }

    /// Whether a prepared claim keeps the node from others, or is in doubt.
    pub fn has_doubtful_claims(&self) -> bool {
        let is_staying =
            |record: &Record| self.listing(record).is_some_and(|member| member.leaving.is_none());
        let is_sound = |it: &Record| it.boot_id == self.boot_id && (!it.has_channel || is_staying(it));
        !self.prepared.values().all(|record| record.as_ref().is_some_and(is_sound))
    }

    /// The prepared claims, each with whether it is from an earlier boot, and a mark for [`NodeState::forget`].
    pub fn prepared_claims(&self) -> (Vec<(String, bool)>, Ticket) {
        let is_old = |record: &Option<Record>| record.as_ref().is_some_and(|it| it.boot_id != self.boot_id);
        (self.prepared.iter().map(|(uid, record)| (uid.clone(), is_old(record))).collect(), self.next_ticket)
    }

    /// Unprepares a claim that was found to have no Pod and no process, unless a Prepare has come since the mark.
    pub fn forget(&mut self, disk: impl Disk, uid: &str, mark: Ticket) -> Result<bool> {
        let is_untouched = self.next_ticket == mark && !self.preparing.values().any(|claim| claim == uid);
        if is_untouched { self.unprepare(disk, uid) } else { Ok(false) }
    }
}
