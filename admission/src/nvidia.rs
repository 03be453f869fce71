//! What cannot be had beside NVIDIA's driver.

use cliquet_api::intent::{BadAnnotation, Intent};
use cliquet_api::names::GPU;
use cliquet_api::names::annotation::{INDEX, WAIT_FOR_PEERS};
use cliquet_api::quantity::amount;
use cliquet_api::words::counted;
use k8s_openapi::api::core::v1::PodSpec;

/// Of the four that a node of an NVL72 rack has.
const HALF_OF_THE_GPUS: i64 = 2;

pub(crate) fn refuse_what_it_lacks(spec: &PodSpec, intent: &Intent) -> Result<(), BadAnnotation> {
    if intent.waits_for_peers {
        let problem =
            "NVIDIA's plugin holds no Pod back for its peers; remove it, or set nodes.driver: cliquet";
        return Err(BadAnnotation::new(WAIT_FOR_PEERS, true, problem));
    }
    match spec.node_name.as_deref().filter(|node| !node.is_empty()) {
        Some(_) => Err(BadAnnotation::new(
            INDEX,
            intent.index,
            "beside NVIDIA's driver a Pod with a nodeName never gets its channel; name the node in a nodeSelector",
        )),
        None => Ok(()),
    }
}

pub(crate) fn small_pod_warning(spec: &PodSpec) -> Option<String> {
    let limits = spec.containers.iter().filter_map(|it| it.resources.as_ref()?.limits.as_ref()?.get(GPU));
    let gpus = limits.filter_map(|quantity| amount(GPU, quantity)).fold(0, i64::saturating_add);
    (1..=HALF_OF_THE_GPUS).contains(&gpus).then(|| {
        format!(
            "NVIDIA's driver gives a node's channel to one Pod, so each Pod of {} takes a node of its own",
            counted(gpus, "GPU")
        )
    })
}
