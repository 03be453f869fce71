//! Kubelet's health stream, which shows in a Pod's `allocatedResourcesStatus`.

use std::sync::Arc;
use std::time::Duration;

use cliquet_api::names::{DIRECT_DEVICE, TEMPLATE_DEVICE};
use futures::stream::{self, BoxStream, StreamExt};
use jiff::Timestamp;
use tonic::{Request, Response, Status};

use self::wire::dra_resource_health_server::{DraResourceHealth, DraResourceHealthServer};
use self::wire::*;
use crate::node::Node;
use crate::state::NodeState;

mod wire {
    tonic::include_proto!("v1alpha1");
}

/// Kubelet takes a device that has been silent for 30 s as unknown.
const REPEAT_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Health(Arc<Node>);

pub(crate) fn service(node: Arc<Node>) -> DraResourceHealthServer<Health> {
    DraResourceHealthServer::new(Health(node))
}

#[tonic::async_trait]
impl DraResourceHealth for Health {
    type NodeWatchResourcesStream = BoxStream<'static, Result<NodeWatchResourcesResponse, Status>>;

    async fn node_watch_resources(
        &self,
        _: Request<NodeWatchResourcesRequest>,
    ) -> Result<Response<Self::NodeWatchResourcesStream>, Status> {
        let messages = stream::unfold((self.0.clone(), None), async |(node, last)| {
            let _ =
                tokio::time::timeout(REPEAT_EVERY, node.until(|state| state.device_health() != last)).await;
            let health = node.read(NodeState::device_health);
            Some((Ok(message(&node.settings.node, health.clone())), (node, health)))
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
