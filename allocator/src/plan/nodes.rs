//! Our labels, our taint and our Events on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cliquet_api::names::label;
use cliquet_api::resources::{FabricNodeStatus, FabricState, ImexState, SHARED_DOMAIN};

use super::group::Memory;
use super::notices::{Obstacle, listed};
use super::round::Round;
use super::{Topic, Write, writes};
use crate::cluster::Host;
use crate::model::{Key, Kind, Node};

const CORRECT_AGAIN_AFTER: Duration = Duration::from_secs(10 * 60);

impl Round<'_> {
    /// Corrects these nodes and all reserved ones. It returns those that have the taint or should.
    pub fn keep_nodes<'n>(
        &mut self,
        names: impl Iterator<Item = &'n String>,
        memories: &'n BTreeMap<Key, Memory>,
    ) -> BTreeSet<String> {
        let mut wanted: BTreeMap<&String, Option<&str>> = names.map(|name| (name, None)).collect();
        let reserved = memories.values().flat_map(|memory| &memory.reserved);
        wanted.extend(reserved.map(|(node, uid)| (node, Some(uid.as_str()))));
        let mut tainted = BTreeSet::new();
        for (name, wanted) in wanted {
            let Some((host, node)) =
                self.cluster.hosts.get(name).and_then(|it| Some((it, it.node.as_ref()?)))
            else {
                continue;
            };
            // A group further up the queue has taken the node in this plan.
            let wanted = wanted.filter(|uid| {
                host.is_shared() || self.marks.get(&host.id).is_none_or(|mark| mark.uid == *uid)
            });
            let actual = host.reserved_for();
            if actual != wanted {
                self.plan.writes.push(writes::reserve_node(node, wanted));
            } else if self.has_nvidia_job_ended(host) {
                self.plan.writes.push(writes::label_node(node, label::DOMAIN_UID, None));
            } else if let Some(write) = self.keep_clique_label(host, node) {
                self.plan.writes.push(write);
            } else if let Some(value) = use_label(host) {
                self.plan.writes.push(writes::label_node(node, label::IN_USE, value));
            }
            let news = host.fabric.iter().flat_map(|status| faults(host, status));
            self.plan.notices.extend(news.map(|(topic, fault)| fault.about(Kind::Node, &node.meta, topic)));
            tainted.extend(actual.or(wanted).map(|_| name.clone()));
        }
        tainted
    }

    /// Makes the label say what the hardware does. Another writer that insists gets an Event, and no fight.
    fn keep_clique_label(&mut self, host: &Host, node: &Node) -> Option<Write> {
        let (shown, clique) = (host.label(label::CLIQUE), Some(host.clique()).filter(|it| !it.is_empty()));
        let is_certain =
            matches!(host.fabric.as_ref()?.fabric.state, FabricState::Healthy | FabricState::Absent);
        if shown == clique || (shown.is_some() && !is_certain) {
            return None;
        }
        match node.corrected.as_ref().filter(|(wrong, _)| Some(wrong.as_str()) == shown) {
            Some((wrong, time)) if self.now < *time + CORRECT_AGAIN_AFTER => {
                let (key, truth) = (label::CLIQUE, clique.unwrap_or("none"));
                let message = format!(
                    "its label {key} says {wrong} and its GPUs say {truth}; Cliquet corrected that, and another writer puts it back"
                );
                let news = Obstacle::new("WrongCliqueLabel", message);
                self.plan.notices.push(news.about(Kind::Node, &node.meta, Topic::Label));
                None
            }
            _ => Some(writes::set_clique_label(node, clique, self.now)),
        }
    }
}

/// The value to give the label, if it needs another. The inner `None` removes it.
fn use_label(host: &Host) -> Option<Option<&'static str>> {
    // Waiting for IMEX to start keeps this write out of a new Pod's way.
    let is_serving = host.fabric.as_ref().is_some_and(|it| {
        !["", SHARED_DOMAIN].contains(&it.imex.domain.as_str())
            || !it.unlisted.is_empty()
            || !it.channels.is_empty()
    });
    match host.label(label::IN_USE) {
        None if is_serving => Some(Some("true")),
        Some(_) if !is_serving && host.holders.is_empty() => Some(None),
        _ => None,
    }
}

fn faults(host: &Host, status: &FabricNodeStatus) -> impl Iterator<Item = (Topic, Obstacle)> + use<> {
    let FabricNodeStatus { fabric, imex, prepare_error, damaged, .. } = status;
    let fault = match fabric.state {
        FabricState::Healthy if imex.state == ImexState::Failed && host.nvidia_domain().is_none() => {
            Some(Obstacle::new("ImexFailed", &imex.reason))
        }
        FabricState::Healthy | FabricState::Absent => (!prepare_error.is_empty())
            .then(|| Obstacle::new("NodeUnable", format!("cliquet-plugin {prepare_error}"))),
        state => {
            Some(Obstacle::new("FabricUnwell", format!("the NVLink fabric is {state:?}: {}", fabric.reason)))
        }
    };
    let fault = fault.or_else(|| host.flaw().map(|flaw| Obstacle::new(flaw.reason, flaw.detail)));
    let damage = (!damaged.is_empty()).then(|| {
        let message = format!(
            "the records of the claims {} cannot be read; the node stays held until its plugin has written them anew, or they end",
            listed(damaged)
        );
        (Topic::Damage, Obstacle::new("RecordDamaged", message))
    });
    fault.map(|fault| (Topic::Fault, fault)).into_iter().chain(damage)
}
