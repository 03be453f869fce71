//! A model of the plugin and the daemon together, for clusters too large to run one of each per node.

use std::collections::BTreeMap;

use cliquet_api::resources::{
    CliqueSpec, FabricNodeStatus, FabricState, ImexState, ImexStatus, LedgerDomain, LedgerMember,
};

/// One node.
#[derive(Clone, Debug, Default)]
pub struct LightNode {
    /// The domain of each prepared Pod, by the Pod's uid.
    pub prepared: BTreeMap<String, String>,
    /// The ComputeDomains that hold it, without their members, and its entry in each.
    entries: Vec<(LedgerDomain, LedgerMember)>,
    /// What IMEX should be.
    imex: Option<ImexStatus>,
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
        let bare = |it: &LedgerDomain| LedgerDomain {
            uid: it.uid.clone(),
            channel: it.channel,
            awaits_peers: it.awaits_peers,
            ..Default::default()
        };
        self.entries = ledger.holders(name).map(|(domain, member)| (bare(domain), member.clone())).collect();
        let staying =
            ledger.imex_of(name).filter(|(_, member)| member.leaving.is_none() || !self.prepared.is_empty());
        self.imex = staying.map(|(domain, member)| ImexStatus {
            state: ImexState::Ready,
            domain: domain.uid.clone(),
            slot: member.slot,
            connected: domain
                .active()
                .map(|member| member.node.clone())
                .filter(|peer| peer != name)
                .collect(),
            ..ImexStatus::default()
        });
    }

    /// Whether the ledger, as last read, lets it prepare a claim. Unlike the plugin, it trusts the ledger blindly.
    pub fn admits(&self, domain: &str) -> bool {
        self.entries
            .iter()
            .any(|(it, member)| it.uid == domain && !it.awaits_peers && member.leaving.is_none())
    }

    /// What its FabricNode should say.
    pub fn status(&mut self) -> &FabricNodeStatus {
        let (is_prepared, status) =
            (|uid: &String| self.prepared.values().any(|it| it == uid), &mut self.status);
        let is_listed = |uid: &String| self.entries.iter().any(|(it, _)| it.uid == *uid);
        status.unlisted = self.prepared.values().filter(|uid| !is_listed(uid)).take(1).cloned().collect();
        let listed =
            self.entries.iter().filter(|(it, _)| it.channel > 0).map(|(it, _)| (it.uid.clone(), it.channel));
        status.channels =
            listed.chain(std::mem::take(&mut status.channels)).filter(|(uid, _)| is_prepared(uid)).collect();
        let idle = self
            .entries
            .iter()
            .filter(|(it, _)| if it.channel == 0 { self.prepared.is_empty() } else { !is_prepared(&it.uid) });
        let tokens: Vec<_> = idle.filter_map(|(_, member)| member.leaving.clone()).collect();
        let is_released = |imex: &ImexStatus| !tokens.is_empty() && is_listed(&imex.domain);
        let wanted = self.imex.clone().filter(|imex| !is_released(imex));
        if self.prepared.is_empty()
            || wanted
                .as_ref()
                .is_some_and(|it| (&it.domain, it.slot) == (&status.imex.domain, status.imex.slot))
        {
            status.imex = wanted.unwrap_or(ImexStatus { state: ImexState::Idle, ..ImexStatus::default() });
        }
        if !tokens.is_empty() {
            status.released = tokens;
        }
        status
    }
}
