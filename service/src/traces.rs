//! OpenTelemetry spans for the way of one Pod, if `OTEL_EXPORTER_OTLP_ENDPOINT` is set.
//!
//! A trace's id is a hash of the claim's name, which every component knows. So no context is passed or stored.

use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_ENDPOINT, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchSpanProcessor, IdGenerator, RandomIdGenerator, SpanData, SpanProcessor};
use ring::digest::{SHA256, digest};

/// The name of the span that the others hang from.
pub const ADMISSION: &str = "admission";

static PROCESSOR: OnceLock<BatchSpanProcessor> = OnceLock::new();

/// Starts exporting in the background, if there is an endpoint. Spans that it cannot take are dropped.
pub fn init(service: &'static str) -> Result<()> {
    if let Some(endpoint) = std::env::var_os(OTEL_EXPORTER_OTLP_ENDPOINT).filter(|it| !it.is_empty()) {
        let exporter = SpanExporter::builder().with_tonic().build();
        let exporter =
            exporter.with_context(|| format!("cannot use {OTEL_EXPORTER_OTLP_ENDPOINT}={endpoint:?}"))?;
        let mut processor = BatchSpanProcessor::builder(exporter).build();
        processor.set_resource(&Resource::builder().with_service_name(service).build());
        PROCESSOR.get_or_init(|| processor);
    }
    Ok(())
}

/// Whom a span is about. What is not known is empty.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "each is a name")]
pub struct Subject<'a> {
    pub namespace: &'a str,
    pub domain: &'a str,
    pub pod: &'a str,
    pub claim: &'a str,
}

/// Records a step that ends now.
pub fn record(name: &'static str, subject: Subject, start: SystemTime, error: Option<String>) {
    let Some(processor) = PROCESSOR.get().filter(|_| !subject.claim.is_empty()) else { return };
    let Subject { namespace, domain, pod, claim } = subject;
    let hash = digest(&SHA256, format!("{namespace}/{claim}").as_bytes());
    let trace = TraceId::from_bytes(std::array::from_fn(|at| hash.as_ref()[at]));
    let root = SpanId::from_bytes(std::array::from_fn(|at| hash.as_ref()[16 + at]));
    let (id, parent_span_id) = match name {
        ADMISSION => (root, SpanId::INVALID),
        _ => (RandomIdGenerator::default().new_span_id(), root),
    };
    let names = [
        ("k8s.namespace.name", namespace),
        ("k8s.pod.name", pod),
        ("cliquet.domain", domain),
        ("cliquet.claim", claim),
    ];
    let known = names.into_iter().filter(|(_, value)| !value.is_empty());
    processor.on_end(SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id,
        parent_span_is_remote: name != ADMISSION,
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: start,
        end_time: SystemTime::now(),
        attributes: known.map(|(key, value)| KeyValue::new(key, value.to_owned())).collect(),
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("cliquet").build(),
    });
}
