//! The cases that a lab does not bring about in good time.

use cliquet_simulation::build::{Json, claiming, hand_written, pod};
use serde_json::{Value, json};

use super::*;

const START: &str = "2027-01-01T00:00:00Z";

/// The last step's reason, and whether all is done, ten minutes after a Pod of a connected domain was bound.
fn verdict(subject: &str, patch: Value, ready: &str, event: Value) -> (String, bool) {
    let condition = |kind, status| json!({"type": kind, "status": status, "reason": "TooFewNodes", "message": "", "lastTransitionTime": START});
    let bound = json!({"metadata": {"uid": "u", "creationTimestamp": START}, "spec": {"nodeName": "n"}, "status": {"conditions": [condition("PodScheduled", "True")]}});
    let conditions =
        [condition("Ready", ready), condition("IMEXReady", "True"), condition("PeersConnected", "True")];
    let event =
        json!({"metadata": {}, "involvedObject": {"uid": "u"}, "reason": "Pulling", "firstTimestamp": START})
            .with(event);
    let facts = Facts {
        pods: serde_json::from_value(json!([pod("p", &claiming("d-channel")).with(bound).with(patch)]))
            .unwrap(),
        domains: serde_json::from_value(json!([
            hand_written("d", 2, "Single").with(json!({"status": {"conditions": conditions}}))
        ]))
        .unwrap(),
        events: serde_json::from_value(json!([event])).unwrap(),
        knows_domains: true,
        ..Facts::default()
    };
    let explanation = Explanation::of(
        &Subject::parse(subject, Default::default()).unwrap(),
        &facts,
        "2027-01-01T00:10:00Z".parse().unwrap(),
    );
    (explanation.groups[0].steps.last().unwrap().reason.clone().unwrap_or_default(), explanation.is_done)
}

#[test]
fn a_slow_pull_is_no_blocker_but_silence_too_few_nodes_a_deletion_and_a_refused_sibling_are() {
    let (none, blocked) = (|| json!({}), |reason: &str| (reason.to_owned(), false));
    assert_eq!(verdict("pod/p", none(), "True", none()), (String::new(), true));
    assert_eq!(verdict("pod/p", none(), "True", json!({"reason": "Other"})), blocked("NoSandbox"));
    assert_eq!(verdict("pod/p", none(), "False", none()), blocked("TooFewNodes"));
    assert_eq!(
        verdict("pod/p", json!({"metadata": {"deletionTimestamp": START}}), "True", none()),
        blocked("Terminating")
    );
    let refused = json!({"reason": "FailedCreate", "message": "quota", "lastTimestamp": "2027-01-01T00:09:00Z", "involvedObject": {"kind": "Job", "name": "x-workers-0"}});
    assert_eq!(verdict("jobset/x", none(), "True", refused), blocked("Refused"));
}
