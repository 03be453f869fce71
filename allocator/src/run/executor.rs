//! Makes one write.

use std::sync::Arc;
use std::time::SystemTime;

use cliquet_api::names::MANAGER;
use cliquet_api::workloads::Registry;
use cliquet_service::cluster::{self, CallError};
use cliquet_service::traces::{self, Subject};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};
use tracing::{debug, info, warn};

use super::signer::Signer;
use super::watches::read;
use cliquet_planner::model::{Key, Kind, Object};
use cliquet_planner::snapshot::Snapshot;
use cliquet_planner::writes::{Action, Purpose, Write};

#[derive(Default)]
pub(super) struct Answer {
    /// The object as it is now, if the server sent it.
    pub object: Option<Object>,
    /// Why the server will not take the write, unless that is only a lost race.
    pub refusal: Option<String>,
    pub is_made: bool,
}

pub(super) struct Executor {
    client: Client,
    signer: Signer,
    workloads: Registry,
}

impl Executor {
    pub fn new(client: Client, workloads: Registry) -> Self {
        Self { signer: Signer::new(client.clone()), client, workloads }
    }

    /// It reads the snapshot at once, for the names in logs and traces.
    pub fn send(
        self: Arc<Self>,
        write: Arc<Write>,
        snapshot: &Snapshot,
    ) -> impl Future<Output = Answer> + use<> {
        let Subject { domain, pod, claim, .. } = subject(snapshot, &write);
        let names = [domain, pod, claim].map(str::to_owned);
        let queued_since =
            snapshot.creation_time(&write.key).filter(|_| write.purpose == Purpose::ReleasePod);
        async move {
            let [domain, pod, claim] = &names;
            self.send_as(
                &write,
                Subject { namespace: &write.key.namespace, domain, pod, claim },
                queued_since,
            )
            .await
        }
    }

    async fn send_as(&self, write: &Write, subject: Subject<'_>, queued_since: Option<Timestamp>) -> Answer {
        let (purpose, object): (&str, _) = (write.purpose.into(), write.key.to_string());
        let [domain, pod, claim] =
            [subject.domain, subject.pod, subject.claim].map(|name| (!name.is_empty()).then_some(name));
        let (start, signed) = (SystemTime::now(), self.signer.complete(write).await);
        match call(&self.client, signed.as_ref().unwrap_or(write)).await {
            Ok(written) => {
                info!(purpose, object, domain, pod, claim, "wrote");
                traces::record(purpose, subject, start, None);
                queued_since
                    .into_iter()
                    .for_each(|since| traces::record("queue", subject, since.into(), None));
                Answer {
                    object: written.and_then(|it| read(write.kind, &json!(it), self.workloads)),
                    refusal: None,
                    is_made: true,
                }
            }
            // An autoscaler's kind that is not found is not installed.
            Err(error)
                if error.is_conflict()
                    || (error.is_not_found() && write.purpose != Purpose::RequestNodes) =>
            {
                debug!(purpose, object, domain, pod, claim, %error, "lost a race");
                Answer::default()
            }
            Err(error) => {
                warn!(purpose, object, domain, pod, claim, %error, "cannot write");
                traces::record(purpose, subject, start, Some(error.to_string()));
                Answer { refusal: Some(error.to_string()), ..Answer::default() }
            }
        }
    }
}

fn subject<'a>(snapshot: &'a Snapshot, write: &'a Write) -> Subject<'a> {
    let Key { namespace, name } = &write.key;
    let (pod, claim) = match (write.kind, &write.action) {
        (Kind::Pod, _) => (Some(&**name), snapshot.claim_of_pod(&write.key)),
        (Kind::ResourceClaim, Action::Create(claim)) => {
            (claim["metadata"]["ownerReferences"][0]["name"].as_str(), Some(&**name))
        }
        (Kind::ResourceClaim, _) => (snapshot.pod_of_claim(&write.key), Some(&**name)),
        _ => (None, None),
    };
    let domain = write.domain.as_ref().map_or("", |key| &key.name);
    Subject { namespace, domain, pod: pod.unwrap_or_default(), claim: claim.unwrap_or_default() }
}

async fn call(client: &Client, write: &Write) -> Result<Option<DynamicObject>, CallError> {
    let (Key { namespace, name }, resource) = (&write.key, write.kind.resource());
    let api: Api<DynamicObject> = match namespace.is_empty() {
        true => Api::all_with(client.clone(), &resource),
        false => Api::namespaced_with(client.clone(), namespace, &resource),
    };
    let post = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
    let patch = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    let at_version = |version: &u64| Preconditions { resource_version: Some(version.to_string()), uid: None };
    let only = |preconditions| DeleteParams::default().preconditions(preconditions);
    let evict = async |preconditions| {
        let options = EvictParams { delete_options: Some(only(preconditions)), post_options: post.clone() };
        Api::<Pod>::namespaced(client.clone(), namespace).evict(name, &options).await.map(|_| None)
    };
    let request = async {
        match &write.action {
            Action::Create(object) => api.create(&post, &typed(object)?).await.map(Some),
            Action::Merge(body) => api.patch(name, &patch, &Patch::Merge(body)).await.map(Some),
            Action::MergeStatus(body) => api.patch_status(name, &patch, &Patch::Merge(body)).await.map(Some),
            Action::Edit(body) => api.patch(name, &patch, &Patch::<()>::Json(body.clone())).await.map(Some),
            Action::Delete(version) => api.delete(name, &only(at_version(version))).await.map(|_| None),
            Action::Evict(uid) => {
                evict(Preconditions { resource_version: None, uid: Some(uid.clone()) }).await
            }
            Action::EvictUnchanged(version) => evict(at_version(version)).await,
        }
    };
    cluster::call(request).await
}

fn typed<T: serde::de::DeserializeOwned>(value: &Value) -> kube::Result<T> {
    T::deserialize(value).map_err(kube::Error::SerdeError)
}
