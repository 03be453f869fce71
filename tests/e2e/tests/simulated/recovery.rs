//! Dead nodes and drains, under Kubernetes' own controllers and its Eviction API.

use crate::*;

fn movable() -> Value {
    indexed(0, 4).annotated(annotation::RECOVERY, "move")
}

#[test]
fn a_stateful_set_moves_once_its_dead_node_is_out_of_service() {
    let lab = Lab::enter();
    lab.create(&stateful_set("g", 18, &movable()));
    lab.lose_a_node_and_move("g", true);
}

#[test]
fn a_job_moves_off_a_dead_node_and_counts_no_failure() {
    let lab = Lab::enter();
    lab.create(&job("g", 18, &movable()).with(json!({"spec": {"backoffLimit": 0}})));
    lab.lose_a_node_and_move("g", false);
    let status = lab.until("the Job has seen its Pods", || {
        Some(lab.get("Job", "g")?["status"].take()).filter(|status| status["ready"] == 18)
    });
    assert!(status["failed"].is_null() && status["conditions"].is_null(), "{status}");
}

#[test]
fn a_recovery_that_would_fail_a_job_is_refused_with_the_rule_that_it_needs() {
    let lab = Lab::enter();
    let fail = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
    let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let apply = |rules| {
        lab.try_create(
            &job("g", 2, &movable()).with(json!({"spec": {"podFailurePolicy": {"rules": rules}}})),
            true,
        )
    };
    let refusal = apply(json!([fail])).unwrap_err();
    assert!(
        [annotation::RECOVERY, "spec.podFailurePolicy.rules", "DisruptionTarget"]
            .iter()
            .all(|it| refusal.contains(it)),
        "{refusal}"
    );
    apply(json!([ignore, fail])).unwrap();
}

#[test]
fn a_drain_names_the_budget_in_its_way_goes_past_it_when_told_and_is_undone() {
    let lab = Lab::enter();
    lab.defer(|lab| lab.delete_all("Drain"));
    lab.create(&group("g", 3));
    let node = node_of(&lab.running("g", 3)[0]).to_owned();
    let (rack, other) = (rack_of(&node), 3 - rack_of(&node));
    let (code, report) = lab.cliquet(&format!("drain {node} --dry-run"));
    assert_eq!((code, report["segments"][0]["to"].text()), (0, &*clique_id(other)), "{report}");

    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "g"}}});
    lab.create(&object("policy/v1", "PodDisruptionBudget", "g").with(json!({"spec": spec})));
    lab.wait("the budget counts", || {
        lab.get("PodDisruptionBudget", "g").unwrap()["status"]["disruptionsAllowed"] == 1
    });
    assert!(lab.list("Drain").is_empty());
    let (code, text) = lab.shell(&format!("kubectl cliquet drain {} --deadline 0s -o wide", clique_id(rack)));
    assert!(code == 1 && text.contains("the PodDisruptionBudget g can never allow that"), "{text}");
    lab.told("StatefulSet", "g", "it cannot move");
    lab.create(&group("new", 1));
    assert_eq!((racks_of(&lab.running("new", 1)), racks_of(&lab.running("g", 3))), (vec![other], vec![rack]));

    assert_eq!(lab.cliquet(&format!("drain {node} --deadline 0s --ignore-budgets")).0, 0);
    lab.wait("it has moved", || racks_of(&lab.pods("g")) == [other]);
    lab.running("g", 3);
    assert_eq!(lab.shell(&format!("kubectl cliquet drain {node} --undo")).0, 0);
    lab.create(&group("last", 17));
    assert_eq!(racks_of(&lab.running("last", 17)), [rack]);
}
