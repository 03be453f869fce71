//! What a function platform uses: `inject`, `audit`, and the checks at `kubectl apply`.

use std::fs::write;

use crate::*;

/// The exit code of a server-side dry run, and all that kubectl said.
fn apply(lab: &Lab, object: &Value) -> (i32, String) {
    lab.shell(&format!("kubectl -n $NS apply --dry-run=server -f - <<'END'\n{object}\nEND\ntrue"))
}

#[test]
fn what_inject_writes_means_to_kubectl_what_it_read() {
    let lab = Lab::enter();
    let scalars = "0644, 0o17, -0x1F, 0b11, 1_000, 09, 1e3, 1.50, .5, +1, 1., 12:30, 2001-01-01, 0x, 0_, 1e, -, yes, N, Off, ~, '~', 'on', '010', '', \
        !!str 1, !!int '2', !!binary aGk=, ! 3, nan, inf, <<, \"a\\nb\\n\", \" a\\n\", \"\\x85\\e\\u2028\", 18446744073709551615";
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "apiVersion: a/v1\nkind: A\nmetadata: {{name: a}}\nall: [{scalars}]\nkeys: {{on: 1, 010: 2, 1.5: 3, '<<': 4}}\nbase: &b {{a: 1, b: 1}}\nmerged: {{a: 2, <<: *b, b: 2}}\nfolded: >\n  a\n  b\n\n   c\n"
    );
    write(&file, text).unwrap();
    let read = |source: &str| {
        lab.shell(&format!("{source} {} | kubectl label --local -f - a=b -o json", file.path().display()))
    };
    let direct = read("cat");
    assert!(direct.1.contains("420"), "{direct:?}");
    assert_eq!(read("kubectl cliquet inject -f"), direct);
}

#[test]
fn without_our_webhook_injected_pods_run_and_the_audit_finds_who_would_lose_a_channel() {
    let lab = Lab::enter();
    // The old platform's webhook gave a claim to Pods whose template has none.
    let mut hooks = lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"].clone();
    let select = |lab: &Lab, hooks: &Value| {
        lab.patch("MutatingWebhookConfiguration", "cliquet-webhook", json!({"webhooks": hooks}))
    };
    let (original, is_mutated) =
        (hooks.clone(), || is_gated(&lab.try_create(&pod("probe", &indexed(0, 1)), true).unwrap()));
    hooks[0]["namespaceSelector"] = json!({"matchLabels": {"never": "true"}});
    let restore = move |lab: &Lab| {
        let owned = json!({"webhooks": original}).to_string().replace('\'', r"'\''");
        assert_eq!(lab.shell(&format!("kubectl patch mutatingwebhookconfiguration cliquet-webhook --field-manager helm --type merge -p '{owned}'")).0, 0);
        lab.wait("the webhook is back", || {
            is_gated(&lab.try_create(&pod("probe", &indexed(0, 1)), true).unwrap())
        });
    };
    lab.defer(restore.clone());
    select(&lab, &hooks);
    lab.wait("the webhook is left out", || !is_mutated());
    let folder = lab.chart_of(&[stateful_set("injected", 2, &indexed(0, 4))]);
    assert_eq!(
        lab.shell(&format!("kubectl cliquet inject -f {folder}/templates | kubectl -n $NS apply -f -")).0,
        0
    );
    let pods = lab.running("injected", 2);
    assert!(racks_of(&pods).len() == 1 && pods.iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    lab.create(&hand_written("old", 0, "Single"));
    lab.create(&deployment("by-hand", 1, &claiming("old-channel")));
    lab.running("by-hand", 1);
    let audit = || lab.shell("kubectl cliquet audit -n $NS");
    assert_eq!(audit().0, 0, "{}", audit().1);

    lab.create(&pod(
        "missed",
        &indexed(0, 1).with(json!({"spec": {"schedulingGates": [{"name": "lab.test/hold"}]}})),
    ));
    lab.create(&deployment("function", 1, &claiming("old-channel")));
    lab.running("function", 1);
    let bare = json!({"spec": {"resourceClaims": null, "containers": plain(4)["spec"]["containers"]}});
    lab.patch("Deployment", "function", json!({"spec": {"paused": true, "strategy": {"type": "Recreate", "rollingUpdate": null}, "template": bare}}));
    let (code, report) = audit();
    assert!(
        code == 1
            && report.starts_with("1 of 4 Pods")
            && report.contains("/missed: ")
            && !report.contains("by-hand"),
        "{report}"
    );

    restore(&lab);
    let cure = report.lines().find(|line| line.starts_with("  kubectl")).unwrap();
    assert_eq!(
        lab.shell(&format!(
            "{cure}; kubectl -n $NS delete pod missed; kubectl -n $NS rollout resume deployment function"
        ))
        .0,
        0
    );
    let cured = lab.until("its Pod is replaced", || {
        lab.pods("function")
            .into_iter()
            .find(|pod| domain_of(pod) == "nvlink-1" && pod["status"]["phase"] == "Running")
    });
    assert_eq!((lab.channels(cured.name()), audit().0), (vec!["channel0".to_owned()], 0));
}

#[test]
fn mistakes_show_at_apply_and_block_nothing_while_we_are_down() {
    let lab = Lab::enter();
    let cron = |template: &Value| {
        object("batch/v1", "CronJob", "w").with(json!({"spec": {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("w", 1, template)["spec"]}}}))
    };
    let mut nccl = plain(4);
    nccl["spec"]["containers"][0]["env"] = json!([{"name": "NCCL_MNNVL_ENABLE", "value": "1"}]);
    let misplaced = |workload: Value| workload.annotated(annotation::INDEX, 0);
    let bad = deployment("w", 0, &indexed("abc", 4));
    for (object, code, text) in [
        (bad.clone(), 1, r#"Deployment "w": in spec.template.metadata.annotations"#),
        (cron(&indexed("", 4)), 1, r#"CronJob "w""#),
        (deployment("w", 0, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2)), 1, "no ordinal"),
        (misplaced(stateful_set("w", 0, &plain(4))), 1, "it belongs in spec.template.metadata.annotations"),
        (misplaced(cron(&plain(4))), 1, "it belongs in spec.jobTemplate.spec.template.metadata.annotations"),
        (pod("w", &nccl), 0, "NCCL_MNNVL_ENABLE=1 but gets no IMEX channel"),
        (job("w", 1, &nccl), 0, "NCCL_MNNVL_ENABLE=1 but gets no IMEX channel"),
    ] {
        let answer = apply(&lab, &object);
        assert!(answer.0 == code && answer.1.contains(text), "{answer:?}");
    }
    let with_own =
        nccl.clone().with(json!({"spec": {"resourceClaims": claiming("t")["spec"]["resourceClaims"]}}));
    for fine in [
        pod("w", &with_own),
        deployment("w", 0, &nccl.clone().annotated(annotation::INDEX, 0)),
        deployment("w", 0, &plain(4)),
    ] {
        let answer = apply(&lab, &fine);
        assert!(answer.0 == 0 && !answer.1.contains("Warning"), "{answer:?}");
    }
    let warned = lab.try_create(&pod("w", &nccl), true).unwrap();
    assert!(warned["spec"]["resourceClaims"].is_null() && !is_gated(&warned));

    stop(&lab, "webhook");
    lab.create(&bad);
    lab.try_create(&pod("w", &nccl), true).unwrap();
    start(&lab, "webhook");
    // An error that got in meanwhile stops no other change.
    let (code, said) = lab.shell("kubectl -n $NS label deployment w a=b");
    assert!(code == 0 && said.contains("Warning") && said.contains("\"abc\""), "{said}");
}
