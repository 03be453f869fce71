//! The text of IMEX's config, node list and hosts file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::protocol::Seat;

const NAME_PREFIX: &str = "nvl-";
const MAX_SLOTS: u32 = 1024;

/// Refuses a seat that would not stay plain text in the files.
pub(crate) fn check(seat: &Seat) -> Result<()> {
    let is_plain = seat.domain.chars().all(|c| c == '-' || c.is_ascii_alphanumeric());
    ensure!(is_plain && (1..=36).contains(&seat.domain.len()), "the domain {:?} is not a uid", seat.domain);
    ensure!(seat.slots <= MAX_SLOTS, "{} slots are more than the limit of {MAX_SLOTS}", seat.slots);
    ensure!(seat.slot < seat.slots, "slot {} is not in a node list of {}", seat.slot, seat.slots);
    Ok(())
}

/// With the uid in every name, a daemon of another domain is refused even at a reused address.
fn slot_name(domain: &str, slot: u32) -> String {
    format!("{NAME_PREFIX}{domain}-{slot:02}")
}

pub(crate) fn node_list(seat: &Seat) -> String {
    (0..seat.slots).map(|slot| slot_name(&seat.domain, slot) + "\n").collect()
}

pub(crate) fn config(folder: &Path, node_list: &Path, address: IpAddr) -> String {
    [
        "DAEMONIZE=0",
        "LOG_LEVEL=4",
        "LOG_FILE_NAME=",
        "LOG_USE_SYSLOG=0",
        &format!("STATS_FILE_NAME={}", folder.join("stats.log").display()),
        "SERVER_PORT=50000",
        &format!("IMEX_NODE_CONFIG_FILE={}", node_list.display()),
        "IMEX_WAIT_FOR_QUORUM=RECOVERY",
        "IMEX_NODE_DISCONNECTED_GRACE_TIME=-1",
        "IMEX_CMD_ENABLED=1",
        "IMEX_CMD_PORT=50005",
        &format!("IMEX_CMD_BIND_INTERFACE_IP={address}"),
        "IMEX_ENABLE_AUTH_ENCRYPTION=0",
        "",
    ]
    .join("\n")
}

/// The hosts file with these members in place of any earlier ones, and its other lines kept.
pub(crate) fn hosts(existing: &str, domain: &str, members: &BTreeMap<u32, IpAddr>) -> String {
    let is_ours =
        |line: &&str| line.split_whitespace().nth(1).is_some_and(|name| name.starts_with(NAME_PREFIX));
    let kept = existing.lines().filter(|line| !is_ours(line)).map(|line| format!("{line}\n"));
    kept.chain(members.iter().map(|(slot, address)| format!("{address}\t{}\n", slot_name(domain, *slot))))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_domain_replaces_the_old_ones_names_and_nothing_else() {
        let members = |address: &str| BTreeMap::from([(3, address.parse().unwrap())]);
        let first = hosts("127.0.0.1 localhost", "a", &members("10.0.0.1"));
        assert_eq!(hosts(&first, "b", &members("fd00::2")), "127.0.0.1 localhost\nfd00::2\tnvl-b-03\n");
        assert_eq!(hosts(&first, "a", &BTreeMap::new()), "127.0.0.1 localhost\n");
    }

    #[test]
    fn a_seat_cannot_smuggle_lines_or_fill_the_disk() {
        let seat = |domain: &str, slot, slots| check(&Seat { domain: domain.into(), slot, slots });
        assert!(seat("a", 17, 18).is_ok());
        assert!(
            seat("a\nevil", 0, 18).is_err() && seat("a", 18, 18).is_err() && seat("a", 0, u32::MAX).is_err()
        );
    }
}
