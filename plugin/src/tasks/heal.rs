//! Mends what kubelet will not: claims that it has lost track of, damaged records, and the wait after a failed write.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cliquet_service::backoff::Backoff;
use cliquet_service::files::processes;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::resource::v1::ResourceClaim;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::context::Context;
use crate::context::claims::fetch;
use crate::host::cdi;
use crate::state::NodeState;
use crate::wire::dra::Claim;

const REHEARSE_EVERY: Duration = Duration::from_millis(500);
/// Kubelet's own Unprepare usually comes sooner.
pub(crate) const DOUBT_FOR: Duration = Duration::from_secs(5);
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

pub(crate) async fn await_writable_files(context: &Arc<Context>) {
    loop {
        context.until(|state| state.prepare_error.is_some()).await;
        sleep(REHEARSE_EVERY).await;
        let own = context.clone();
        if let Ok(Ok(())) = spawn_blocking(move || own.files.rehearse()).await {
            context.update(|state| state.prepare_error = None);
        }
    }
}

/// Kubelet repeats a Prepare only when it restarts, so a damaged record would last as long as its job.
pub(crate) async fn mend_damaged_records(context: &Arc<Context>) {
    let mut backoff = Backoff::new(DOUBT_FOR, Duration::from_secs(60));
    loop {
        context.until(|state| !state.damaged_claims().is_empty()).await;
        sleep(backoff.delay()).await;
        if let Err(error) = mend_records(context).await {
            warn!(error = format!("{error:#}"), "cannot look up the claims whose records are damaged");
        }
    }
}

async fn mend_records(context: &Arc<Context>) -> Result<()> {
    let damaged = context.read(NodeState::damaged_claims);
    for claim in claims_on_node(context).await?.into_iter().filter(|claim| damaged.contains(&claim.uid)) {
        let (own, uid) = (context.clone(), claim.uid.clone());
        let mend = async {
            let (record, _) = timeout(DOUBT_FOR, fetch(context, &claim)).await??;
            let write = move || {
                let given = cdi::channel_of(&own.files.specs, &uid);
                own.update(|state| state.mend(&own.files, &uid, &record, given))
            };
            spawn_blocking(write).await?
        };
        match mend.await {
            Ok(true) => info!(uid = claim.uid, "wrote a damaged record anew"),
            Ok(false) => {}
            Err(error) => {
                warn!(uid = claim.uid, error = format!("{error:#}"), "cannot mend a damaged record")
            }
        }
    }
    Ok(())
}

/// A deleted claim proves nothing, as its containers may still run. One with no Pod and no process is over.
pub(crate) async fn forget_vanished_claims(context: &Arc<Context>) {
    let mut suspects = BTreeSet::new();
    loop {
        if suspects.is_empty() {
            let _ = timeout(SWEEP_EVERY, context.until(NodeState::has_doubtful_claims)).await;
        }
        sleep(DOUBT_FOR).await;
        suspects = sweep(context, &suspects).await.unwrap_or_else(|error| {
            warn!(error = format!("{error:#}"), "cannot look for claims that have vanished");
            BTreeSet::new()
        });
    }
}

/// Returns the claims that seem unused. It takes two sweeps to forget one, in case a container was just starting.
async fn sweep(context: &Arc<Context>, suspects: &BTreeSet<String>) -> Result<BTreeSet<String>> {
    let ((claims, mark), host_proc) =
        (context.read(NodeState::prepared_claims), context.settings.host_proc.clone());
    let is_idle = move |(uid, is_old): &(String, bool)| {
        *is_old || host_proc.as_ref().is_some_and(|proc| !may_have_process(proc, uid))
    };
    let mut idle: BTreeSet<_> =
        spawn_blocking(|| claims.into_iter().filter(is_idle).map(|(uid, _)| uid).collect()).await?;
    if !idle.is_empty() {
        idle = &idle - &claims_of_pods(context).await?;
    }
    for uid in idle.intersection(suspects) {
        let (own, claim) = (context.clone(), uid.clone());
        if spawn_blocking(move || own.update(|state| state.forget(&own.files, &claim, mark))).await?? {
            info!(uid, "forgot a claim that vanished with no Unprepare");
        }
    }
    Ok(idle)
}

fn may_have_process(host_proc: &Path, uid: &str) -> bool {
    let marker = format!("root{}", cdi::marker(uid));
    let may_have = |process: std::path::PathBuf| match process.join(&marker).symlink_metadata() {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    };
    processes(host_proc).map_or(true, |mut all| all.any(may_have))
}

/// The uids of the claims of this node's Pods that have not finished.
pub(crate) async fn claims_of_pods(context: &Context) -> Result<BTreeSet<String>> {
    Ok(claims_on_node(context).await?.into_iter().map(|claim| claim.uid).collect())
}

async fn claims_on_node(context: &Context) -> Result<Vec<Claim>> {
    let fields =
        format!("spec.nodeName={},status.phase!=Succeeded,status.phase!=Failed", context.settings.node);
    let pods = context
        .limiter
        .call(Api::<Pod>::all(context.client.clone()).list(&ListParams::default().fields(&fields)))
        .await?;
    let mut found = Vec::new();
    for pod in pods {
        let named = pod
            .spec
            .iter()
            .flat_map(|spec| &spec.resource_claims)
            .flatten()
            .map(|it| &it.resource_claim_name);
        let made = pod
            .status
            .iter()
            .flat_map(|it| &it.resource_claim_statuses)
            .flatten()
            .map(|it| &it.resource_claim_name);
        let namespace = pod.namespace().unwrap_or_default();
        let claims = Api::<ResourceClaim>::namespaced(context.client.clone(), &namespace);
        for name in named.chain(made).flatten().cloned().collect::<Vec<_>>() {
            let uid =
                context.limiter.call(claims.get_metadata_opt(&name)).await?.and_then(|it| it.metadata.uid);
            found.extend(uid.map(|uid| Claim { namespace: namespace.clone(), name, uid }));
        }
    }
    Ok(found)
}
