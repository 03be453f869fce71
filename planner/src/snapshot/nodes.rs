//! The table of nodes, by name and by clique.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Index;
use std::sync::Arc;

use cliquet_api::driver::Driver;
use cliquet_api::resources::DrainSpec;

use super::catalogue::Catalogue;
use super::{NodeId, NodeInfo};
use crate::model::{CliqueId, Demand, HealthRules, Ledger};

#[derive(Debug, Default)]
pub(crate) struct Nodes {
    rows: Vec<NodeInfo>,
    unused: Vec<NodeId>,
    ids: HashMap<String, NodeId>,
    /// Each clique's nodes, by name.
    pub cliques: BTreeMap<CliqueId, Vec<NodeId>>,
    pub catalogue: Catalogue,
    /// The ledgers that are under channel isolation.
    shared: HashMap<CliqueId, Arc<Ledger>>,
    pub drains: BTreeMap<CliqueId, Arc<DrainSpec>>,
    pub(super) driver: Driver,
    pub(super) failed_if: HealthRules,
    pub(super) last_if: HealthRules,
    /// The cliques whose nodes have changed since this was emptied.
    pub(super) edited: BTreeSet<CliqueId>,
}

impl Nodes {
    pub fn get(&self, name: &str) -> Option<&NodeInfo> {
        self.ids.get(name).map(|id| &self.rows[*id])
    }

    pub fn all(&self) -> impl Iterator<Item = &NodeInfo> {
        self.rows.iter().filter(|node| !node.is_forgotten())
    }

    pub fn in_clique<'a>(&'a self, clique: &CliqueId) -> impl Iterator<Item = &'a NodeInfo> + use<'a> {
        self.cliques.get(clique).into_iter().flatten().map(|id| &self.rows[*id])
    }

    /// Changes a node, and then all that follows from it.
    pub(super) fn edit(&mut self, name: &str, edit: impl FnOnce(&mut NodeInfo)) {
        let id = self.ids.get(name).copied().unwrap_or_else(|| self.add(name));
        edit(&mut self.rows[id]);
        self.rows[id].driver = self.driver;
        self.file_under_its_clique(id);
        let node = &mut self.rows[id];
        node.requested = Demand::sum(node.pods().map(|pod| &pod.requirements.demand));
        node.has_terminating = node.pods.iter().any(|pod| pod.meta.is_deleting);
        node.shared = node.clique.as_ref().and_then(|clique| self.shared.get(clique)).cloned();
        let object = node.object.as_deref();
        node.report = object.and_then(|it| self.failed_if.first_match(it)).cloned().map(Box::new);
        node.is_suspect = node.is_degraded()
            || object.is_some_and(|it| it.failed_at.is_some() || self.last_if.first_match(it).is_some());
        node.is_draining = node.clique.as_ref().is_some_and(|clique| self.drains.contains_key(clique));
        node.spare = object.and_then(|it| it.spare.clone());
        node.unlisted_domain = node.find_unlisted_domain();
        node.bad_setting = node.find_bad_setting();
        node.problem = node.find_problem();
        node.allocatable = node.object.as_ref().map(|it| it.allocatable.clone()).unwrap_or_default();
        for (resource, devices) in self.catalogue.extended_resources(&node.slices) {
            if node.allocatable.get(resource) == 0 {
                node.allocatable.set(resource, devices);
            }
        }
        node.dra_gpus = node.slices.iter().map(|slice| slice.gpus).sum();
        node.has_taints = node.object.as_ref().is_some_and(|it| !it.taints.is_empty());
        self.edited.extend(node.clique.clone());
        if node.is_forgotten() {
            self.ids.remove(name);
            self.unused.push(id);
        }
    }

    /// After a change to the catalogue.
    pub(super) fn recount_devices(&mut self) {
        let names =
            Vec::from_iter(self.all().filter(|node| !node.slices.is_empty()).map(|node| node.name.clone()));
        names.iter().for_each(|name| self.edit(name, |_| {}));
    }

    /// Puts a clique under channel isolation, or with `None` takes it out.
    pub(super) fn share(&mut self, clique: &CliqueId, ledger: Option<Arc<Ledger>>) {
        match ledger {
            Some(ledger) => self.shared.insert(clique.clone(), ledger),
            None => self.shared.remove(clique),
        };
        let names: Vec<_> = self.in_clique(clique).map(|node| node.name.clone()).collect();
        names.iter().for_each(|name| self.edit(name, |_| {}));
    }

    fn file_under_its_clique(&mut self, id: NodeId) {
        let node = &self.rows[id];
        let reported = node.find_clique();
        if reported == node.clique.as_deref() {
            return;
        }
        if let Some(old) = &node.clique {
            self.cliques.entry(old.clone()).or_default().retain(|other| *other != id);
            self.cliques.retain(|_, nodes| !nodes.is_empty());
            self.edited.insert(old.clone());
        }
        // The nodes of a clique share one copy of its id, which makes comparing them cheap.
        let known = |clique| self.cliques.get_key_value(clique).map(|(known, _)| known.clone());
        let new = reported.map(|clique| known(clique).unwrap_or_else(|| CliqueId::new(clique)));
        if let Some(new) = &new {
            let nodes = self.cliques.entry(new.clone()).or_default();
            nodes.insert(nodes.partition_point(|other| self.rows[*other].name < node.name), id);
        }
        self.rows[id].clique = new;
    }

    fn add(&mut self, name: &str) -> NodeId {
        let id = self.unused.pop().unwrap_or_else(|| {
            self.rows.push(NodeInfo::default());
            self.rows.len() - 1
        });
        self.rows[id] = NodeInfo { id, name: name.to_owned(), ..NodeInfo::default() };
        self.ids.insert(name.to_owned(), id);
        id
    }
}

impl Index<NodeId> for Nodes {
    type Output = NodeInfo;

    fn index(&self, id: NodeId) -> &NodeInfo {
        &self.rows[id]
    }
}
