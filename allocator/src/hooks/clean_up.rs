//! Takes off what would block others once Cliquet is gone.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use cliquet_api::names::annotation::{FAILED_AT, KEPT_BY, SPARE_FOR};
use cliquet_api::names::{DOMAIN_FINALIZER, GATE, KEEP_NODE, MANAGER, RESERVED_TAINT, TEMPLATE_CLASS, label};
use cliquet_api::resources::{Clique, ComputeDomain, Fleet, Move};
use cliquet_service::cluster::{call, list};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::resource::v1::ResourceClaimTemplate;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::time::sleep;
use tracing::info;

use super::gated::gated_pods;
use super::guards::has_class;

const PAUSE: Duration = Duration::from_millis(250);

pub(super) async fn clean_up(client: Client) -> Result<()> {
    // One that is still stopping would put it all back.
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let allocators = ListParams::default()
        .labels("app.kubernetes.io/name=cliquet,app.kubernetes.io/component=allocator")
        .fields("status.phase=Running");
    let may_write =
        |pod: &Pod| pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| end.0 > jiff::Timestamp::now());
    while call(pods.list(&allocators)).await?.iter().any(may_write) {
        sleep(PAUSE).await;
    }
    while sweep(&client).await? > 0 {
        sleep(PAUSE).await;
    }
    Ok(())
}

/// Returns how many objects still had something.
async fn sweep(client: &Client) -> Result<usize> {
    let (nodes, mut count) = (Api::<Node>::all(client.clone()), 0);
    let tainted = list(&nodes, ListParams::default(), |mut node: Node| {
        let taints = node.spec.take().and_then(|spec| spec.taints).unwrap_or_default();
        let others: Vec<_> = taints.iter().filter(|it| it.key != RESERVED_TAINT).collect();
        let note = node.annotations().get(KEPT_BY);
        let added = note
            .iter()
            .flat_map(|note| note.split(',').filter(|key| KEEP_NODE.contains(key)).chain([KEPT_BY]));
        let own = [FAILED_AT, SPARE_FOR].into_iter().filter(|key| node.annotations().contains_key(*key));
        let annotations = Map::from_iter(added.chain(own).map(|key| (key.to_owned(), Value::Null)));
        let has_any = others.len() < taints.len() || !annotations.is_empty();
        let change = json!({"metadata": {"annotations": annotations}, "spec": {"taints": others}});
        has_any.then_some((node, change))
    });
    for (node, change) in tainted.await? {
        count += patch(&nodes, &node, change).await?;
    }
    // One with a direct claim stays Pending, and does not start with no channel. Any other is its scheduler's now.
    for pod in gated_pods(client).await? {
        let gates = pod.spec.iter().flat_map(|spec| &spec.scheduling_gates).flatten();
        let change = json!({"spec": {"schedulingGates": Vec::from_iter(gates.filter(|it| it.name != GATE))}});
        count += patch(&Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), &pod, change)
            .await?;
    }
    // `inject` would go on leaving the domains to the allocator.
    count += delete(client, |_: &Fleet| true).await?;
    // The finalizer is also that of NVIDIA's driver, whose class this is now that ours has gone.
    if has_class(client, TEMPLATE_CLASS).await? {
        // `status` would go on showing the reservations, and a later install would take the moves up.
        count += delete(client, |it: &Clique| it.spec.domains.is_empty() && it.spec.shared.is_none()).await?;
        count += delete(client, |_: &Move| true).await?;
    } else {
        count += drop_finalizers::<ComputeDomain>(client, "").await?;
        count +=
            drop_finalizers::<ResourceClaimTemplate>(client, &format!("{}=Workload", label::TEMPLATE_TARGET))
                .await?;
    }
    Ok(count)
}

async fn delete<K>(client: &Client, is_stale: fn(&K) -> bool) -> Result<usize>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let api = Api::<K>::all(client.clone());
    let names = list(&api, ListParams::default(), |it: K| is_stale(&it).then(|| it.name_any())).await?;
    for name in &names {
        call(api.delete(name, &Default::default()))
            .await
            .with_context(|| format!("cannot delete the {} {name}", K::kind(&())))?;
    }
    Ok(names.len())
}

async fn drop_finalizers<K>(client: &Client, selector: &str) -> Result<usize>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    let has_ours = |object: K| object.finalizers().iter().any(|it| it == DOMAIN_FINALIZER).then_some(object);
    let held = list(&Api::all(client.clone()), ListParams::default().labels(selector), has_ours).await?;
    for object in &held {
        let others: Vec<_> = object.finalizers().iter().filter(|it| *it != DOMAIN_FINALIZER).collect();
        let api = Api::namespaced(client.clone(), &object.namespace().unwrap_or_default());
        patch(&api, object, json!({"metadata": {"finalizers": others}})).await?;
    }
    Ok(held.len())
}

/// An object that has changed meanwhile is left to the next sweep.
async fn patch<K>(api: &Api<K>, object: &K, mut change: Value) -> Result<usize>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    change["metadata"]["resourceVersion"] = json!(object.resource_version());
    let options = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    match call(api.patch(&name, &options, &Patch::Merge(change))).await {
        Ok(_) => info!(%kind, namespace, name, "let go"),
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) => return Err(error).with_context(|| format!("cannot let go of the {kind} {name}")),
    }
    Ok(1)
}
