//! Whether IMEX serves a domain on its nodes, and whether those reach each other.

use std::collections::BTreeMap;

use cliquet_api::reason::Reason;
use cliquet_api::resources::{FabricNodeStatus, FabricState, ImexState};
use cliquet_api::words::listed;

use super::{NodeInfo, Nodes};
use crate::model::DomainUid;
use crate::wait::WaitReason;

/// The names of a domain's nodes, by clique. Each clique is an IMEX domain of its own.
pub(crate) type ImexMembers = Vec<Vec<String>>;

impl NodeInfo {
    /// Why its IMEX does not serve this domain, if it does not.
    pub fn imex_fault(&self, uid: &DomainUid) -> Option<String> {
        let (Some(node), Some(status)) = (&self.object, &self.fabric) else {
            return Some("the node is gone, or does not run cliquet-plugin".to_owned());
        };
        let FabricNodeStatus { fabric, imex, .. } = &**status;
        match imex.state {
            _ if !node.is_ready => Some("the node is not ready".to_owned()),
            _ if fabric.state != FabricState::Healthy => {
                Some(format!("its fabric is {:?}: {}", fabric.state, fabric.reason))
            }
            ImexState::Ready if imex.domain == self.isolation().imex_domain(uid) => None,
            ImexState::Ready | ImexState::Idle => Some("it has not been started for this domain".to_owned()),
            _ => Some(imex.reason.clone()),
        }
    }

    /// Whether that fault is only that NVML or IMEX cannot be asked, so that its jobs may be well.
    fn is_in_doubt(&self) -> bool {
        let Some(status) = self.fabric.as_ref().filter(|_| self.is_up()) else { return false };
        match status.fabric.state {
            FabricState::Unknown => matches!(status.imex.state, ImexState::Ready | ImexState::Unknown),
            FabricState::Healthy => status.imex.state == ImexState::Unknown && status.has_daemon(),
            _ => false,
        }
    }
}

/// The members whose IMEX does not serve the domain.
pub(crate) fn unready_members(nodes: &Nodes, uid: &DomainUid, members: &ImexMembers) -> Option<WaitReason> {
    let fault = |name: &String| match nodes.get(name) {
        Some(node) => node.imex_fault(uid),
        None => Some("the node is gone".to_owned()),
    };
    let (doubts, faults): (Vec<_>, Vec<_>) = (members.iter().flatten())
        .filter_map(|name| Some((name, fault(name)?)))
        .partition(|(name, _)| nodes.get(name).is_some_and(NodeInfo::is_in_doubt));
    match on_nodes(&faults) {
        Some(places) => Some(WaitReason::new(Reason::ImexNotReady, format!("IMEX is not ready on {places}"))),
        None => Some(WaitReason::new(
            Reason::ImexUnknown,
            format!("IMEX's state is unknown on {}", on_nodes(&doubts)?),
        )),
    }
}

/// The connections that the members do not vouch for. The node that has part in the most is at fault.
pub(crate) fn disconnected_members(nodes: &Nodes, members: &ImexMembers) -> Option<WaitReason> {
    let (mut blame, mut gaps, mut doubts) = (BTreeMap::<_, usize>::new(), Vec::new(), Vec::new());
    for (name, clique) in members.iter().flat_map(|clique| clique.iter().map(move |name| (name, clique))) {
        let status = nodes.get(name).and_then(|node| node.fabric.as_ref());
        if status.is_some_and(|status| status.imex.host_managed) {
            continue;
        }
        if let Some(doubt) = status.and_then(|status| status.imex.peer_doubt()) {
            doubts.push((name, doubt.to_owned()));
            continue;
        }
        let connected = status.map_or(&[][..], |status| &status.imex.connected);
        let missing: Vec<_> =
            clique.iter().filter(|peer| *peer != name && !connected.contains(peer)).collect();
        missing.iter().flat_map(|peer| [name, peer]).for_each(|end| *blame.entry(end).or_default() += 1);
        gaps.extend((!missing.is_empty()).then(|| format!("{name} does not reach {}", listed(missing))));
    }
    let Some(&most) = blame.values().max() else {
        let message = format!("the connections are unknown on {}", on_nodes(&doubts)?);
        return Some(WaitReason::new(Reason::PeersUnknown, message));
    };
    let culprits = listed(blame.into_iter().filter(|(_, count)| *count == most).map(|(name, _)| name));
    gaps.truncate(4);
    let message = format!("connections are missing at {culprits}: {}", gaps.join("; "));
    Some(WaitReason::new(Reason::PeersUnreachable, message))
}

/// The nodes' names, and the reason of the first.
fn on_nodes(reasons: &[(&String, String)]) -> Option<String> {
    let (first, why) = reasons.first()?;
    Some(format!("{}; {first}: {why}", listed(reasons.iter().map(|(name, _)| name))))
}
