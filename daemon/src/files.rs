//! The text of IMEX's config, node list and hosts file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::Settings;
use crate::protocol::Seat;

pub(crate) const NODE_LIST: &str = "nodes.cfg";
pub(crate) const PEER_PORT: u16 = 50000;
pub(crate) const COMMAND_PORT: u16 = 50005;
const NAME_PREFIX: &str = "nvl-";
const MAX_SLOTS: u32 = 1024;

/// Refuses a seat that would not stay plain text in the files.
pub(crate) fn check(seat: &Seat) -> Result<()> {
    let is_plain = |text: &str| text.chars().all(|c| c == '-' || c.is_ascii_alphanumeric());
    ensure!(
        is_plain(&seat.domain) && (1..=36).contains(&seat.domain.len()),
        "the domain {:?} is not a uid",
        seat.domain
    );
    ensure!(
        is_plain(&seat.clique_hash) && seat.clique_hash.len() <= 16,
        "{:?} is not a short hash",
        seat.clique_hash
    );
    ensure!(seat.slots <= MAX_SLOTS, "{} slots are more than the limit of {MAX_SLOTS}", seat.slots);
    ensure!(seat.slot < seat.slots, "slot {} is not in a node list of {}", seat.slot, seat.slots);
    Ok(())
}

/// With this in every name, a daemon of another domain or clique is refused even at a reused address.
pub(crate) fn stem(seat: &Seat) -> String {
    format!("{}-{}", seat.domain, seat.clique_hash)
}

fn slot_name(stem: &str, slot: u32) -> String {
    format!("{NAME_PREFIX}{stem}-{slot:02}")
}

pub(crate) fn node_list(seat: &Seat) -> String {
    (0..seat.slots).map(|slot| slot_name(&stem(seat), slot) + "\n").collect()
}

/// The names of the files for mutual TLS, in the config's folder.
pub(crate) const TLS_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// `tls_domain` is the domain's uid, if it uses mutual TLS.
pub(crate) fn config(settings: &Settings, folder: &Path, tls_domain: Option<&str>) -> String {
    let (at, text) = (|name| folder.join(name).display().to_string(), str::to_owned);
    let mut lines = vec![
        ("DAEMONIZE", text("0")),
        ("LOG_LEVEL", text("4")),
        ("LOG_FILE_NAME", text("")),
        ("LOG_USE_SYSLOG", text("0")),
        ("STATS_FILE_NAME", at("stats.log")),
        ("SERVER_PORT", PEER_PORT.to_string()),
        ("IMEX_NODE_CONFIG_FILE", at(NODE_LIST)),
        ("IMEX_WAIT_FOR_QUORUM", settings.quorum.clone()),
        ("IMEX_NODE_DISCONNECTED_GRACE_TIME", settings.disconnect_grace.to_string()),
        ("IMEX_CMD_ENABLED", text("1")),
        ("IMEX_CMD_PORT", COMMAND_PORT.to_string()),
        ("IMEX_CMD_BIND_INTERFACE_IP", settings.address.to_string()),
        ("IMEX_ENABLE_AUTH_ENCRYPTION", u8::from(tls_domain.is_some()).to_string()),
    ];
    if let Some(domain) = tls_domain {
        let [authority, certificate, key] = TLS_FILES.map(at);
        lines.extend([
            ("IMEX_AUTH_ENCRYPTION_MODE", text("SSL_TLS")),
            ("IMEX_AUTH_SOURCE", text("FILE")),
            // The one name in every certificate of the domain.
            ("IMEX_SECURITY_TARGET_OVERRIDE", format!("{NAME_PREFIX}{domain}")),
            ("IMEX_SERVER_CERT_AUTH", authority.clone()),
            ("IMEX_SERVER_CERT", certificate.clone()),
            ("IMEX_SERVER_KEY", key.clone()),
            ("IMEX_CLIENT_CERT_AUTH", authority),
            ("IMEX_CLIENT_CERT", certificate),
            ("IMEX_CLIENT_KEY", key),
        ]);
    }
    lines.into_iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

/// The hosts file with these members in place of any earlier ones, and its other lines kept.
pub fn hosts(existing: &str, stem: &str, members: &BTreeMap<u32, IpAddr>) -> String {
    let is_ours =
        |line: &&str| line.split_whitespace().nth(1).is_some_and(|name| name.starts_with(NAME_PREFIX));
    let kept = existing.lines().filter(|line| !is_ours(line)).map(|line| format!("{line}\n"));
    kept.chain(members.iter().map(|(slot, address)| format!("{address}\t{}\n", slot_name(stem, *slot))))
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
        let seat = |domain: &str, slot, slots| {
            check(&Seat { domain: domain.into(), clique_hash: String::new(), slot, slots })
        };
        assert!(seat("a", 17, 18).is_ok());
        assert!(
            seat("a\nevil", 0, 18).is_err() && seat("a", 18, 18).is_err() && seat("a", 0, u32::MAX).is_err()
        );
    }
}
