//! What a Pod's annotations ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::{Display, EnumString};

use crate::flags;
use crate::names::annotation::{
    CONTAINERS, EXCLUSIVE, EXPECTED_DURATION, GANG, INDEX, NODE, PLACEMENT, PREFIX, RECOVERY, SCOPE,
    SEGMENT_SIZE, SIZE, SPARES, UNTRACKED, WAIT_FOR_PEERS, WAKE_UP, WITHIN,
};
use crate::names::is_label_key;

/// The most segments that may start together.
pub const MAX_SEGMENTS: usize = 1024;

/// The most Pods that a group or a segment may declare.
pub const MAX_GROUP_SIZE: u32 = 10_000;

/// The most spares that a gang may keep in one rack.
pub const MAX_SPARES: u32 = 64;

/// The annotations that a Pod with the index may have beside it.
pub const USER_KEYS: [&str; 12] = [
    CONTAINERS,
    SCOPE,
    SIZE,
    EXCLUSIVE,
    EXPECTED_DURATION,
    GANG,
    PLACEMENT,
    RECOVERY,
    SEGMENT_SIZE,
    SPARES,
    WAIT_FOR_PEERS,
    WITHIN,
];

/// Who shares an index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// Every Pod of the namespace.
    #[default]
    Namespace,
    /// The Pods of one top-level owner.
    Workload,
    /// The Pods of one replica of that owner.
    Replica,
}

/// Which segments start together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum GangScope {
    /// All of one top-level owner.
    Workload,
    /// Those of one replica of that owner.
    Replica,
    /// Each starts alone.
    Domain,
}

/// What may be evicted after a fault. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum RecoveryPolicy {
    /// No Pod that runs.
    #[default]
    Wait,
    /// A Pod on a node that is out.
    Replace,
    /// The rest of its segment too, if their clique cannot heal.
    Move,
}

/// Who chooses a Pod's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Cliquet, for the whole group at once.
    Allocator,
    /// The Pod's scheduler, held to one clique by Pod affinity.
    Scheduler,
}

/// The parsed annotations of a Pod that opted in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    /// The domain index.
    pub index: i32,
    /// Who shares it.
    pub scope: Scope,
    /// The declared number of Pods in the group.
    pub size: Option<u32>,
    /// The number of Pods in each domain of a split workload.
    pub segment_size: Option<u32>,
    /// The containers that get the channel, if the Pod names them.
    pub containers: Option<Vec<String>>,
    /// The placement, if the Pod names one.
    pub placement: Option<Placement>,
    /// Whether containers wait until all members reach each other.
    pub waits_for_peers: bool,
    /// Which segments start together, if the Pod says.
    pub gang: Option<GangScope>,
    /// The node label of which its gang must share one value. An empty one overrules the chart's.
    pub within: Option<String>,
    /// Whether its gang wants its racks to itself, if the Pod says.
    pub is_exclusive: Option<bool>,
    /// What may be evicted after a fault, if the Pod says.
    pub recovery: Option<RecoveryPolicy>,
    /// How many further nodes its gang keeps in each of its racks, if the Pod says.
    pub spares: Option<u32>,
}

/// An annotation that cannot be honoured.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("annotation {} has the value {}, but {problem}", excerpt(.key), excerpt(.value))]
pub struct BadAnnotation {
    key: String,
    value: String,
    problem: String,
}

impl BadAnnotation {
    /// `problem` continues "annotation K has the value V, but".
    pub fn new(key: &str, value: impl ToString, problem: impl Into<String>) -> Self {
        Self { key: key.to_owned(), value: value.to_string(), problem: problem.into() }
    }
}

/// Quoted, escaped and cut short, because the message ends up in terminals and Events.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

impl Intent {
    /// Reads a Pod's annotations. It is `None` without the index, whatever else they hold.
    pub fn parse(annotations: Option<&BTreeMap<String, String>>) -> Result<Option<Self>, BadAnnotation> {
        let Some(annotations) = annotations.filter(|all| all.contains_key(INDEX)) else { return Ok(None) };
        let mut intent = Self::default();
        for (key, value) in annotations {
            intent.set(key, value.trim()).map_err(|problem| BadAnnotation::new(key, value, problem))?;
        }
        Ok(Some(intent))
    }

    /// Reads the annotations of a Pod that claims a hand-written ComputeDomain, and so has no index.
    pub fn parse_hand_written(annotations: Option<&BTreeMap<String, String>>) -> Result<Self, BadAnnotation> {
        let mut intent = Self::default();
        for (key, value) in annotations.into_iter().flatten() {
            let outcome = match key.as_str() {
                SCOPE | CONTAINERS => Err(format!("it has a meaning only beside {INDEX}")),
                WAIT_FOR_PEERS => Err("without the index it belongs on the ComputeDomain".to_owned()),
                _ => intent.set(key, value.trim()),
            };
            outcome.map_err(|problem| BadAnnotation::new(key, value, problem))?;
        }
        Ok(intent)
    }

    /// Whether two Pods that stand in the same place would get the same domain.
    pub fn names_domains_as(&self, other: &Self) -> bool {
        self.index == other.index
            && self.segment_size == other.segment_size
            && (self.scope == other.scope || self.segment_size.is_some())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        match (key, value) {
            (INDEX, _) => self.index = value.parse().or(Err("it must be a 32-bit decimal integer"))?,
            (SIZE, _) => self.size = Some(pod_count(value)?),
            (SEGMENT_SIZE, _) => self.segment_size = Some(pod_count(value)?),
            (CONTAINERS, _) => self.containers = Some(container_names(value)?),
            (SCOPE, "namespace") => self.scope = Scope::Namespace,
            (SCOPE, "workload") => self.scope = Scope::Workload,
            (SCOPE, "replica") => self.scope = Scope::Replica,
            (SCOPE, _) => return Err("it must be namespace, workload or replica".into()),
            (PLACEMENT, "allocator") => self.placement = Some(Placement::Allocator),
            (PLACEMENT, "scheduler") => self.placement = Some(Placement::Scheduler),
            (PLACEMENT, _) => return Err("it must be allocator or scheduler".into()),
            (WAIT_FOR_PEERS, _) => self.waits_for_peers = switch(value)?,
            (GANG, _) => self.gang = Some(value.parse().or(Err("it must be workload, replica or domain"))?),
            (WITHIN, _) if value.is_empty() || is_label_key(value) => self.within = Some(value.to_owned()),
            (WITHIN, _) => {
                return Err("it must be the key of a node label, such as topology.kubernetes.io/zone".into());
            }
            (EXCLUSIVE, _) => self.is_exclusive = Some(switch(value)?),
            (RECOVERY, _) => self.recovery = Some(value.parse().or(Err("it must be wait, replace or move"))?),
            (SPARES, _) => self.spares = Some(spare_count(value)?),
            (EXPECTED_DURATION, _) => drop(expected_duration(value)?),
            // Our own marks, which a copy of a running Pod carries.
            (NODE | WAKE_UP | UNTRACKED, _) => {}
            _ if key.starts_with(PREFIX) => {
                return Err(format!("that key is unknown; the valid ones are {}", USER_KEYS.join(", ")));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Whether an annotation is one that Cliquet reads.
pub fn is_our_key(key: &str) -> bool {
    key == INDEX || key.starts_with(PREFIX)
}

/// Whether the annotations of a hand-written ComputeDomain ask for its Pods to wait for their peers.
pub fn waits_for_peers(annotations: &BTreeMap<String, String>) -> Result<bool, BadAnnotation> {
    let Some(value) = annotations.get(WAIT_FOR_PEERS) else { return Ok(false) };
    switch(value.trim()).map_err(|problem| BadAnnotation::new(WAIT_FOR_PEERS, value, problem))
}

/// Reads that annotation's value, which counts on any Pod and so is no part of an [`Intent`].
pub fn expected_duration(value: &str) -> Result<Duration, &'static str> {
    let time = flags::duration(value.trim()).ok().filter(|time| !time.is_zero());
    time.ok_or(
        "it must be a time above 0 and up to a year, in hours, minutes or seconds, such as 6h or 1h30m",
    )
}

fn switch(value: &str) -> Result<bool, &'static str> {
    value.parse().or(Err("it must be true or false"))
}

fn pod_count(value: &str) -> Result<u32, String> {
    let count = value.parse().ok().filter(|count| (1..=MAX_GROUP_SIZE).contains(count));
    count.ok_or_else(|| format!("it must be a number of Pods from 1 to {MAX_GROUP_SIZE}"))
}

/// Reads a number of spares.
pub fn spare_count(value: &str) -> Result<u32, String> {
    let count = value.parse().ok().filter(|count| *count <= MAX_SPARES);
    count.ok_or_else(|| format!("it must be a number of nodes from 0 to {MAX_SPARES}"))
}

fn container_names(value: &str) -> Result<Vec<String>, &'static str> {
    let names: Vec<_> = value.split(',').map(|name| name.trim().to_owned()).collect();
    if names.iter().any(String::is_empty) {
        return Err("it must be container names separated by commas");
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Option<Intent>, BadAnnotation> {
        Intent::parse(Some(&pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()))
    }

    #[test]
    fn spellings_of_one_number_are_one_index() {
        for text in ["1", "01", "+1", " 1 ", "1\r\n"] {
            assert_eq!(parse(&[(INDEX, text)]).unwrap().unwrap().index, 1, "{text:?}");
        }
    }

    #[test]
    fn a_bad_value_is_refused_with_its_key_and_value() {
        let indexes = ["", "abc", "1.0", "0x1", "1_0", "2147483648", "١"].map(|text| (INDEX, text));
        let others = [
            (SIZE, "0"),
            (SIZE, "10001"),
            (SEGMENT_SIZE, "-4"),
            (SCOPE, "rack"),
            (CONTAINERS, "a,,b"),
            (WAIT_FOR_PEERS, "yes"),
            (GANG, "job"),
            (WITHIN, "zone=a"),
            (WITHIN, "a/b/c"),
            (EXCLUSIVE, "rack"),
        ];
        for (key, text) in indexes.into_iter().chain(others) {
            let message = parse(&[(INDEX, "0"), (key, text)]).unwrap_err().to_string();
            assert!(message.contains(key) && message.contains(&format!("{text:?}")), "{message}");
        }
    }

    #[test]
    fn an_unknown_key_is_refused_with_the_valid_ones() {
        let message = parse(&[(INDEX, "0"), ("cliquet.dev/size", "4")]).unwrap_err().to_string();
        assert!(message.contains("cliquet.dev/size") && message.contains(SIZE), "{message}");
    }

    #[test]
    fn a_huge_value_with_control_characters_gives_a_short_plain_message() {
        let message = parse(&[(INDEX, &"\x1b[2Jé".repeat(10_000))]).unwrap_err().to_string();
        assert!(message.len() < 400 && !message.contains('\x1b'), "{message}");
    }

    #[test]
    fn nothing_is_read_without_the_index() {
        assert_eq!(parse(&[(SIZE, "nonsense")]), Ok(None));
    }
}
