//! Keeps one ledger for each clique, drops the members that are free, and updates the others' addresses.

use cliquet_api::driver::Driver;
use cliquet_api::names::PLUGIN_SET;
use cliquet_api::resources::{CliqueSpec, LedgerDomain, LedgerMember};

use crate::capacity::{Drafts, settle_isolation, take_public_key};
use crate::commit::ledger_status;
use crate::model::{Claim, CliqueId, Kind, Pod};
use crate::settings::Settings;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::writes::{self, Purpose, Write};

/// It returns the write that creates or deletes the ledger, or else edits its draft.
pub(super) fn tidy_ledger<'a>(
    snapshot: &'a Snapshot,
    settings: &Settings,
    clique: &CliqueId,
    drafts: &mut Drafts<'a>,
) -> Option<Write> {
    let has_nodes = snapshot.nodes.cliques.contains_key(clique);
    let Some(ledger) = snapshot.ledger(clique) else {
        let status = || ledger_status(snapshot, settings, clique, &CliqueSpec::default());
        return has_nodes.then(|| writes::ledgers::create(clique, snapshot.driver(), status()));
    };
    if !has_nodes && ledger.spec.domains.is_empty() {
        return Some(writes::delete(Purpose::DeleteLedger, Kind::Clique, &ledger.meta));
    }
    let (draft, has_daemon_set) = (drafts.edit(ledger), snapshot.daemon_revision().is_some());
    for LedgerDomain { uid, members, authority, .. } in draft.entries_mut() {
        members.retain_mut(|member| {
            let Some(node) = snapshot.nodes.get(&member.node).filter(|node| node.object.is_some()) else {
                return false;
            };
            if snapshot.driver() == Driver::Nvidia {
                return (member.leaving.is_none() && node.is_in(clique)) || serves(snapshot, node, uid);
            }
            update_address(member, node, has_daemon_set);
            // With its FabricNode missing, nothing is known of what the node has prepared.
            let Some(status) = &node.fabric else { return true };
            if authority.is_some() {
                take_public_key(member, &status.public_key);
            }
            let has_moved = *clique != status.clique && (node.is_off_fabric() || !status.clique.is_empty());
            let is_released = member.leaving.as_ref().is_some_and(|token| status.released.contains(token));
            status.unlisted.contains(uid) || !(has_moved || is_released)
        });
    }
    draft.domains.retain(|domain| !domain.members.is_empty());
    settle_isolation(snapshot, settings, clique, draft);
    None
}

/// Beside NVIDIA's driver there is no token. Its plugin takes its label off once the channel is unprepared.
fn serves(snapshot: &Snapshot, node: &NodeInfo, uid: &str) -> bool {
    let claims = node.pods().filter_map(|pod| snapshot.channel_claim(pod));
    node.nvidia_domain() == Some(uid) || claims.filter_map(Claim::domain).any(|own| own == uid)
}

/// An address that its daemon has left must go: peers let it in, and the network may give it to any Pod.
fn update_address(member: &mut LedgerMember, node: &NodeInfo, has_daemon_set: bool) {
    let is_plugin =
        |pod: &Pod| pod.belongs_to_node() && pod.controller.iter().any(|it| it.name == PLUGIN_SET);
    let is_heard = node.is_up() && !node.pods().any(|pod| is_plugin(pod) && pod.is_down);
    let is_valid = |address: &str| {
        !has_daemon_set
            || (is_heard && node.fabric.as_ref().is_some_and(|status| status.address == address))
            || node.pods().any(|pod| pod.address.as_deref() == Some(address))
    };
    match node.fabric.as_ref().filter(|status| status.has_daemon() && is_valid(&status.address)) {
        Some(status) => member.address.clone_from(&status.address),
        None if !is_valid(&member.address) => member.address.clear(),
        None => {}
    }
}
