//! Helm installs the folder `crds` once, and never upgrades it.

use anyhow::{Context, Result};
use cliquet_service::cluster::call;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tracing::info;

pub(super) async fn apply(client: Client, texts: &[String]) -> Result<()> {
    let api = Api::<CustomResourceDefinition>::all(client);
    for text in texts {
        let wanted: Value = serde_json::from_str(text).context("--apply-crd is not JSON")?;
        let name = wanted["metadata"]["name"].as_str().context("--apply-crd has no metadata.name")?;
        if call(api.get_opt(name)).await?.is_some_and(|existing| !is_ours(&existing)) {
            info!(name, "leaving another driver's CRD as it is");
            continue;
        }
        // Under any other name, Helm 4 would conflict with these fields at a later install.
        let applied =
            call(api.patch(name, &PatchParams::apply("helm").force(), &Patch::Apply(&wanted))).await;
        applied.with_context(|| format!("cannot apply the CRD {name}"))?;
        info!(name, "applied the CRD");
    }
    Ok(())
}

/// The ComputeDomain CRD has NVIDIA's name, and only ours has this column. templates/crds.yaml asks the same.
fn is_ours(crd: &CustomResourceDefinition) -> bool {
    let mut columns = crd.spec.versions.iter().flat_map(|it| &it.additional_printer_columns).flatten();
    let is_anothers = crd.annotations().contains_key("meta.helm.sh/release-name")
        && crd.labels().get("app.kubernetes.io/name").is_none_or(|name| name != "cliquet");
    crd.spec.group == "cliquet.dev" || (columns.any(|column| column.name == "Placed") && !is_anothers)
}
