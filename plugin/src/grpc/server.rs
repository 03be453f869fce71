//! The sockets, the registration and the two calls for claims.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use cliquet_api::names::DRIVER;
use cliquet_service::files::{listen, remove_durably};
use futures::future::join_all;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tracing::{error, info};

use super::health::Health;
use super::prepare::prepare;
use crate::context::Context;
use crate::context::claims::unprepare;
use crate::wire::dra::dra_plugin_server::{DraPlugin, DraPluginServer};
use crate::wire::dra::*;
use crate::wire::registration::registration_server::{Registration, RegistrationServer};
use crate::wire::registration::*;
use crate::wire::{v1, v1alpha1};

#[derive(Clone)]
struct Services {
    context: Arc<Context>,
    endpoint: PathBuf,
}

/// Kubelet sends this path, percent-encoded, as the authority. Our HTTP stack allows that only before an `@`.
fn registration_socket(context: &Context) -> PathBuf {
    context.settings.registry_folder().join(format!("dra@{DRIVER}-reg.sock"))
}

pub(crate) fn unregister(context: &Context) -> Result<()> {
    remove_durably(&registration_socket(context))
}

pub(crate) async fn serve(context: Arc<Context>) -> Result<()> {
    let registry = registration_socket(&context);
    // NVIDIA's plugin has `dra.sock` in the same folder.
    let services = Services { endpoint: context.settings.own_folder().join("cliquet.sock"), context };
    let dra = UnixListenerStream::new(listen(&services.endpoint)?);
    let registration = UnixListenerStream::new(listen(&registry)?);
    let health = Health(services.context.clone());
    tokio::try_join!(
        Server::builder()
            .add_service(DraPluginServer::new(services.clone()))
            .add_service(v1::dra_resource_health_server::DraResourceHealthServer::new(health.clone()))
            .add_service(v1alpha1::dra_resource_health_server::DraResourceHealthServer::new(health))
            .serve_with_incoming(dra),
        Server::builder().add_service(RegistrationServer::new(services)).serve_with_incoming(registration),
    )?;
    Ok(())
}

#[tonic::async_trait]
impl Registration for Services {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "DRAPlugin".to_owned(),
            name: DRIVER.to_owned(),
            endpoint: self.endpoint.display().to_string(),
            supported_versions: ["v1.DRAPlugin", "v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth"]
                .map(str::to_owned)
                .into(),
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        if plugin_registered {
            info!("registered with kubelet");
        } else {
            error!(error, "kubelet refused the registration");
        }
        self.context.update(|state| state.registered(plugin_registered));
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}

#[tonic::async_trait]
impl DraPlugin for Services {
    async fn node_prepare_resources(
        &self,
        request: Request<NodePrepareResourcesRequest>,
    ) -> Result<Response<NodePrepareResourcesResponse>, Status> {
        let answers = request.get_ref().claims.iter().map(|claim| async move {
            let answer = match self.context.metrics.prepare.measure(prepare(&self.context, claim)).await {
                Ok(device) => NodePrepareResourceResponse { devices: vec![device], error: String::new() },
                Err(error) => NodePrepareResourceResponse {
                    devices: Vec::new(),
                    error: failure("prepare", claim, &error),
                },
            };
            (claim.uid.clone(), answer)
        });
        Ok(Response::new(NodePrepareResourcesResponse {
            claims: join_all(answers).await.into_iter().collect(),
        }))
    }

    async fn node_unprepare_resources(
        &self,
        request: Request<NodeUnprepareResourcesRequest>,
    ) -> Result<Response<NodeUnprepareResourcesResponse>, Status> {
        let answers = request.get_ref().claims.iter().map(|claim| async move {
            let error = self
                .context
                .metrics
                .unprepare
                .measure(unprepare(&self.context, claim))
                .await
                .err()
                .map(|error| failure("unprepare", claim, &error));
            (claim.uid.clone(), NodeUnprepareResourceResponse { error: error.unwrap_or_default() })
        });
        Ok(Response::new(NodeUnprepareResourcesResponse {
            claims: join_all(answers).await.into_iter().collect(),
        }))
    }
}

/// Kubelet shows this in an Event on the Pod.
fn failure(verb: &str, claim: &Claim, error: &anyhow::Error) -> String {
    format!("cannot {verb} the NVLink channel of claim {}/{}: {error:#}", claim.namespace, claim.name)
}
