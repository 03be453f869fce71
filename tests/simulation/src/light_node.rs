//! A model of the plugin and the daemon together, for clusters too large to run one of each per node.

use std::collections::BTreeMap;

use cliquet_api::resources::{
    CliqueSpec, FabricNodeStatus, FabricState, ImexState, ImexStatus, LedgerMember,
};

/// One node.
#[derive(Clone, Debug, Default)]
pub struct LightNode {
    /// The domain of each prepared Pod, by the Pod's uid.
    pub prepared: BTreeMap<String, String>,
    entry: Option<(String, LedgerMember)>,
    peers: Vec<String>,
    awaits_peers: bool,
    status: FabricNodeStatus,
}

impl LightNode {
    /// A healthy, idle node.
    pub fn new(clique: &str, address: &str) -> Self {
        let mut status =
            FabricNodeStatus { clique: clique.to_owned(), address: address.to_owned(), ..Default::default() };
        status.fabric.state = FabricState::Healthy;
        Self { status, ..Self::default() }
    }

    /// Takes in its clique's ledger.
    pub fn read(&mut self, name: &str, ledger: &CliqueSpec) {
        self.entry = ledger.holder(name).map(|(domain, member)| (domain.uid.clone(), member.clone()));
        let domain = ledger.holder(name).map(|(domain, _)| domain);
        let members = domain.into_iter().flat_map(|domain| domain.active()).map(|member| member.node.clone());
        self.peers = members.filter(|peer| peer != name).collect();
        self.awaits_peers = domain.is_some_and(|domain| domain.awaits_peers);
    }

    /// Whether the ledger, as last read, lets it prepare a claim. Unlike the plugin, it trusts the ledger blindly.
    pub fn admits(&self, domain: &str) -> bool {
        !self.awaits_peers
            && self.entry.as_ref().is_some_and(|(uid, member)| uid == domain && member.leaving.is_none())
    }

    /// What its FabricNode should say.
    pub fn status(&mut self) -> &FabricNodeStatus {
        let listed = self.entry.as_ref().map(|(uid, _)| uid);
        self.status.unlisted =
            self.prepared.values().filter(|domain| Some(*domain) != listed).take(1).cloned().collect();
        if self.prepared.is_empty() {
            self.status.imex = ImexStatus { state: ImexState::Idle, ..ImexStatus::default() };
            match &self.entry {
                Some((_, LedgerMember { leaving: Some(token), .. })) => {
                    self.status.released = vec![token.clone()]
                }
                Some((uid, member)) => {
                    self.status.imex = ImexStatus {
                        state: ImexState::Ready,
                        domain: uid.clone(),
                        slot: member.slot,
                        ..ImexStatus::default()
                    };
                }
                None => {}
            }
        }
        if self.status.imex.state == ImexState::Ready {
            self.status.imex.connected.clone_from(&self.peers);
        }
        &self.status
    }
}
