//! One Pod's spans from the webhook, the allocator and the plugin form one trace.

use std::sync::{Arc, Mutex};

use cliquet_service::process::lock;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::{Request, Response, Status};

use crate::*;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|it| it.scope_spans);
        lock(&self.0).extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

#[test]
fn a_pod_has_one_trace_from_admission_to_prepare() {
    let (lab, collector, runtime) =
        (Lab::enter(), Collector::default(), tokio::runtime::Runtime::new().unwrap());
    let address = format!("{}:4317", std::fs::read_to_string(lab.state.join("api-address")).unwrap().trim());
    runtime.spawn(
        tonic::transport::Server::builder()
            .serve(address.parse().unwrap(), TraceServiceServer::new(collector.clone())),
    );
    lab.create(&group("traced", 2));
    let spans = lab.until("every span has come", || {
        let own = lock(&collector.0)
            .iter()
            .filter(|span| format!("{:?}", span.attributes).contains("\"traced-1\""))
            .cloned()
            .collect::<Vec<_>>();
        let steps =
            ["admission", "queue", "create the claim", "allocate the claim", "release the Pod", "prepare"];
        steps
            .map(|name| own.iter().find(|span| span.name == name).cloned())
            .into_iter()
            .collect::<Option<Vec<_>>>()
    });
    let (root, rest) = spans.split_first().unwrap();
    assert!(
        rest.iter().all(|span| span.trace_id == root.trace_id && span.parent_span_id == root.span_id),
        "{spans:?}"
    );
    assert!(root.parent_span_id.is_empty() && root.end_time_unix_nano < rest[4].start_time_unix_nano);

    let rendered = lab.helm(
        "template charts/cliquet --kube-version 1.34.3 --no-hooks --set tracing.endpoint=http://collector:4317",
    );
    assert_eq!(
        rendered.unwrap().matches("OTEL_EXPORTER_OTLP_ENDPOINT, value: \"http://collector:4317\"").count(),
        3
    );
}
