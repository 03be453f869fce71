//! What the API server would refuse, and `plan` must therefore not call fitting.

use anyhow::{Context, Result, bail, ensure};
use cliquet_api::containers::{all_containers, is_gpu_resource};
use cliquet_api::intent::excerpt;
use cliquet_api::names::is_name;
use cliquet_api::quantity::amount;
use cliquet_api::workloads::Registry;
use cliquet_api::workloads::templates::describe;
use cliquet_inject::Manifest;
use cliquet_planner::model::Kind;
use cliquet_service::cluster::{CallError, call};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::PodSpec;
use kube::api::{DynamicObject, PostParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::Value;

const AT_ONCE: usize = 8;

/// Creates each workload as a dry run, which is checked before its name is found to be taken.
///
/// One that this user may not create, or whose kind or namespace is missing, passes.
pub async fn ask_server(client: &Client, manifests: &[Manifest], workloads: Registry) -> Result<()> {
    let ask = async |Manifest { origin, object }: &Manifest| {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(client.default_namespace());
        let resource = workloads.kind_of(object).map(|kind| Kind::Workload(kind).resource());
        let Some(resource) =
            resource.filter(|it| object["apiVersion"] == it.api_version && is_name(namespace))
        else {
            return Ok(());
        };
        // A copy from the cluster was accepted once, and has fields that no new object may have.
        if !object["metadata"]["resourceVersion"].is_null() {
            return Ok(());
        }
        let options = PostParams { dry_run: true, ..PostParams::default() };
        let mut request = Request::new(DynamicObject::url_path(&resource, Some(namespace)))
            .create(&options, object.to_string().into_bytes())?;
        *request.uri_mut() = format!("{}&fieldValidation=Strict", request.uri()).parse()?;
        match call(client.request_text(request)).await {
            Err(CallError::Refused { code: 400 | 422, message }) => {
                bail!("{origin}: {}: the API server would refuse it: {message}", describe(object))
            }
            _ => Ok(()),
        }
    };
    stream::iter(manifests).map(ask).buffered(AT_ONCE).try_collect().await
}

/// The server sees these in another project's workload only once its controller makes a Pod.
pub fn check_gpus(spec: &PodSpec) -> Result<()> {
    for (container, resources) in
        all_containers(spec).filter_map(|it| Some((&it.name, it.resources.as_ref()?)))
    {
        let asked = resources.requests.iter().chain(&resources.limits).flatten();
        for (name, quantity) in asked.filter(|(name, _)| is_gpu_resource(name)) {
            let subject = || {
                format!("the container {} asks for {} of {name}", excerpt(container), excerpt(&quantity.0))
            };
            // In thousandths, as a CPU is counted.
            let thousandths =
                amount("cpu", quantity).filter(|it| *it >= 0 && (it % 1000 == 0 || *it == i64::MAX));
            let thousandths =
                thousandths.with_context(|| format!("{}, which must be a whole number", subject()))?;
            let limit = resources.limits.as_ref().and_then(|all| amount("cpu", all.get(name)?));
            ensure!(
                limit == Some(thousandths),
                "{}, and must have that same number in its limits",
                subject()
            );
        }
    }
    Ok(())
}

/// `inject` puts the quotes in, and kubectl does not.
pub fn check_quotes(pod: &Value) -> Result<()> {
    let mut annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    match annotations.find(|(_, value)| !value.is_string() && !value.is_null()) {
        Some((key, value)) => bail!("the annotation {} is {value}, and must be in quotes", excerpt(key)),
        None => Ok(()),
    }
}
