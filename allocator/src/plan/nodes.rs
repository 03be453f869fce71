//! The clique label and the reservation taint on nodes.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::names::{RESERVED_TAINT, label};

use super::group::Memory;
use super::round::Round;
use super::writes;
use crate::model::Key;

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
            let wanted = wanted.filter(|uid| self.marks.get(&host.id).is_none_or(|mark| mark.uid == *uid));
            let taint = node.taints.iter().find(|taint| taint.key == RESERVED_TAINT);
            let actual = taint.map(|taint| taint.value.as_deref().unwrap_or_default());
            if actual != wanted {
                self.plan.writes.push(writes::reserve_node(node, wanted));
            } else if !host.clique().is_empty() && host.label(label::CLIQUE).is_none() {
                self.plan.writes.push(writes::label_node(node, host.clique()));
            }
            tainted.extend(actual.or(wanted).map(|_| name.clone()));
        }
        tainted
    }
}
