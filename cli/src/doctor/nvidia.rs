//! What the checks find beside NVIDIA's driver. No I/O.

use std::collections::HashSet;

use cliquet_api::names::{DAEMON_SET, TEMPLATE_CLASS, label};
use cliquet_api::reason::Reason;
use cliquet_api::remedy::Remedy::*;
use cliquet_api::words::counted;
use cliquet_service::cluster::CallError;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::facts::Facts;
use super::findings::{Findings, fail, warn};
use super::nodes::{grouped, has_gpus};
use crate::cluster::component;
use crate::report::Finding;

pub fn is_on(facts: &Facts) -> Result<bool, &CallError> {
    Ok(!facts.lacks_domains && facts.classes.as_ref()?.iter().any(|it| it.name_any() == TEMPLATE_CLASS))
}

pub fn driver(facts: &Facts, _: Timestamp) -> Findings<'_> {
    Ok(vec![match is_on(facts)? {
        true => Finding::pass(
            "its ComputeDomain half is on; the health of the fabric and of IMEX is for it to tell",
        ),
        false => fail(
            format!(
                "there is no DeviceClass {TEMPLATE_CLASS} or no ComputeDomain CRD, so Cliquet places nothing"
            ),
            Reason::DriverOff,
        ),
    }])
}

pub fn nodes(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let served =
        HashSet::<_>::from_iter(facts.slices.as_ref()?.iter().flat_map(|it| it.spec.node_name.clone()));
    let daemons = Vec::from_iter(facts.pods.as_ref()?.iter().filter(|pod| component(*pod) == "daemon"));
    let is_labelled = |node: &Node| node.labels().get(label::CLIQUE).is_some_and(|it| !it.is_empty());
    let is_candidate =
        |node: &&Node| has_gpus(node) || is_labelled(node) || served.contains(&node.name_any());
    let nodes = Vec::from_iter(facts.nodes.as_ref()?.iter().filter(is_candidate));
    let labelled = nodes.iter().filter(|node| is_labelled(node)).count();
    if labelled == 0 {
        return Ok(vec![fail(
            format!("no node has the label {}, so no rack is known", label::CLIQUE),
            LabelCliques,
        )]);
    }
    let judge = |node: &Node| {
        let name = Some(node.name_any());
        match daemons.iter().find(|pod| pod.spec.iter().any(|it| it.node_name == name)) {
            Some(pod) => Some(fail(
                "Cliquet's own daemon is left there, so it takes no group",
                (
                    RemoveOwnDaemon,
                    format!(
                        "kubectl -n {} delete daemonset {DAEMON_SET}",
                        pod.namespace().unwrap_or_default()
                    ),
                ),
            )),
            None if !is_labelled(node) => Some(warn(
                format!("it lacks the label {}, so it takes no group", label::CLIQUE),
                LabelCliques,
            )),
            None => (!served.contains(&node.name_any())).then(|| {
                fail("NVIDIA's plugin offers no channel there, so it takes no group", MendNvidiasPlugin)
            }),
        }
    };
    let faults = nodes.iter().filter_map(|node| Some((node.name_any(), judge(node)?)));
    grouped(faults, format!("NVIDIA's plugin offers a channel on {} in cliques", counted(labelled, "node")))
}
