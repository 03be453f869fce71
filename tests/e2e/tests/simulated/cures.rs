//! The cures of the reasons that only `explain` gives.

use cliquet_api::reason::Reason::{self, *};
use cliquet_simulation::world::LINGER;

use crate::*;

/// Waits until `explain` gives this reason with its cure, follows that, and waits until all is well.
#[track_caller]
fn cured(lab: &Lab, subject: &str, reason: Reason, follow: impl FnOnce()) {
    lab.wait(&format!("{subject} is told {reason}"), || {
        lab.cliquet(&format!("explain {subject}")).1["groups"][0]["cure"] == reason.cure()
    });
    follow();
    let (code, said) = lab.shell(&format!("kubectl cliquet wait -n $NS {subject} --timeout 2m"));
    assert_eq!(code, 0, "{reason}: {said}");
}

fn set_template(lab: &Lab, name: &str, template: Value) {
    lab.patch("Deployment", name, json!({"spec": {"template": template}}));
}

#[test]
fn a_users_own_mistakes_end_with_the_cure_that_explain_gives() {
    let lab = Lab::enter();
    let hold = json!({"spec": {"schedulingGates": [{"name": "example.com/hold"}]}});
    let nowhere = json!({"spec": {"nodeSelector": {"pool": "none"}}});
    create_all(
        &lab,
        &[
            deployment("plain", 1, &plain(4)),
            deployment("cpu", 1, &indexed(1, 0)),
            deployment("idle", 0, &indexed(2, 4)),
            deployment("refused", 1, &indexed(3, 4).with(json!({"spec": {"serviceAccountName": "runner"}}))),
            deployment(
                "aimed",
                1,
                &indexed(4, 4).annotated(annotation::PLACEMENT, "scheduler").with(nowhere),
            ),
            pod("held", &indexed(5, 4).annotated(annotation::SIZE, 1).with(hold)),
            group("slow", 1),
        ],
    );
    cured(&lab, "deploy/plain", NoIndex, || set_template(&lab, "plain", indexed(0, 4)));
    cured(&lab, "deploy/cpu", NoGpu, || set_template(&lab, "cpu", indexed(1, 4)));
    cured(&lab, "deploy/idle", NoPods, || lab.patch("Deployment", "idle", json!({"spec": {"replicas": 1}})));
    cured(&lab, "deploy/refused", Refused, || drop(lab.create(&object("v1", "ServiceAccount", "runner"))));
    cured(&lab, "deploy/aimed", Unschedulable, || {
        set_template(&lab, "aimed", json!({"spec": {"nodeSelector": null}}))
    });
    let ours_alone = json!({"spec": {"schedulingGates": [{"name": cliquet_api::names::GATE}]}});
    cured(&lab, "pod/held", OtherGate, || lab.patch("Pod", "held", ours_alone));
    lab.running("slow", 1);
    let linger =
        |value: Value| lab.patch("Pod", "slow-0", json!({"metadata": {"annotations": {LINGER: value}}}));
    linger(json!(""));
    lab.delete("Pod", "slow-0");
    cured(&lab, "sts/slow", Terminating, || linger(Value::Null));
}

#[test]
fn what_comes_of_a_missing_component_ends_with_the_cure_that_explain_gives() {
    let lab = Lab::enter();
    let hooks = lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"].take();
    let set_first_hook = |lab: &Lab,
                          hooks: &Value,
                          patch: Value,
                          expected: fn(Result<Value, String>) -> bool| {
        let mut hooks = hooks.clone();
        hooks[0] = hooks[0].take().with(patch);
        lab.patch("MutatingWebhookConfiguration", "cliquet-webhook", json!({"webhooks": hooks}));
        lab.wait("the API server knows", || expected(lab.try_create(&pod("probe", &indexed(0, 1)), true)));
    };
    let original = hooks.clone();
    let restore =
        move |lab: &Lab| set_first_hook(lab, &original, json!({}), |it| it.is_ok_and(|pod| is_gated(&pod)));
    lab.defer(restore.clone());

    set_first_hook(&lab, &hooks, json!({"objectSelector": {"matchLabels": {"never": "true"}}}), |it| {
        it.is_ok_and(|pod| !is_gated(&pod))
    });
    lab.create(&group("missed", 1));
    cured(&lab, "sts/missed", MissedWebhook, || {
        restore(&lab);
        lab.delete("Pod", "missed-0");
    });
    let lost = format!("{}/nothing", hooks[0]["clientConfig"]["url"].text());
    set_first_hook(&lab, &hooks, json!({"clientConfig": {"url": lost}}), |it| it.is_err());
    lab.create(&deployment("refused", 1, &indexed(1, 4)));
    cured(&lab, "deploy/refused", WebhookDown, || restore(&lab));

    let pid = std::fs::read_to_string(lab.state.join("allocator.pid")).unwrap();
    let signal = move |lab: &Lab, name: &str| drop(lab.try_run("kill", &[name, pid.trim()]).unwrap());
    let later = signal.clone();
    lab.defer(move |lab| later(lab, "-CONT"));
    signal(&lab, "-STOP");
    lab.create(&group("unplaced", 1));
    cured(&lab, "sts/unplaced", NoAllocator, || signal(&lab, "-CONT"));
}
