//! Entering a node in a ledger, under the two policies that an isolation is: who is in an IMEX domain, and which
//! channel a ComputeDomain gets.

use std::collections::BTreeSet;

use cliquet_api::claims::ALL_IS_REFUSED;
use cliquet_api::driver::Driver;
use cliquet_api::reason::Reason;
use cliquet_api::resources::{
    AllocationMode, CliqueSpec, Isolation, LedgerDomain, LedgerMember, MemberIdentity, SHARED_DOMAIN,
};
use cliquet_api::words::counted;

use crate::model::{CliqueId, Domain};
use crate::settings::Settings;
use crate::snapshot::{NodeInfo, Snapshot};
use crate::wait::WaitReason;

/// Lists a node for a domain in the draft of its clique's ledger.
pub(crate) fn enter(
    snapshot: &Snapshot,
    settings: &Settings,
    clique: &CliqueId,
    draft: &mut CliqueSpec,
    domain: &Domain,
    node: &NodeInfo,
    direct: bool,
) -> Result<(), WaitReason> {
    check_not_taken(clique, draft, domain, node)?;
    let position = match draft.domains.iter().position(|entry| domain.uid == entry.uid) {
        Some(position) => position,
        None => {
            let empty = imex_domain(snapshot, settings, clique, &domain.uid);
            draft.domains.push(new_entry(snapshot, clique, draft, node, domain, empty)?);
            draft.domains.len() - 1
        }
    };
    let entry = &mut draft.domains[position];
    if let Some(member) = entry.members.iter_mut().find(|member| member.node == node.name) {
        if member.leaving.take().is_some() {
            member.direct = direct;
        }
        return Ok(());
    }
    let member = match &mut draft.shared {
        None => new_member(snapshot, clique, entry, node)?,
        Some(_) if entry.channel >= node.channel_count() => {
            return Err(no_channel(clique, channels_to_give(snapshot, clique)));
        }
        Some(shared) => shared_member(snapshot, clique, shared, node)?,
    };
    entry.members.push(LedgerMember { direct, ..member });
    Ok(())
}

fn check_not_taken(
    clique: &CliqueId,
    draft: &CliqueSpec,
    domain: &Domain,
    node: &NodeInfo,
) -> Result<(), WaitReason> {
    let unlisted = node.fabric.iter().flat_map(|status| &status.unlisted);
    let mut others = draft.holders(&node.name).map(|(holder, _)| &holder.uid).chain(unlisted);
    let is_held_elsewhere =
        node.holders.iter().any(|holder| holder.clique != *clique && holder.uid != domain.uid)
            || node.unlisted_domain.as_ref().is_some_and(|uid| *uid != domain.uid);
    let problem = if is_held_elsewhere || (draft.shared.is_none() && others.any(|other| domain.uid != *other))
    {
        "serves another ComputeDomain"
    } else if draft.upgrading.iter().any(|upgrade| upgrade.node == node.name) {
        "is having its daemon replaced"
    } else {
        return Ok(());
    };
    Err(WaitReason::new(Reason::NodeTaken, format!("its node {} {problem}", node.name)))
}

/// An IMEX domain with no members yet.
fn imex_domain(snapshot: &Snapshot, settings: &Settings, clique: &CliqueId, uid: &str) -> LedgerDomain {
    let nodes = snapshot.nodes.in_clique(clique).count().try_into().unwrap_or(u32::MAX);
    LedgerDomain {
        uid: uid.to_owned(),
        slots: settings.nodes_per_clique.max(nodes),
        authority: settings.imex_mutual_tls.then(Default::default),
        ..LedgerDomain::default()
    }
}

/// A ComputeDomain's entry: an IMEX domain of its own, or a channel in the shared one.
fn new_entry(
    snapshot: &Snapshot,
    clique: &CliqueId,
    draft: &CliqueSpec,
    node: &NodeInfo,
    domain: &Domain,
    empty: LedgerDomain,
) -> Result<LedgerDomain, WaitReason> {
    let key = domain.meta.key.clone();
    let own = LedgerDomain { namespace: key.namespace, name: key.name, ..empty };
    let Some(shared) = &draft.shared else { return Ok(own) };
    if domain.spec.channel.allocation_mode == AllocationMode::All {
        return Err(WaitReason::new(Reason::AllChannels, ALL_IS_REFUSED));
    }
    // Prepared claims keep their channels even if the ledger was lost.
    let prepared = snapshot.nodes.in_clique(clique).flat_map(|node| &node.fabric).flat_map(|it| &it.channels);
    let (held, others): (Vec<_>, Vec<_>) = prepared.partition(|(holder, _)| domain.uid == **holder);
    let listed = draft.domains.iter().map(|entry| entry.channel);
    let taken: BTreeSet<_> = listed.chain(others.into_iter().map(|(_, channel)| *channel)).collect();
    let mut channels = held.into_iter().map(|(_, channel)| *channel).chain(1..node.channel_count());
    let channel = channels.find(|it| !taken.contains(it));
    let channel = channel.ok_or_else(|| no_channel(clique, channels_to_give(snapshot, clique)))?;
    Ok(LedgerDomain { channel, slots: shared.slots, authority: None, ..own })
}

/// A node's entry in an IMEX domain, with a free slot.
fn new_member(
    snapshot: &Snapshot,
    clique: &CliqueId,
    entry: &LedgerDomain,
    node: &NodeInfo,
) -> Result<LedgerMember, WaitReason> {
    // A running IMEX keeps its slot even if the ledger was lost.
    let running = |node: &NodeInfo| {
        node.fabric.as_ref().filter(|it| it.imex.domain == entry.uid).map(|it| it.imex.slot)
    };
    let others = snapshot.nodes.in_clique(clique).filter(|other| other.id != node.id).filter_map(running);
    let taken: BTreeSet<_> = entry.members.iter().map(|member| member.slot).chain(others).collect();
    let Some(slot) = running(node).into_iter().chain(0..entry.slots).find(|slot| !taken.contains(slot))
    else {
        let message = format!("all {} slots of its domain in clique {clique} are taken", entry.slots);
        return Err(WaitReason::new(Reason::NoSlot, message));
    };
    let address = node.fabric.as_ref().map(|status| status.address.clone()).unwrap_or_default();
    let mut member = LedgerMember { node: node.name.clone(), slot, address, ..LedgerMember::default() };
    if let Some(status) = node.fabric.as_ref().filter(|_| entry.authority.is_some()) {
        take_public_key(&mut member, &status.public_key);
    }
    Ok(member)
}

/// A new daemon has a new key. Its certificate is signed as the ledger is written.
pub(crate) fn take_public_key(member: &mut LedgerMember, key: &str) {
    if !key.is_empty() && member.identity.as_ref().is_none_or(|identity| identity.public_key != key) {
        member.identity = Some(MemberIdentity { public_key: key.to_owned(), certificate: String::new() });
    }
}

/// A node's entry with the slot that it has in the shared IMEX domain.
fn shared_member(
    snapshot: &Snapshot,
    clique: &CliqueId,
    shared: &mut LedgerDomain,
    node: &NodeInfo,
) -> Result<LedgerMember, WaitReason> {
    // A Pod that tolerates a cordon brings IMEX back.
    join_shared(snapshot, clique, shared, node);
    let member = shared.member(&node.name).ok_or_else(|| {
        let message =
            format!("its node {} has no slot in the shared IMEX domain of clique {clique}", node.name);
        WaitReason::new(Reason::NoSlot, message)
    })?;
    Ok(LedgerMember { identity: None, ..member.clone() })
}

fn join_shared(snapshot: &Snapshot, clique: &CliqueId, shared: &mut LedgerDomain, node: &NodeInfo) {
    // There, any Pod on a node that leaks channels could use those of the whole clique.
    let can_join = node.fabric.as_ref().is_some_and(|it| it.has_daemon())
        && node.nvidia_domain().is_none()
        && (!node.leaks_channels() || runs_a_job(snapshot, node));
    if can_join && shared.member(&node.name).is_none() {
        shared.members.extend(new_member(snapshot, clique, shared, node).ok());
    }
}

fn runs_a_job(snapshot: &Snapshot, node: &NodeInfo) -> bool {
    node.pods().any(|pod| pod.started.is_some() && snapshot.domain_key_of(pod).is_some())
}

/// Gives an empty clique the isolation that is asked for, and the shared IMEX domain its nodes.
pub(crate) fn settle_isolation(
    snapshot: &Snapshot,
    settings: &Settings,
    clique: &CliqueId,
    draft: &mut CliqueSpec,
) {
    if draft.domains.is_empty() && snapshot.driver() == Driver::Cliquet {
        // Jobs that a lost ledger does not list yet keep the isolation that they run under.
        let running = snapshot.nodes.in_clique(clique).find_map(|node| isolation_in_use(snapshot, node));
        let fresh = imex_domain(snapshot, settings, clique, SHARED_DOMAIN);
        // The node list and TLS cannot change under a job either.
        let is_fit = |it: &LedgerDomain| {
            it.slots >= fresh.slots && it.authority.is_some() == fresh.authority.is_some()
        };
        let kept = draft.shared.take().filter(|it| running.is_some() || is_fit(it));
        draft.shared =
            (running.unwrap_or(settings.isolation) == Isolation::Channel).then(|| kept.unwrap_or(fresh));
    }
    let CliqueSpec { shared: Some(shared), domains, .. } = draft else { return };
    for node in snapshot.nodes.in_clique(clique) {
        let Some(status) = &node.fabric else { continue };
        let is_in_use = domains.iter().any(|domain| domain.member(&node.name).is_some())
            || !status.channels.is_empty()
            || !status.unlisted.is_empty();
        if (node.awaits_maintenance() || node.leaks_channels()) && !is_in_use {
            shared.members.retain(|member| member.node != node.name);
        } else {
            // A node for which no slot is left shows as sick.
            join_shared(snapshot, clique, shared, node);
        }
    }
}

fn isolation_in_use(snapshot: &Snapshot, node: &NodeInfo) -> Option<Isolation> {
    let status = node.fabric.as_ref()?;
    let has_job = !status.imex.domain.is_empty() && runs_a_job(snapshot, node);
    let is_shared = !status.channels.is_empty() || status.imex.domain == SHARED_DOMAIN;
    let isolation = if is_shared { Isolation::Channel } else { Isolation::Domain };
    (has_job || !status.channels.is_empty() || !status.unlisted.is_empty()).then_some(isolation)
}

/// Channel 0 is given to none.
pub(crate) fn channels_to_give(snapshot: &Snapshot, clique: &CliqueId) -> u32 {
    snapshot.nodes.in_clique(clique).map(NodeInfo::channel_count).min().unwrap_or_default().saturating_sub(1)
}

pub(crate) fn no_channel(clique: &CliqueId, channels: u32) -> WaitReason {
    let count = counted(channels, "IMEX channel");
    WaitReason::new(
        Reason::NoChannel,
        format!("clique {clique} has {count} to give, and other domains hold them all"),
    )
}
