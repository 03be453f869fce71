//! How long Pods and workloads say that they run.

use std::time::Duration;

use cliquet_api::intent::expected_duration;
use cliquet_api::kueue::TIME_LIMIT;
use cliquet_api::names::annotation::EXPECTED_DURATION;
use k8s_openapi::api::core::v1::Pod;
use kube::core::ObjectMeta;
use serde_json::Value;

/// A longer limit is a way of saying that there is none.
const YEAR: u64 = 365 * 24 * 3600;

pub(super) fn of_pod(pod: &Pod) -> Option<Duration> {
    let stated =
        pod.metadata.annotations.as_ref().and_then(|all| expected_duration(all.get(EXPECTED_DURATION)?).ok());
    stated.or_else(|| least(&pod.metadata, pod.spec.as_ref()?.active_deadline_seconds))
}

pub(super) fn of_workload(metadata: &ObjectMeta, object: &Value) -> Option<Duration> {
    let specs = [&object["spec"], &object["spec"]["runPolicy"]];
    least(metadata, specs.iter().find_map(|spec| spec["activeDeadlineSeconds"].as_i64()))
}

fn least(metadata: &ObjectMeta, deadline: Option<i64>) -> Option<Duration> {
    let kueues = metadata.labels.as_ref().and_then(|all| all.get(TIME_LIMIT)?.parse().ok());
    let seconds = deadline.and_then(|it| u64::try_from(it).ok()).into_iter().chain(kueues);
    seconds.filter(|it| (1..=YEAR).contains(it)).min().map(Duration::from_secs)
}
