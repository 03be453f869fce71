//! Fills in the certificates that a ledger lacks, on its way to the API server.

use anyhow::{Context, Result};
use cliquet_api::resources::{CliqueSpec, LedgerDomain};
use cliquet_certs::imex::MasterKey;
use cliquet_service::cluster::call;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use tracing::warn;

use cliquet_planner::model::Kind;
use cliquet_planner::writes::{Action, Write};

const SECRET: &str = "cliquet-allocator";
const ENTRY: &str = "master.key";

pub(super) struct Signer {
    secrets: Api<Secret>,
    key: OnceCell<MasterKey>,
}

impl Signer {
    pub fn new(client: Client) -> Self {
        Self { secrets: Api::default_namespaced(client), key: OnceCell::new() }
    }

    /// The write to make in place of this one. If signing fails the ledger goes without, and comes here again.
    pub async fn complete(&self, write: &Write) -> Option<Write> {
        let (Kind::Clique, Action::Merge(patch)) = (write.kind, &write.action) else { return None };
        let mut spec = CliqueSpec::deserialize(&patch["spec"])
            .ok()
            .filter(|it| it.imex_domains().iter().any(LedgerDomain::needs_signing))?;
        let key = self.key.get_or_try_init(|| self.load_key()).await;
        let key =
            key.inspect_err(|error| warn!(error = format!("{error:#}"), "cannot sign for IMEX")).ok()?;
        for domain in spec.entries_mut().filter(|domain| domain.needs_signing()) {
            if let Err(error) = key.sign(domain) {
                warn!(domain.namespace, domain.name, error = format!("{error:#}"), "cannot sign for IMEX");
            }
        }
        let mut patch = patch.clone();
        patch["spec"] = json!(spec);
        Some(Write { action: Action::Merge(patch), ..write.clone() })
    }

    async fn load_key(&self) -> Result<MasterKey> {
        let secret = call(self.secrets.get(SECRET))
            .await
            .with_context(|| format!("cannot read the Secret {SECRET}"))?;
        if let Some(key) = secret.data.as_ref().and_then(|data| MasterKey::from_bytes(&data.get(ENTRY)?.0)) {
            return Ok(key);
        }
        let key = MasterKey::generate()?;
        let data = json!({ENTRY: ByteString(key.as_bytes().to_vec())});
        let patch = json!({"metadata": {"resourceVersion": secret.metadata.resource_version}, "data": data});
        call(self.secrets.patch(SECRET, &PatchParams::default(), &Patch::Merge(patch))).await?;
        Ok(key)
    }
}
