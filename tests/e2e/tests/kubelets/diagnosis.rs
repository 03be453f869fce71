//! The lab is broken in many ways, and `explain` or `doctor` must name each cause.

use std::fs::File;
use std::process::Command;

use cliquet_api::names::{NVIDIA_DAEMON_CLASS, label};

use crate::*;

/// Makes a user who may only view the namespace, and gives the flag to act as that user.
fn tenant(lab: &Lab) -> String {
    let file = lab.state.join("tenant.conf").display().to_string();
    let script = format!(
        "kubectl -n $NS create rolebinding view --clusterrole view --serviceaccount $NS:default
        token=$(kubectl -n $NS create token default)
        kubectl config view --raw --minify -o json | jq --arg token $token '.users[0].user = {{$token}}' >{file}"
    );
    assert_eq!(lab.shell(&script).0, 0);
    format!("--kubeconfig {file}")
}

#[track_caller]
fn explains(lab: &Lab, subject: &str, step: &str, reason: &str, text: &str) {
    lab.wait(&format!("{subject} is blocked at {step} by {reason}"), || {
        let (code, explanation) = lab.cliquet(&format!("explain {subject}"));
        let (group, last) =
            (&explanation["groups"][0], explanation["groups"][0]["steps"].items().last().unwrap());
        let is_named =
            last["name"] == step && last["reason"] == reason && last["detail"].text().contains(text);
        code == 1 && is_named && group["cure"].is_string()
    });
}

/// Waits until these are the only checks that fail, each with its nodes and some words of its finding or cure.
#[track_caller]
pub fn diagnoses(lab: &Lab, expected: &[(&str, &str, &str)]) {
    let mut last = Value::Null;
    // The lab's own kubelets may be of a version that is warned of.
    let is_news =
        |it: &&Value| it["verdict"] != "pass" && !(it["verdict"] == "warn" && it["check"] == "Kubernetes");
    lab.wait(&format!("doctor finds {expected:?}"), || {
        let (code, report) = lab.cliquet("doctor");
        let failures = Value::from_iter(report["checks"].items().iter().filter(is_news).cloned());
        let is_found = |(check, nodes, text): &(&str, &str, &str), found: &Value| {
            let names: Vec<_> = found["nodes"].items().iter().map(Json::text).collect();
            found["check"] == *check
                && names.join(" ") == *nodes
                && found.to_string().contains(text)
                && found["cure"].is_string()
        };
        if std::mem::replace(&mut last, failures.clone()) != failures {
            eprintln!("{failures}");
        }
        code == i32::from(!expected.is_empty())
            && failures.items().len() == expected.len()
            && expected.iter().all(|it| failures.items().iter().any(|found| is_found(it, found)))
    });
}

#[test]
fn a_tenant_is_told_each_mistake_of_their_own_and_what_they_may_not_read() {
    let lab = Lab::enter();
    let (tenant, spec) = (tenant(&lab), |index, spec| indexed(index, 4).with(json!({"spec": spec})));
    lab.create(&pod("filler", &plain(4).with(json!({"spec": {"nodeName": "rack1-node1"}}))));
    lab.create(&stateful_set("waits", 2, &in_rack(1, indexed(0, 4))));
    lab.create(&job("huge", 3, &indexed(1, 4)));
    lab.create(&pod(
        "volume",
        &spec(2, json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]})),
    ));
    lab.create(&pod("queued", &spec(3, json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}))));
    lab.create(&pod("labelled", &plain(0)));
    lab.patch("Pod", "labelled", json!({"metadata": {"labels": {annotation::INDEX: "0"}}}));
    lab.create(&pod("idle", &indexed(4, 0)));
    for (subject, step, reason, text) in [
        ("sts/waits", "queue", "NoRoom", "needs 2 nodes with 4 GPUs"),
        ("computedomain/nvlink-1", "queue", "TooLarge", "need 3 nodes"),
        ("job/huge", "queue", "TooLarge", "the largest offers 2"),
        ("pod/volume", "placement", "MissingVolume", "data"),
        ("pod/queued", "queue", "OtherGate", "kueue.x-k8s.io/admission"),
        ("pod/labelled", "admission", "NoIndex", "is a label"),
        ("pod/idle", "admission", "NoGpu", "no container"),
        ("deployment/typo", "admission", "NoPods", "typo"),
    ] {
        explains(&lab, &format!("{subject} {tenant}"), step, reason, text);
    }
    let as_tenant = |command: &str| lab.shell(&format!("kubectl cliquet {command} -n $NS {tenant}"));
    let (code, said) = as_tenant("status");
    assert!(code == 0 && said.contains("NoRoom") && said.contains("Only an administrator"), "{said}");
    let (code, said) = as_tenant("status -A");
    assert!(
        code == 2
            && said.starts_with("error: cannot list")
            && said.contains("forbidden")
            && said.lines().count() == 1,
        "{said}"
    );
    assert_eq!(
        as_tenant("explain pod/typo"),
        (2, format!("error: there is no Pod typo in namespace {}\n", lab.namespace))
    );
    let (code, said) = as_tenant("wait sts/waits --timeout 1s");
    assert!(code == 1 && said.contains("BLOCKED queue") && said.contains("What to do"), "{said}");
    let queue = lab.cliquet("status").1["queue"].take();
    assert!(
        queue
            .items()
            .iter()
            .any(|it| it["domain"] == "nvlink-0" && it["pods"] == 2 && it["reason"] == "NoRoom"),
        "{queue}"
    );

    lab.delete("Pod", "filler");
    let (code, said) = as_tenant("wait sts/waits");
    assert!(
        code == 0 && said.ends_with("StatefulSet waits is connected, and 2 of 2 Pods have their channel\n"),
        "{said}"
    );
    let (code, explanation) = lab.cliquet(&format!("explain pod/waits-0 {tenant}"));
    let steps = explanation["groups"][0]["steps"].items();
    assert!(code == 0 && steps.len() == 7 && steps[1]["seconds"].count() >= 1, "{explanation}");
    assert!(
        steps[1..].iter().all(|step| step["state"] == "done" && step["seconds"].is_number()),
        "{explanation}"
    );
}

#[test]
fn explain_names_an_imex_that_is_not_ready_a_peer_that_is_cut_off_and_an_imex_that_died() {
    let (lab, node) = (Lab::enter(), "rack1-node2");
    let (tenant, mend) = (tenant(&lab), lab.set_standin(node, "imex", "state=INIT_GPU"));
    let subject = format!("statefulset/g {tenant}");
    let admit = lab.set_standin("rack1-node1", "imex", "refuse_peers=1");
    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4))));
    explains(&lab, &subject, "IMEX", "ImexNotReady", "INIT_GPU");
    mend();
    explains(&lab, &subject, "peers", "PeersUnreachable", "rack1-node1 does not reach rack1-node2");
    diagnoses(
        &lab,
        &[("IMEX", "rack1-node1", "not reach rack1-node2"), ("IMEX", node, "not reach rack1-node1")],
    );
    admit();
    lab.running("g", 2);
    std::thread::sleep(Duration::from_secs(1));
    lab.in_node(node, "pkill -KILL -x nvidia-imex");
    explains(&lab, &subject, "IMEX", "ImexRestarted", node);
}

#[test]
fn doctor_names_six_faults_of_nodes_and_a_rival_at_once() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    diagnoses(&lab, &[]);
    let kubelet = lab.list("Node")[0]["status"]["nodeInfo"]["kubeletVersion"].clone();
    let is_warned = lab.cliquet("doctor").1["checks"][0]["detail"].text().contains("several claims");
    assert_eq!(is_warned, ["v1.34.2", "v1.34.3", "v1.35.0"].contains(&kubelet.text()), "{kubelet}");
    let replace = |path: &str, edit: fn(&[u8]) -> Option<Vec<u8>>| {
        let (path, kept) = (lab.state.join(path), lab.state.join(path).with_extension("kept"));
        std::fs::rename(&path, &kept).unwrap();
        edit(&std::fs::read(&kept).unwrap()).iter().for_each(|text| std::fs::write(&path, text).unwrap());
        lab.defer(move |_| std::fs::rename(kept, path).unwrap());
    };
    replace("roots/rack1-node1/etc/containerd/config.toml", |it| {
        Some(String::from_utf8_lossy(it).replace("cdi = true", "cdi = false").into())
    });
    replace("drivers/rack1-node1/usr/bin/nvidia-imex", |_| None);
    drop(lab.set_standin("rack1-node2", "nvml", "gpu2.state=2"));
    drop(lab.set_standin("rack2-node1", "nvml", "driver=550.90.07"));
    start_hosts_imex(&lab, "rack2-node1", "/run/imex.sock");
    drop(lab.set_standin("rack2-node2", "nvml", "init_error=9"));
    lab.create(&object("resource.k8s.io/v1", "DeviceClass", NVIDIA_DAEMON_CLASS).with(json!({"spec": {}})));
    diagnoses(
        &lab,
        &[
            ("CDI", "rack1-node1", "enable_cdi = false"),
            ("IMEX binaries", "rack1-node1", "there is no nvidia-imex"),
            ("Fabric", "rack1-node2", "GPU 2 has not finished registering"),
            ("GPU driver", "rack2-node1", "550.90.07"),
            ("Other IMEX", "rack2-node1", "systemctl mask"),
            ("GPU driver", "rack2-node2", "driverRoot"),
            ("Rival driver", "", "resources.computeDomains.enabled=false"),
        ],
    );
    let (_, picture) = lab.shell("kubectl cliquet status");
    assert!(picture.matches("  !!  ").count() == 2 && picture.contains("No group fits now"), "{picture}");
}

#[test]
fn both_name_a_stopped_allocator_and_a_stopped_webhook() {
    let lab = Lab::enter();
    stop(&lab, "allocator");
    lab.create(&pod("early", &indexed(0, 4)));
    stop(&lab, "webhook");
    lab.create(&deployment("late", 1, &indexed(1, 4)));
    explains(&lab, "pod/early", "queue", "NoAllocator", "neither placed");
    explains(&lab, "deployment/late", "admission", "WebhookDown", "index.cliquet.dev");
    diagnoses(&lab, &[("Allocator", "", "0 of 0 replicas"), ("Webhook", "", "annotated Pods are refused")]);
}

/// The webhook can mend that only once the function that this gives has restored its rights.
pub fn expire_ca(lab: &Lab) -> impl Fn(&Lab) + use<> {
    let mut parameters = rcgen::CertificateParams::default();
    parameters.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let old = parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem();
    // The webhook would put its own CA back at once.
    let binding = lab.get("ClusterRoleBinding", "cliquet-webhook").unwrap();
    lab.patch("ClusterRoleBinding", "cliquet-webhook", json!({"subjects": null}));
    let restore = move |lab: &Lab| {
        lab.patch("ClusterRoleBinding", "cliquet-webhook", json!({"subjects": binding["subjects"]}));
        await_admissions(lab);
    };
    lab.defer(restore.clone());
    let mut hooks = lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"].take();
    hooks[0]["clientConfig"]["caBundle"] = json!(k8s_openapi::ByteString(old.into()));
    lab.patch("MutatingWebhookConfiguration", "cliquet-webhook", json!({"webhooks": hooks}));
    restore
}

#[test]
fn doctor_names_a_ca_that_has_expired() {
    let lab = Lab::enter();
    drop(expire_ca(&lab));
    diagnoses(&lab, &[("Certificate", "", "the CA expired"), ("Webhook", "", "does not trust")]);
}

#[test]
fn status_kubectl_and_the_bundle_show_a_running_group() {
    let lab = Lab::enter();
    let (live, bundle) = (lab.state.join("live.txt"), lab.state.join(format!("{}.json", lab.namespace)));
    let mut watcher = Command::new("kubectl-cliquet")
        .args(["status", "--watch"])
        .stdout(File::create(&live).unwrap())
        .spawn()
        .unwrap();
    lab.defer(move |_| drop(watcher.kill().and_then(|()| watcher.wait())));
    let has_shown = |text: &str| std::fs::read_to_string(&live).unwrap().contains(text);
    lab.wait("it shows an idle fabric", || has_shown("16 of 16 GPUs are free"));
    let mut template = in_rack(2, indexed(0, 3));
    template["spec"]["containers"][0]["env"] = json!([{"name": "TOKEN", "value": "hunter2"}]);
    lab.create(&stateful_set("g", 2, &template));
    lab.wait("it shows the group", || {
        has_shown(&format!("0000..0002.1  AA     0/8        A {}/nvlink-0\n", lab.namespace))
    });
    assert!(has_shown("8 of 16 GPUs are free in 2 racks, and 2 stranded") && !has_shown("\x1b"));
    let on_terminal = |variables| {
        lab.shell(&format!("env TERM=xterm {variables} script -qec 'kubectl cliquet status' /dev/null")).1
    };
    assert!(on_terminal("NO_COLOR=").contains("\x1b[36mA") && !on_terminal("NO_COLOR=1").contains('\x1b'));

    let waits = "kubectl -n $NS wait computedomain/nvlink-0 --for condition=PeersConnected; kubectl wait cliques,fabricnodes --all --for condition=Ready";
    assert_eq!(lab.shell(waits).0, 0);
    let row = |what: &str| {
        Vec::from_iter(
            lab.shell(&format!("kubectl -n $NS get {what} --no-headers"))
                .1
                .split_whitespace()
                .skip(1)
                .take(4),
        )
        .join(" ")
    };
    assert_eq!(row(&format!("clique {}", clique_id(2))), "2 2 0 1");
    assert_eq!(row("computedomain nvlink-0"), format!("Ready True True {}", clique_id(2)));
    let pod = &lab.running("g", 2)[0];
    let (claim, plugin) =
        (&pod["spec"]["resourceClaims"][0]["resourceClaimName"], lab.component_on("plugin", node_of(pod)));

    assert_eq!(lab.shell(&format!("kubectl cliquet doctor --bundle {}", bundle.display())).0, 0);
    let text = std::fs::read_to_string(&bundle).unwrap();
    let saved: Value = serde_json::from_str(&text).unwrap();
    assert!(
        !text.contains("hunter2") && !text.contains("PRIVATE KEY") && saved["cliques"].items().len() == 2
    );
    let names_all = |log: &Value| {
        let mut lines = log.items().iter().filter_map(|line| serde_json::from_str::<Value>(line.text()).ok());
        lines.any(|line| {
            line["domain"] == pod["metadata"]["labels"][label::DOMAIN]
                && line["pod"] == pod.name()
                && line["claim"] == *claim
        })
    };
    for part in ["cliquet-webhook", "cliquet-allocator", &plugin] {
        assert!(
            saved["logs"]
                .as_object()
                .unwrap()
                .iter()
                .any(|(name, log)| name.starts_with(part) && names_all(log)),
            "{part}"
        );
    }
}
