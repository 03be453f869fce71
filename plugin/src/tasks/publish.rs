//! Keeps the node's FabricNode and ResourceSlice true, also when something else deletes them.

use std::convert::identity;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use cliquet_api::domain::{short_hash, with_suffix};
use cliquet_api::names::{DIRECT_DEVICE, DRIVER, TEMPLATE_DEVICE};
use cliquet_api::resources::{FabricNode, FabricNodeSpec};
use cliquet_service::backoff::Backoff;
use cliquet_service::cluster::{named, watch};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::resource::v1::{
    Device, DeviceAttribute, ResourcePool, ResourceSlice, ResourceSliceSpec,
};
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use crate::context::Context;
use crate::state::NodeState;

/// How long a passing state, such as IMEX starting, must last to be worth a write.
const PASSING: Duration = Duration::from_secs(1);

pub(crate) async fn keep_fabric_node(context: &Context) {
    let name = &context.settings.node;
    let adopt =
        |existing: &FabricNode| existing.status.iter().for_each(|it| context.update(|state| state.adopt(it)));
    keep(context, name, adopt, |state, existing| {
        let (status, published) = (state.status(), existing.and_then(|it| it.status.as_ref()));
        let grace =
            if published.is_none_or(|it| state.is_urgent(it, &status)) { Duration::ZERO } else { PASSING };
        (published != Some(&status))
            .then(|| (FabricNode { status: Some(status), ..FabricNode::new(name, FabricNodeSpec {}) }, grace))
    })
    .await;
}

fn slice_name(node: &str) -> String {
    with_suffix(node, &format!("nvlink-{}", short_hash([node])))
}

/// Kubelet removes an earlier plugin's only after 30 s with none, and two slices make the node's pool invalid.
pub(crate) async fn delete_other_slices(context: &Context) -> Result<()> {
    let (api, name) = (Api::<ResourceSlice>::all(context.client.clone()), &context.settings.node);
    let ours = ListParams::default().fields(&format!("spec.nodeName={name},spec.driver={DRIVER}"));
    for slice in context
        .limiter
        .call(api.list_metadata(&ours))
        .await?
        .iter()
        .filter(|it| it.name_any() != slice_name(name))
    {
        context.limiter.call(api.delete(&slice.name_any(), &DeleteParams::default())).await?;
    }
    Ok(())
}

pub(crate) async fn keep_slice(context: &Context) {
    let name = slice_name(&context.settings.node);
    keep(
        context,
        &name,
        |_| {},
        |state, existing: Option<&ResourceSlice>| {
            let generation = existing.map_or(1, |slice| slice.spec.pool.generation + 1);
            let spec = ResourceSliceSpec {
                driver: DRIVER.to_owned(),
                node_name: Some(context.settings.node.clone()),
                pool: ResourcePool {
                    name: context.settings.node.clone(),
                    generation,
                    resource_slice_count: 1,
                },
                devices: Some(devices(state)),
                ..ResourceSliceSpec::default()
            };
            let wanted = ResourceSlice {
                metadata: ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() },
                spec,
            };
            (state.is_registered() && existing.is_none_or(|it| it.spec.devices != wanted.spec.devices))
                .then_some((wanted, Duration::ZERO))
        },
    )
    .await;
}

fn devices(state: &NodeState) -> Vec<Device> {
    let device = |name: &str, kind: &str| {
        let text =
            |text: &str| DeviceAttribute { string: Some(text.to_owned()), ..DeviceAttribute::default() };
        let id = DeviceAttribute { int: Some(0), ..DeviceAttribute::default() };
        let attributes = [("type", text(kind)), ("id", id), ("clique", text(state.clique()))];
        let attributes = Some(attributes.into_iter().map(|(key, value)| (key.to_owned(), value)).collect());
        Device { name: name.to_owned(), attributes, ..Device::default() }
    };
    let template = state.offers_template_device().then(|| device(TEMPLATE_DEVICE, "channel"));
    template.into_iter().chain([device(DIRECT_DEVICE, "direct")]).collect()
}

/// `correction` gives the object to write if the existing one is wrong, and how long it may stay wrong.
async fn keep<K>(
    context: &Context,
    name: &str,
    adopt: impl Fn(&K),
    correction: impl Fn(&NodeState, Option<&K>) -> Option<(K, Duration)>,
) where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned + Send + 'static,
{
    let api = Api::<K>::all(context.client.clone());
    let mut changes = watch(api.clone(), named(name), identity);
    let mut existing = changes.next().await.and_then(|change| change.into_single());
    existing.iter().for_each(adopt);
    let (mut states, mut backoff) = (context.subscribe(), Backoff::default());
    let (mut wrong_since, mut not_before) = (None, Instant::now());
    loop {
        let wanted =
            context.read(|state| correction(state, existing.as_ref()).filter(|_| state.is_informed()));
        wrong_since = wanted.as_ref().map(|_| wrong_since.unwrap_or_else(Instant::now));
        let due =
            wanted.zip(wrong_since).map(|((wanted, grace), since)| (wanted, not_before.max(since + grace)));
        let write_at = due.as_ref().map(|(_, at)| *at);
        tokio::select! {
            Some(change) = changes.next() => existing = change.into_single(),
            _ = states.changed() => {}
            () = sleep_until(write_at.unwrap_or(not_before)), if write_at.is_some() => {
                let Some((wanted, _)) = due else { continue };
                match write(context, &api, wanted, existing.as_ref()).await {
                    Ok(written) if existing.as_ref().is_some_and(|it| it.resource_version() == written.resource_version()) => {
                        warn!(kind = &*K::kind(&()), name, "the API server drops part of what is written; is its CRD outdated?");
                        not_before = Instant::now() + backoff.delay();
                    }
                    Ok(written) => {
                        (existing, wrong_since) = (Some(written), None);
                        backoff.reset();
                    }
                    Err(error) => {
                        warn!(kind = &*K::kind(&()), name, %error, "cannot publish");
                        not_before = Instant::now() + backoff.delay();
                    }
                }
            }
        }
    }
}

async fn write<K>(context: &Context, api: &Api<K>, mut wanted: K, existing: Option<&K>) -> Result<K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    if let Some(existing) = existing {
        wanted.meta_mut().clone_from(existing.meta());
        return Ok(context
            .limiter
            .call(api.replace(&existing.name_any(), &PostParams::default(), &wanted))
            .await?);
    }
    let owner =
        context.limiter.call(Api::<Node>::all(context.client.clone()).get(&context.settings.node)).await?;
    wanted.owner_references_mut().extend(owner.owner_ref(&()));
    Ok(context.limiter.call(api.create(&PostParams::default(), &wanted)).await?)
}
