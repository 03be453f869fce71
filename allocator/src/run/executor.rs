//! Makes the planner's writes.

use cliquet_api::names::MANAGER;
use cliquet_service::cluster::{CallError, Limiter};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::{Value, json};
use tracing::{debug, info, warn};

use super::signer::Signer;
use super::watches::read;
use crate::model::{Key, Object};
use crate::plan::{Action, Write};

#[derive(Default)]
pub(super) struct Answer {
    /// The object as it is now, if the server sent it.
    pub object: Option<Object>,
    /// Why the server will not take the write, unless that is only a lost race.
    pub refusal: Option<String>,
}

pub(super) async fn send(client: &Client, limiter: &Limiter, signer: &Signer, write: &Write) -> Answer {
    let (purpose, object) = (write.purpose, write.key.to_string());
    let signed = signer.complete(write).await;
    match call(client, limiter, signed.as_ref().unwrap_or(write)).await {
        Ok(written) => {
            info!(purpose, object, "wrote");
            Answer { object: written.and_then(|it| read(write.kind, &json!(it))), refusal: None }
        }
        Err(error) if error.is_conflict() || error.is_not_found() => {
            debug!(purpose, object, %error, "lost a race");
            Answer::default()
        }
        Err(error) => {
            warn!(purpose, object, %error, "cannot write");
            Answer { object: None, refusal: Some(error.to_string()) }
        }
    }
}

async fn call(client: &Client, limiter: &Limiter, write: &Write) -> Result<Option<DynamicObject>, CallError> {
    let (Key { namespace, name }, resource) = (&write.key, write.kind.resource());
    let api: Api<DynamicObject> = match namespace.is_empty() {
        true => Api::all_with(client.clone(), &resource),
        false => Api::namespaced_with(client.clone(), namespace, &resource),
    };
    let post = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
    let patch = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    let request = async {
        match &write.action {
            Action::Create(object) => api.create(&post, &typed(object)?).await.map(Some),
            Action::Merge(body) => api.patch(name, &patch, &Patch::Merge(body)).await.map(Some),
            Action::MergeStatus(body) => api.patch_status(name, &patch, &Patch::Merge(body)).await.map(Some),
            Action::Edit(body) => api.patch(name, &patch, &Patch::<()>::Json(typed(body)?)).await.map(Some),
            Action::Delete(version) => {
                let only = Preconditions { resource_version: Some(version.to_string()), uid: None };
                api.delete(name, &DeleteParams::default().preconditions(only)).await.map(|_| None)
            }
            Action::Evict(uid) => {
                let only = Preconditions { resource_version: None, uid: Some(uid.clone()) };
                let options = EvictParams {
                    delete_options: Some(DeleteParams::default().preconditions(only)),
                    post_options: post.clone(),
                };
                Api::<Pod>::namespaced(client.clone(), namespace).evict(name, &options).await.map(|_| None)
            }
        }
    };
    limiter.call(request).await
}

fn typed<T: serde::de::DeserializeOwned>(value: &Value) -> kube::Result<T> {
    T::deserialize(value).map_err(kube::Error::SerdeError)
}
