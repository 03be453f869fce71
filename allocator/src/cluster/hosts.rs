//! Everything that is known of each node, in one place.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Index;
use std::sync::Arc;

use cliquet_api::names::{RESERVED_TAINT, label};
use cliquet_api::resources::{DEFAULT_CHANNEL_COUNT, FabricNodeStatus, FabricState, ImexState, Isolation};

use crate::model::{Key, Ledger, Node, Pod, Resources};

const NVIDIAS: &str = "left to NVIDIA's daemon";
const UPGRADING: &str = "having the daemon replaced";
const UNLISTED: &str = "in use";
const NO_CDI: Flaw = Flaw {
    reason: "NoCdi",
    tally: "with CDI turned off",
    detail: "containerd has CDI off, and would give containers no channel; set enable_cdi = true",
};

/// A setting of a node under which it takes no further domain. One that it serves is no worse off for staying.
pub(crate) struct Flaw<'a> {
    pub reason: &'static str,
    /// It reads as in "3 in use".
    tally: &'static str,
    pub detail: &'a str,
}

/// A position in [`Hosts`]. It may be reused, so it is good for one plan only.
pub(crate) type HostId = usize;

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub id: HostId,
    pub name: String,
    pub node: Option<Arc<Node>>,
    pub fabric: Option<Arc<FabricNodeStatus>>,
    /// The Pods that are bound, pinned or nominated here.
    pub residents: Vec<Arc<Pod>>,
    /// Its entries in the ledgers. Under domain isolation there are two only while it moves to another clique.
    pub holders: Vec<Holder>,
    /// The ledger of its clique, if that is under channel isolation.
    pub shared: Option<Arc<Ledger>>,
    /// The GPUs that it offers through DRA, by slice.
    pub dra_gpus: BTreeMap<String, i64>,
    pub used: Resources,
    pub has_terminating: bool,
    /// Whether a ledger has set it aside, for its daemon to be replaced.
    pub is_upgrading: bool,
    /// Why no new Pod should go here.
    pub trouble: Option<&'static str>,
}

#[derive(Debug)]
pub(crate) struct Holder {
    pub clique: String,
    pub uid: String,
    pub domain: Key,
    pub is_leaving: bool,
    /// Whether it keeps other domains off the node, for good or until its Pods have come.
    pub is_exclusive: bool,
}

impl Host {
    /// Empty if it has none.
    pub fn clique(&self) -> &str {
        self.fabric.as_ref().filter(|_| self.node.is_some()).map_or("", |fabric| &fabric.clique)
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

    /// The holders that keep this domain off it. Domains that share it do not keep each other off.
    pub fn rivals<'h>(&'h self, uid: &'h str) -> impl Iterator<Item = &'h Holder> {
        let is_sharing = self.is_shared() && self.is_held_by(uid);
        let excludes = move |it: &Holder| it.clique != self.clique() || (it.is_exclusive && !is_sharing);
        self.holders.iter().filter(move |holder| holder.uid != uid && excludes(holder))
    }

    pub fn is_up(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_ready)
    }

    pub fn is_off_fabric(&self) -> bool {
        self.fabric.as_ref().is_some_and(|status| status.fabric.state == FabricState::Absent)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.node.as_ref()?.labels.get(key).map(String::as_str)
    }

    /// The uid of the domain for which NVIDIA's daemon runs here. The label is what keeps that daemon on the node.
    pub fn nvidia_domain(&self) -> Option<&str> {
        self.label(label::DOMAIN_UID).or_else(|| Some(&self.fabric.as_ref()?.inherited.as_ref()?.uid))
    }

    /// The uid in our taint, if it has that.
    pub fn reserved_for(&self) -> Option<&str> {
        let taint = self.node.as_ref()?.taints.iter().find(|taint| taint.key == RESERVED_TAINT)?;
        Some(taint.value.as_deref().unwrap_or_default())
    }

    /// Whether the stored ledger gives it to this domain.
    pub fn is_held_by(&self, uid: &str) -> bool {
        self.holders
            .iter()
            .any(|holder| holder.uid == uid && !holder.is_leaving && holder.clique == self.clique())
    }

    /// Why its IMEX does not serve this domain, if it does not.
    pub fn imex_fault(&self, uid: &str) -> Option<String> {
        let (Some(node), Some(status)) = (&self.node, &self.fabric) else {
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
    pub fn is_in_doubt(&self) -> bool {
        let Some(status) = self.fabric.as_ref().filter(|_| self.is_up()) else { return false };
        match status.fabric.state {
            FabricState::Unknown => matches!(status.imex.state, ImexState::Ready | ImexState::Unknown),
            FabricState::Healthy => status.imex.state == ImexState::Unknown && status.has_daemon(),
            _ => false,
        }
    }

    /// Whether a driver upgrade or a GPU reset may be due, for which every client of the driver must be gone.
    pub fn awaits_maintenance(&self) -> bool {
        self.is_set_aside()
            || self.fabric.as_ref().is_some_and(|status| status.fabric.state != FabricState::Healthy)
    }

    pub fn flaw(&self) -> Option<Flaw<'_>> {
        let (node, status) = (self.node.as_ref()?, self.fabric.as_ref().filter(|it| !it.clique.is_empty())?);
        let no_cdi = status.driver.lacks_cdi(&node.runtime).then_some(NO_CDI);
        let tally = "with a container toolkit that lacks ignore-imex-channel-requests";
        status.channel_leak.as_deref().map(|detail| Flaw { reason: "ChannelLeak", tally, detail }).or(no_cdi)
    }

    /// Why no new Pod of this domain should go here.
    pub fn trouble_for(&self, uid: &str) -> Option<&'static str> {
        self.trouble.or_else(|| self.flaw().filter(|_| !self.is_held_by(uid)).map(|flaw| flaw.tally))
    }

    /// Its trouble for a new domain, unless that is only a sign of work.
    pub fn sickness(&self) -> Option<&'static str> {
        self.trouble_for("").filter(|trouble| ![NVIDIAS, UPGRADING, UNLISTED].contains(trouble))
    }

    /// Whether it is sick, and neither set aside by someone nor built without a fabric.
    pub fn is_broken(&self) -> bool {
        self.sickness().is_some() && !self.is_set_aside() && !self.is_off_fabric()
    }

    fn is_set_aside(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_cordoned || node.is_paused)
    }

    fn find_trouble(&self) -> Option<&'static str> {
        let (Some(node), Some(status)) = (&self.node, &self.fabric) else {
            return Some("without the plugin");
        };
        match status.imex.state {
            _ if node.is_cordoned => Some("cordoned"),
            _ if !node.is_ready => Some("not ready"),
            _ if node.is_paused => Some("paused by the GPU Operator"),
            _ if status.fabric.state != FabricState::Healthy => Some(match status.fabric.state {
                FabricState::Registering => "with a fabric that is still registering",
                FabricState::Mixed => "with GPUs in different cliques",
                FabricState::Changed => "with a changed clique",
                FabricState::Absent => "with no fabric",
                FabricState::Unknown => "without a working GPU driver",
                FabricState::Healthy | FabricState::Unhealthy => "with an unhealthy fabric",
            }),
            _ if self.nvidia_domain().is_some() => Some(NVIDIAS),
            _ if self.is_upgrading => Some(UPGRADING),
            _ if !status.prepare_error.is_empty() => Some("unable to prepare claims"),
            ImexState::Unknown if status.has_daemon() => Some("with an IMEX that cannot be asked"),
            ImexState::Unknown => Some("without the daemon"),
            ImexState::Failed => Some("with a failed IMEX"),
            _ if !status.unlisted.is_empty() => Some(UNLISTED),
            _ if status.channel_leak.is_none()
                && self.shared.as_ref().is_some_and(|it| it.spec.imex_of(&self.name).is_none()) =>
            {
                Some("without a slot in the shared IMEX domain")
            }
            _ => None,
        }
    }

    fn is_forgotten(&self) -> bool {
        let is_unused = self.residents.is_empty() && self.holders.is_empty() && self.dra_gpus.is_empty();
        self.node.is_none() && self.fabric.is_none() && is_unused && !self.is_upgrading
    }
}

#[derive(Debug, Default)]
pub(crate) struct Hosts {
    slots: Vec<Host>,
    unused: Vec<HostId>,
    ids: HashMap<String, HostId>,
    /// Each clique's hosts, by name.
    pub cliques: BTreeMap<String, Vec<HostId>>,
    /// The ledgers that are under channel isolation.
    shared: HashMap<String, Arc<Ledger>>,
    /// The cliques whose hosts have changed since this was emptied.
    pub edited: BTreeSet<String>,
}

impl Hosts {
    pub fn get(&self, name: &str) -> Option<&Host> {
        self.ids.get(name).map(|id| &self.slots[*id])
    }

    pub fn all(&self) -> impl Iterator<Item = &Host> {
        self.slots.iter().filter(|host| !host.is_forgotten())
    }

    pub fn in_clique(&self, clique: &str) -> impl Iterator<Item = &Host> {
        self.cliques.get(clique).into_iter().flatten().map(|id| &self.slots[*id])
    }

    /// Changes a host, and then all that follows from it.
    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Host)) {
        let id = self.ids.get(name).copied().unwrap_or_else(|| self.add(name));
        let host = &mut self.slots[id];
        let before = host.clique().to_owned();
        edit(host);
        host.used = Resources::sum(host.residents.iter().map(|pod| &pod.shape.request));
        host.has_terminating = host.residents.iter().any(|pod| pod.meta.is_deleting);
        host.shared = self.shared.get(host.clique()).cloned();
        host.trouble = host.find_trouble();
        if host.is_forgotten() {
            self.ids.remove(name);
            self.unused.push(id);
        }
        let after = self.slots[id].clique();
        self.edited.extend([before.clone(), after.to_owned()]);
        if before != after {
            self.cliques.entry(before).or_default().retain(|other| *other != id);
            let members = self.cliques.entry(after.to_owned()).or_default();
            members.insert(members.partition_point(|other| self.slots[*other].name.as_str() < name), id);
            self.cliques.retain(|clique, members| !clique.is_empty() && !members.is_empty());
        }
    }

    /// Puts a clique under channel isolation, or with `None` takes it out.
    pub fn share(&mut self, clique: &str, ledger: Option<Arc<Ledger>>) {
        match ledger {
            Some(ledger) => self.shared.insert(clique.to_owned(), ledger),
            None => self.shared.remove(clique),
        };
        let names: Vec<_> = self.in_clique(clique).map(|host| host.name.clone()).collect();
        names.iter().for_each(|name| self.edit(name, |_| {}));
    }

    fn add(&mut self, name: &str) -> HostId {
        let id = self.unused.pop().unwrap_or_else(|| {
            self.slots.push(Host::default());
            self.slots.len() - 1
        });
        self.slots[id] = Host { id, name: name.to_owned(), ..Host::default() };
        self.ids.insert(name.to_owned(), id);
        id
    }
}

impl Index<HostId> for Hosts {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.slots[id]
    }
}
