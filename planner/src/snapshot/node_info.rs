//! Everything that is known of one node, in one place.

use std::sync::Arc;

use cliquet_api::driver::Driver;
use cliquet_api::names::{RESERVED_TAINT, is_name, label};
use cliquet_api::reason::Reason;
use cliquet_api::resources::{DEFAULT_CHANNEL_COUNT, FabricNodeStatus, FabricState, ImexState, Isolation};

use super::NodeProblem;
use crate::model::{CliqueId, Demand, DomainUid, HealthRule, Key, Ledger, Node, Pod, Slice, Spare, Supply};

/// A position in the snapshot's table of nodes. It may be reused, so it is good for one plan only.
pub(crate) type NodeId = usize;

#[derive(Debug, Default)]
pub(crate) struct NodeInfo {
    pub id: NodeId,
    pub name: String,
    pub object: Option<Arc<Node>>,
    pub fabric: Option<Arc<FabricNodeStatus>>,
    pub clique: Option<CliqueId>,
    pub driver: Driver,
    /// Under NVIDIA's driver: how many slices offer its channel.
    pub channel_offers: u8,
    /// Under NVIDIA's driver: the domain that it serves, although no ledger says so.
    pub unlisted_domain: Option<DomainUid>,
    /// Those that are bound, pinned or nominated here.
    pub pods: Vec<Arc<Pod>>,
    /// Its entries in the ledgers. Under domain isolation there are two only while it moves to another clique.
    pub holders: Vec<Holder>,
    /// The ledger of its clique, if that is under channel isolation.
    pub shared: Option<Arc<Ledger>>,
    /// The devices that it offers through DRA, and how many of them are GPUs.
    pub slices: Vec<Arc<Slice>>,
    pub(super) dra_gpus: i64,
    /// The sum over its Pods, without their claims.
    pub requested: Demand,
    /// Copied from its object, which a search of every node then need not fetch from memory. It includes what its devices stand in for.
    pub(super) allocatable: Demand,
    pub has_taints: bool,
    pub has_terminating: bool,
    /// Whether a ledger has set it aside, for its daemon to be replaced.
    pub is_upgrading: bool,
    pub problem: Option<NodeProblem>,
    /// The rule by which another tool says that it has failed.
    pub(super) report: Option<Box<HealthRule>>,
    /// Whether it is degraded, has failed lately or is due for maintenance, and so is chosen last.
    pub is_suspect: bool,
    pub is_draining: bool,
    /// Copied from its object.
    pub spare: Option<Spare>,
    /// A setting under which it takes no further domain. One that it serves is no worse off for staying.
    pub(super) bad_setting: Option<NodeProblem>,
}

/// A domain for which a ledger lists a node.
#[derive(Debug)]
pub(crate) struct Holder {
    pub clique: CliqueId,
    pub uid: DomainUid,
    pub domain: Key,
    pub is_leaving: bool,
    /// Whether it keeps other domains off the node, for good or until its Pods have come.
    pub is_exclusive: bool,
}

impl NodeInfo {
    pub fn is_in(&self, clique: &CliqueId) -> bool {
        self.clique.as_ref() == Some(clique)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.pods.iter().map(Arc::as_ref)
    }

    pub fn supply(&self) -> Option<Supply<'_>> {
        self.object.is_some().then_some(Supply { allocatable: &self.allocatable, dra_gpus: self.dra_gpus })
    }

    pub fn isolation(&self) -> Isolation {
        if self.is_shared() { Isolation::Channel } else { Isolation::Domain }
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    pub fn channel_count(&self) -> u32 {
        self.fabric.as_ref().and_then(|status| status.driver.channel_count).unwrap_or(DEFAULT_CHANNEL_COUNT)
    }

    pub fn is_up(&self) -> bool {
        self.object.as_ref().is_some_and(|node| node.is_ready)
    }

    pub fn is_off_fabric(&self) -> bool {
        self.fabric.as_ref().is_some_and(|status| status.fabric.state == FabricState::Absent)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.object.as_ref()?.labels.get(key).map(String::as_str)
    }

    /// Its value of a level of the network. An empty one is none.
    pub fn branch(&self, key: &str) -> Option<&str> {
        self.label(key).filter(|value| !value.is_empty())
    }

    /// The uid of the domain for which NVIDIA's daemon runs here. The label is what keeps that daemon on the node.
    pub fn nvidia_domain(&self) -> Option<&str> {
        self.label(label::DOMAIN_UID).or_else(|| Some(&self.fabric.as_ref()?.inherited.as_ref()?.uid))
    }

    /// The uid in our taint, if it has that.
    pub fn tainted_for(&self) -> Option<&str> {
        let taint = self.object.as_ref()?.taints.iter().find(|taint| taint.key == RESERVED_TAINT)?;
        Some(taint.value.as_deref().unwrap_or_default())
    }

    /// Whether the stored ledger gives it to this domain.
    pub fn is_held_by(&self, uid: &DomainUid) -> bool {
        self.holders.iter().any(|it| it.uid == *uid && !it.is_leaving && self.is_in(&it.clique))
    }

    /// Whether a holder keeps a domain off it, or with `None` a new one. Domains that share it do not keep each other off.
    pub fn is_closed_by(&self, holder: &Holder, to: Option<&DomainUid>) -> bool {
        let is_sharing = || self.is_shared() && to.is_some_and(|uid| self.is_held_by(uid));
        Some(&holder.uid) != to && ((holder.is_exclusive && !is_sharing()) || !self.is_in(&holder.clique))
    }

    pub fn is_closed_to(&self, domain: Option<&DomainUid>) -> bool {
        self.holders.iter().any(|holder| self.is_closed_by(holder, domain))
    }

    /// Whether a driver upgrade or a GPU reset may be due, for which every client of the driver must be gone.
    pub fn awaits_maintenance(&self) -> bool {
        self.is_set_aside() || self.fabric.as_ref().is_some_and(|it| it.fabric.state != FabricState::Healthy)
    }

    /// Whether its container toolkit gives a channel to any Pod that names one.
    pub fn leaks_channels(&self) -> bool {
        self.bad_setting == Some(NodeProblem::ChannelLeak)
    }

    /// The setting for which it takes no further domain, and what to change.
    pub fn bad_setting(&self) -> Option<(Reason, &str)> {
        let no_cdi = "containerd has CDI off, and would give containers no channel; set enable_cdi = true";
        let leak = self.bad_setting.and(self.fabric.as_ref())?.channel_leak.as_deref();
        Some(leak.map_or((Reason::NoCdi, no_cdi), |detail| (Reason::ChannelLeak, detail)))
    }

    /// Why no new Pod of this domain should go here, or with `None` of a new one.
    pub fn problem_for(&self, domain: Option<&DomainUid>) -> Option<NodeProblem> {
        self.problem.or_else(|| self.bad_setting.filter(|_| domain.is_none_or(|uid| !self.is_held_by(uid))))
    }

    /// Its problem for a new domain, unless that is only a sign of work.
    pub fn sickness(&self) -> Option<NodeProblem> {
        self.problem_for(None).filter(|problem| !problem.is_sign_of_work())
    }

    /// Whether it is sick, and neither set aside by someone nor built without a fabric.
    pub fn is_broken(&self) -> bool {
        self.sickness().is_some() && !self.is_set_aside() && !self.is_off_fabric()
    }

    pub(super) fn is_set_aside(&self) -> bool {
        self.object.as_ref().is_some_and(|node| node.is_cordoned || node.is_paused)
    }

    pub(super) fn find_clique(&self) -> Option<&str> {
        self.object.as_ref()?;
        match self.driver {
            Driver::Cliquet => Some(self.fabric.as_ref()?.clique.as_str()).filter(|it| !it.is_empty()),
            // NVIDIA's plugin takes the label off while it restarts, and jobs run on.
            Driver::Nvidia => self
                .branch(label::CLIQUE)
                .filter(|it| is_name(it))
                .or_else(|| Some(&self.holders.first()?.clique)),
        }
    }

    pub(super) fn find_unlisted_domain(&self) -> Option<DomainUid> {
        let uid = self.nvidia_domain().filter(|_| self.driver == Driver::Nvidia)?;
        self.holders.iter().all(|it| &*it.uid != uid).then(|| DomainUid::new(uid))
    }

    pub(super) fn find_bad_setting(&self) -> Option<NodeProblem> {
        let (node, status) = self.clique.as_ref().and(self.object.as_ref().zip(self.fabric.as_ref()))?;
        let no_cdi = || status.driver.lacks_cdi(&node.runtime).then_some(NodeProblem::NoCdi);
        status.channel_leak.as_ref().map(|_| NodeProblem::ChannelLeak).or_else(no_cdi)
    }

    pub(super) fn find_problem(&self) -> Option<NodeProblem> {
        let has_plugin = self.fabric.is_some() || self.driver == Driver::Nvidia;
        match self.object.as_ref().filter(|_| has_plugin) {
            None => Some(NodeProblem::NoPlugin),
            Some(node) if node.is_cordoned => Some(NodeProblem::Cordoned),
            Some(node) if !node.is_ready => Some(NodeProblem::NotReady),
            Some(_) if self.report.is_some() => Some(NodeProblem::Reported),
            Some(node) if node.is_paused => Some(NodeProblem::Paused),
            Some(_) => {
                self.fabric.as_ref().map_or_else(|| self.problem_under_nvidia(), |it| self.problem_in(it))
            }
        }
    }

    fn problem_under_nvidia(&self) -> Option<NodeProblem> {
        Some(match self.channel_offers {
            0 => NodeProblem::NoNvidiaPlugin,
            _ if self.branch(label::CLIQUE).is_none() => NodeProblem::NoCliqueLabel,
            // It may still run an IMEX, and a node has room for only one.
            _ if self.pods().any(Pod::is_daemon) => NodeProblem::LeftoverDaemon,
            _ => return None,
        })
    }

    fn problem_in(&self, status: &FabricNodeStatus) -> Option<NodeProblem> {
        let lacks_slot = || self.shared.as_ref().is_some_and(|it| it.spec.imex_of(&self.name).is_none());
        Some(match status.imex.state {
            _ if let Some(problem) = NodeProblem::of_fabric(status.fabric.state) => problem,
            _ if self.nvidia_domain().is_some() => NodeProblem::LeftToNvidia,
            _ if self.is_upgrading => NodeProblem::DaemonUpgrade,
            _ if !status.prepare_error.is_empty() => NodeProblem::CannotPrepare,
            ImexState::Unknown if status.has_daemon() => NodeProblem::ImexUnknown,
            ImexState::Unknown => NodeProblem::NoDaemon,
            ImexState::Failed => NodeProblem::ImexFailed,
            _ if !status.unlisted.is_empty() => NodeProblem::UnlistedClaim,
            _ if !self.leaks_channels() && lacks_slot() => NodeProblem::NoSharedSlot,
            _ => return None,
        })
    }

    pub(super) fn is_forgotten(&self) -> bool {
        let is_unused = self.pods.is_empty()
            && self.holders.is_empty()
            && self.slices.is_empty()
            && self.channel_offers == 0;
        self.object.is_none() && self.fabric.is_none() && is_unused && !self.is_upgrading
    }
}
