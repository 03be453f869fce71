use anyhow::Result;
use cliquet_api::names::GATE;
use cliquet_service::cluster::list;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};

pub(super) async fn gated_pods(client: &Client) -> Result<Vec<Pod>> {
    let is_gated =
        |pod: &Pod| pod.spec.iter().flat_map(|it| &it.scheduling_gates).flatten().any(|it| it.name == GATE);
    let unbound = ListParams::default().fields("spec.nodeName=");
    Ok(list(&Api::all(client.clone()), unbound, |pod| is_gated(&pod).then_some(pod)).await?)
}
