//! The Events of nodes.

use cliquet_api::driver::Driver;
use cliquet_api::names::{NVIDIA_DAEMON_CLASS, TEMPLATE_CLASS, label};
use cliquet_api::reason::Reason;
use cliquet_api::resources::{FabricNodeStatus, FabricState, ImexState};
use cliquet_api::words::listed;

use super::{Event, Topic};
use crate::model::Kind;
use crate::snapshot::{Changes, NodeInfo, Snapshot};

pub(super) fn node_events(seen: &[&NodeInfo], mislabelled: &[&NodeInfo]) -> Vec<Event> {
    let wrong_labels = mislabelled.iter().filter_map(|node| {
        let is_well = node.fabric.as_ref()?.fabric.state == FabricState::Healthy;
        let truth = node.clique.as_deref().filter(|_| is_well).unwrap_or("that it has no working fabric");
        let (key, wrong) = (label::CLIQUE, node.label(label::CLIQUE)?);
        let message = format!(
            "its label {key} says {wrong} and its GPUs say {truth}; Cliquet corrected that, and another writer puts it back"
        );
        warning(node, Topic::Label, Reason::WrongCliqueLabel, message)
    });
    wrong_labels.chain(seen.iter().flat_map(|node| [fault(node), damage(node)]).flatten()).collect()
}

fn warning(node: &NodeInfo, topic: Topic, reason: Reason, message: String) -> Option<Event> {
    Some(Event::warning(Kind::Node, &node.object.as_ref()?.meta, topic, reason, message))
}

fn fault(node: &NodeInfo) -> Option<Event> {
    let FabricNodeStatus { fabric, imex, prepare_error, .. } = &**node.fabric.as_ref()?;
    let (reason, message) = match fabric.state {
        FabricState::Healthy if imex.state == ImexState::Failed && node.nvidia_domain().is_none() => {
            (Reason::ImexFailed, imex.reason.clone())
        }
        FabricState::Healthy | FabricState::Absent if !prepare_error.is_empty() => {
            (Reason::NodeUnable, format!("cliquet-plugin {prepare_error}"))
        }
        FabricState::Healthy | FabricState::Absent => {
            node.bad_setting().map(|(reason, cure)| (reason, cure.to_owned()))?
        }
        state => (Reason::FabricUnwell, format!("the NVLink fabric is {state:?}: {}", fabric.reason)),
    };
    warning(node, Topic::Fault, reason, message)
}

fn damage(node: &NodeInfo) -> Option<Event> {
    let damaged = node.fabric.as_ref().map(|status| &status.damaged).filter(|claims| !claims.is_empty())?;
    let message = format!(
        "the records of the claims {} cannot be read; the node stays held until its plugin has written them anew, or they end",
        listed(damaged)
    );
    warning(node, Topic::Damage, Reason::RecordDamaged, message)
}

/// Tells the Pods and nodes that have changed why nothing is done for them.
pub(crate) fn without_its_driver(snapshot: &Snapshot, changes: &Changes) -> Vec<Event> {
    let (reason, message) = match snapshot.driver() {
        Driver::Cliquet => (
            Reason::RivalDriver,
            format!(
                "Cliquet does nothing while NVIDIA's ComputeDomain driver is on, as the DeviceClass {NVIDIA_DAEMON_CLASS} shows; \
                set resources.computeDomains.enabled=false in NVIDIA's chart"
            ),
        ),
        Driver::Nvidia => (
            Reason::DriverOff,
            format!(
                "Cliquet places nothing while NVIDIA's ComputeDomain driver is off, as the lack of its DeviceClass {TEMPLATE_CLASS} shows; \
                set resources.computeDomains.enabled=true in NVIDIA's chart"
            ),
        ),
    };
    let pods =
        changes.domains.iter().flat_map(|key| snapshot.annotated_pods(key)).filter(|pod| pod.is_pending);
    let nodes =
        changes.nodes.iter().filter_map(|name| snapshot.nodes.get(name)).filter(|node| node.fabric.is_some());
    (pods.map(|pod| Event::warning(Kind::Pod, &pod.meta, Topic::Waiting, reason, &message)))
        .chain(nodes.filter_map(|node| warning(node, Topic::Fault, reason, message.clone())))
        .collect()
}
