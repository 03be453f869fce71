//! What each check of the nodes finds. Nodes with the same fault share a finding. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cliquet_api::names::{GPU, label};
use cliquet_api::reason::Reason;
use cliquet_api::remedy::Remedy::*;
use cliquet_api::resources::{FabricNodeStatus, FabricState, ImexState};
use cliquet_api::words::{counted, listed};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use kube::ResourceExt;

use super::facts::Facts;
use super::findings::{Findings, fail, numbers, unknown, warn};
use crate::cluster::{component, is_ready, trouble};
use crate::report::Finding;

/// The first whose IMEX takes names in its node list.
const OLDEST_DRIVER: [u32; 3] = [570, 158, 1];
/// The first whose IMEX is known to look its peers' names up again when it is signalled.
const SIGNALLED_DRIVER: [u32; 3] = [580, 0, 0];
/// Parts of the daemon's reasons.
const NO_BINARY: &str = "there is no nvidia-imex";
const OF_THE_HOST: &str = "the host runs its own nvidia-imex";
const OF_A_POD: &str = "another Pod runs nvidia-imex";

pub fn grouped<'a>(faults: impl Iterator<Item = (String, Finding)>, pass: String) -> Findings<'a> {
    let mut all = BTreeMap::new();
    for (node, finding) in faults {
        all.entry((finding.verdict, finding.detail.clone())).or_insert(finding).nodes.push(node);
    }
    Ok(if all.is_empty() { vec![Finding::pass(pass)] } else { all.into_values().collect() })
}

/// Judges each node that has a FabricNode.
fn each(
    facts: &Facts,
    pass: String,
    judge: impl Fn(&NodeSystemInfo, &FabricNodeStatus) -> Option<Finding>,
) -> Findings<'_> {
    let nodes: HashMap<_, _> = facts.nodes.as_ref()?.iter().map(|node| (node.name_any(), node)).collect();
    let fabric = facts.fabric.as_ref()?;
    if fabric.is_empty() {
        return Ok(vec![Finding::skipped("no node runs the plugin")]);
    }
    let faults = fabric.iter().filter_map(|it| {
        let system = nodes.get(&it.name_any())?.status.as_ref()?.node_info.clone().unwrap_or_default();
        Some((it.name_any(), judge(&system, it.status.as_ref()?)?))
    });
    grouped(faults, pass)
}

pub fn kubelets(facts: &Facts, pass: String) -> Findings<'_> {
    if !facts.fabric.as_ref().is_ok_and(|all| !all.is_empty()) {
        return Ok(vec![Finding::pass(format!("the API server is {}", facts.version))]);
    }
    each(facts, pass, |NodeSystemInfo { kubelet_version: version, .. }, _| {
        if version.is_empty() {
            return Some(warn("no kubelet has reported its version", UpgradeKubelet));
        } else if numbers(version) < [1, 34, 0] {
            return Some(fail(format!("kubelet is {version:?}, and cannot call the plugin"), UpgradeKubelet));
        }
        let why = match numbers(version) {
            [1, 34, 0..2] => "which can deadlock after 30 minutes without a call to a DRA plugin",
            [1, 34, 0..4] | [1, 35, 0] => {
                "which fails a Pod with several claims if one of them is prepared already"
            }
            _ => return None,
        };
        Some(warn(format!("kubelet is {version:?}, {why}"), UpgradeKubelet))
    })
}

pub fn has_gpus(node: &Node) -> bool {
    node.status.iter().flat_map(|it| it.capacity.as_ref()?.get(GPU)).any(|it| it.0 != "0")
}

pub fn pods(facts: &Facts, now: Timestamp) -> Findings<'_> {
    let mut pods = HashMap::new();
    for pod in facts.pods.as_ref()? {
        pods.insert(
            (pod.spec.as_ref().and_then(|it| it.node_name.clone()).unwrap_or_default(), component(pod)),
            pod,
        );
    }
    let statuses: HashMap<_, _> =
        facts.fabric.as_ref()?.iter().map(|it| (it.name_any(), it.status.as_ref())).collect();
    let is_served = |node: &&Node| {
        statuses.contains_key(&node.name_any()) || pods.contains_key(&(node.name_any(), "plugin"))
    };
    let nodes: Vec<_> =
        facts.nodes.as_ref()?.iter().filter(|node| is_served(node) || has_gpus(node)).collect();
    if !nodes.iter().any(is_served) {
        return Ok(vec![fail("no node runs cliquet-plugin", SelectNodes)]);
    }
    // An allocator leads with no Pod of ours anywhere, as in a lab of simulated nodes.
    let runs_outside = pods.is_empty() && facts.leader(now).is_some();
    let judge = |node: &&Node| {
        let name = node.name_any();
        let is_up = node
            .status
            .iter()
            .flat_map(|it| &it.conditions)
            .flatten()
            .any(|it| it.type_ == "Ready" && it.status == "True");
        let [plugin, daemon] = ["plugin", "daemon"].map(|part| pods.get(&(name.clone(), part)));
        let status = statuses.get(&name).copied().flatten();
        let finding = match (plugin, status) {
            _ if !is_up => warn("the node is not ready, so what it last reported may be old", MendNode),
            (None, None) => warn("it has GPUs, but does not run cliquet-plugin", SelectNode),
            (None, _) if !runs_outside => fail("cliquet-plugin no longer runs there", SelectOrForgetNode),
            (_, Some(status)) if !status.prepare_error.is_empty() => {
                fail(format!("cliquet-plugin {}", status.prepare_error), MendForPlugin)
            }
            (Some(pod), _) if !is_ready(pod) => {
                fail(format!("cliquet-plugin is {}", trouble(pod)), InspectPod)
            }
            (_, None) => fail("cliquet-plugin has published no FabricNode", InspectPod),
            (_, Some(status)) if !status.has_daemon() => {
                let state = daemon.map_or_else(|| "missing".to_owned(), |pod| trouble(pod));
                fail(format!("cliquet-daemon is {state}"), InspectPod)
            }
            _ => {
                let (key, value) = node.labels().iter().find(|(key, value)| label::is_pause(key, value))?;
                warn(
                    format!("it takes no group while the GPU Operator has it labelled {key}={value}"),
                    AwaitOperator,
                )
            }
        };
        Some((name, finding))
    };
    let outdated = pods.values().filter(|pod| pod.labels().contains_key(label::OUTDATED)).count();
    let waiting = (outdated > 0).then(|| format!("; jobs keep {} outdated", counted(outdated, "daemon")));
    grouped(
        nodes.iter().filter_map(judge),
        format!(
            "{} report{}",
            counted(nodes.len(), "node"),
            waiting
                .or(runs_outside.then(|| "; Cliquet runs outside Pods, so a report may be old".to_owned()))
                .unwrap_or_default()
        ),
    )
}

/// What other tools say of the nodes, by the chart's rules.
pub fn reports(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let rules = &facts.settings.as_ref().map_err(String::as_str)?.failed_if;
    let faults = facts
        .nodes
        .as_ref()?
        .iter()
        .filter(|node| has_gpus(node) || node.labels().contains_key(label::CLIQUE))
        .filter_map(|node| {
            let detail =
                format!("the {} reports it as failed, so it takes no group", rules.matched_by(node)?);
            Some((node.name_any(), fail(detail, ClearReport)))
        });
    grouped(faults, "no node matches recovery.failedIf".to_owned())
}

pub fn driver(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let statuses = facts.fabric.as_ref()?.iter().filter_map(|node| node.status.as_ref());
    let mut counts = HashMap::<_, BTreeMap<_, usize>>::new();
    statuses
        .for_each(|it| *counts.entry(&it.clique).or_default().entry(&it.driver.version).or_default() += 1);
    each(facts, "NVML answers, and each clique has one version that is new enough".to_owned(), |_, status| {
        let version = &status.driver.version;
        let usual = counts[&status.clique]
            .iter()
            .filter(|(it, _)| !it.is_empty())
            .max_by_key(|(_, count)| **count)
            .map(|(it, _)| *it);
        Some(match status.fabric.state {
            FabricState::Unknown if !status.fabric.reason.contains("libnvidia-ml") => {
                fail(&status.fabric.reason, RebootNode)
            }
            FabricState::Unknown => fail(&status.fabric.reason, InstallDriver),
            FabricState::Absent => return None,
            _ if numbers(version) < OLDEST_DRIVER => fail(
                format!("the driver is {version}, and the oldest that works is 570.158.01"),
                UpgradeDriver,
            ),
            _ if status.driver.channel_count == Some(0) => {
                fail("the driver has no IMEX channels", LoadChannels)
            }
            _ if usual != Some(version) => {
                warn(format!("the driver is {version}, and most of its clique has {}", usual?), AlignDrivers)
            }
            _ if numbers(version) < SIGNALLED_DRIVER => warn(
                format!(
                    "the driver is {version}, whose IMEX may not find a peer that joins later or changes its address"
                ),
                UpgradeDriver,
            ),
            _ => return None,
        })
    })
}

pub fn cdi(facts: &Facts, _: Timestamp) -> Findings<'_> {
    each(
        facts,
        "each runtime has CDI on, by its version or its configuration".to_owned(),
        |system, status| {
            let runtime = &system.container_runtime_version;
            Some(
                match (
                    runtime.split_once("://").map(|(name, version)| (name, numbers(version))),
                    status.driver.containerd_cdi,
                ) {
                    (Some(("containerd", version)), _) if version < [1, 7, 0] => {
                        fail(format!("{runtime} has no CDI"), UpgradeContainerd)
                    }
                    (Some(("containerd", _)), Some(false)) => fail(
                        format!("{runtime} has enable_cdi = false, so containers get no channel"),
                        EnableCdi,
                    ),
                    (Some(("containerd", [1, ..])), None) => fail(
                        format!("{runtime} has CDI off by default, and its config does not turn it on"),
                        EnableCdi,
                    ),
                    (Some(("containerd" | "cri-o", _)), _) => return None,
                    _ => warn(
                        format!("whether the runtime {runtime:?} has CDI on is not known"),
                        UseKnownRuntime,
                    ),
                },
            )
        },
    )
}

pub fn toolkit(facts: &Facts, _: Timestamp) -> Findings<'_> {
    each(facts, "none gives out channels by NVIDIA_IMEX_CHANNELS".to_owned(), |_, status| {
        Some(fail(status.channel_leak.as_ref()?, Reason::ChannelLeak))
    })
}

pub fn clique_labels(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let labels: HashMap<_, _> =
        facts.nodes.as_ref()?.iter().map(|it| (it.name_any(), it.labels().get(label::CLIQUE))).collect();
    let faults = facts.fabric.as_ref()?.iter().filter_map(|node| {
        let status = node.status.as_ref().filter(|it| it.fabric.state == FabricState::Healthy)?;
        let shown = (*labels.get(&node.name_any())?).filter(|shown| **shown != status.clique)?;
        let detail = format!("{} says {shown}, and the GPUs say {}", label::CLIQUE, status.clique);
        Some((node.name_any(), fail(detail, Reason::WrongCliqueLabel)))
    });
    grouped(faults, "none contradicts the GPUs".to_owned())
}

fn failure(status: &FabricNodeStatus) -> Option<&str> {
    (status.imex.state == ImexState::Failed).then_some(&status.imex.reason)
}

pub fn imex_binaries(facts: &Facts, _: Timestamp) -> Findings<'_> {
    each(facts, "no node on a fabric lacks them".to_owned(), |_, status| {
        let reason = failure(status).filter(|reason| reason.contains(NO_BINARY))?;
        Some(fail(reason, InstallImex))
    })
}

pub fn other_imex(facts: &Facts, _: Timestamp) -> Findings<'_> {
    each(facts, "none is in the way".to_owned(), |_, status| match failure(status)? {
        reason if reason.contains(OF_THE_HOST) => Some(fail(OF_THE_HOST, MaskHostsImex)),
        reason if !reason.contains(OF_A_POD) => None,
        _ if status.inherited.is_some() => Some(warn("a job still runs on NVIDIA's daemon", AwaitNvidiasJob)),
        _ => Some(fail(OF_A_POD, RemoveOtherImex)),
    })
}

pub fn imex(facts: &Facts, _: Timestamp) -> Findings<'_> {
    each(facts, "wherever it runs, it answers and reaches its peers".to_owned(), |_, status| {
        match failure(status) {
            Some(reason) if [NO_BINARY, OF_THE_HOST, OF_A_POD].iter().any(|known| reason.contains(known)) => {
                None
            }
            Some(reason) if status.imex.host_managed => Some(fail(reason, StartHostsImex)),
            Some(reason) => Some(fail(reason, MendImex)),
            None if status.has_daemon() && status.imex.state == ImexState::Unknown => {
                Some(unknown("its state", &status.imex.reason, Reason::ImexUnknown))
            }
            None if status.imex.unreachable.is_empty() => {
                Some(unknown("whom it reaches", status.imex.peer_doubt()?, Reason::PeersUnknown))
            }
            None => {
                Some(fail(format!("it does not reach {}", listed(&status.imex.unreachable)), ConnectPeers))
            }
        }
    })
}

pub fn fabric(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let statuses = facts.fabric.as_ref()?.iter().filter_map(|node| node.status.as_ref());
    let cliques: Vec<_> =
        statuses.filter(|it| it.fabric.state == FabricState::Healthy).map(|it| &it.clique).collect();
    let pass = format!(
        "{} in {} healthy",
        counted(cliques.len(), "node"),
        counted(BTreeSet::from_iter(&cliques).len(), "clique")
    );
    each(facts, pass, |_, FabricNodeStatus { fabric, .. }| {
        let detail = format!("it is {:?}: {}", fabric.state, fabric.reason);
        match fabric.state {
            FabricState::Healthy if !fabric.reason.is_empty() => Some(warn(&fabric.reason, MendLinks)),
            FabricState::Healthy | FabricState::Unknown => None,
            FabricState::Absent if !cliques.is_empty() => None,
            FabricState::Absent => Some(warn(detail, AddFabric)),
            _ => Some(fail(detail, Reason::FabricUnwell)),
        }
    })
}
