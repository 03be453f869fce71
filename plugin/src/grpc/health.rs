//! Kubelet's health stream, which shows in a Pod's `allocatedResourcesStatus`.

use std::sync::Arc;
use std::time::Duration;

use cliquet_api::names::{DIRECT_DEVICE, TEMPLATE_DEVICE};
use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

use crate::context::Context;
use crate::state::NodeState;
use crate::wire::v1;
use crate::wire::v1alpha1::dra_resource_health_server::DraResourceHealth;
use crate::wire::v1alpha1::*;

/// Kubelet takes a device that has been silent for 30 s as unknown.
const REPEAT_EVERY: Duration = Duration::from_secs(10);

type Messages = BoxStream<'static, Result<NodeWatchResourcesResponse, Status>>;

#[derive(Clone)]
pub(crate) struct Health(pub Arc<Context>);

#[tonic::async_trait]
impl v1::dra_resource_health_server::DraResourceHealth for Health {
    type NodeWatchResourcesStream = Messages;

    async fn node_watch_resources(
        &self,
        request: Request<NodeWatchResourcesRequest>,
    ) -> Result<Response<Messages>, Status> {
        DraResourceHealth::node_watch_resources(self, request).await
    }
}

#[tonic::async_trait]
impl DraResourceHealth for Health {
    type NodeWatchResourcesStream = Messages;

    async fn node_watch_resources(
        &self,
        _: Request<NodeWatchResourcesRequest>,
    ) -> Result<Response<Messages>, Status> {
        let messages = stream::unfold((self.0.clone(), None), async |(context, last)| {
            let _ = tokio::time::timeout(REPEAT_EVERY, context.until(|state| state.device_health() != last))
                .await;
            let health = context.read(NodeState::device_health);
            Some((Ok(message(&context.settings.node, health.clone())), (context, health)))
        });
        Ok(Response::new(messages.boxed()))
    }
}

fn message(node: &str, health: Option<Result<(), String>>) -> NodeWatchResourcesResponse {
    let (health, message) = match health {
        None => (HealthStatus::Unknown, String::new()),
        Some(Ok(())) => (HealthStatus::Healthy, String::new()),
        Some(Err(reason)) => (HealthStatus::Unhealthy, reason),
    };
    let device = |name: &str| DeviceHealth {
        device: Some(DeviceIdentifier { pool_name: node.to_owned(), device_name: name.to_owned() }),
        health: health.into(),
        last_updated_time: Timestamp::now().as_second(),
        message: message.clone(),
    };
    NodeWatchResourcesResponse { devices: [TEMPLATE_DEVICE, DIRECT_DEVICE].map(device).into() }
}
