//! Upgrades, rollbacks, certificates and uninstalling.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

use crate::*;

const UPGRADE: &str = "upgrade cliquet charts/cliquet --reuse-values --wait --timeout 2m";
const ROLLBACK: &str = "rollback cliquet --wait --timeout 2m";

fn authority(name: &str) -> (CertificateParams, KeyPair) {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params, KeyPair::generate().unwrap())
}

#[test]
#[ignore = "it mostly waits, for a minute or two; ./dev test slow runs it"]
fn an_upgrade_and_a_rollback_spare_what_runs_and_replace_idle_daemons() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    let daemon = |node| lab.component_on("daemon", node);
    let grow = |pods: usize| {
        lab.patch("StatefulSet", "old", json!({"spec": {"replicas": pods}}));
        lab.running("old", pods);
        lab.ready_domain("nvlink-0", 2);
    };
    lab.create(&stateful_set("old", 1, &in_rack(1, indexed(0, 2))));
    let busy = node_of(&lab.running("old", 1)[0]).to_owned();
    let (pid, idle) = (lab.imex_pid(&busy), ["rack2-node1", "rack2-node2"].map(|node| (node, daemon(node))));
    let changes = "--set imex.disconnectGraceSeconds=60,imex.mutualTLS=true,logLevel=debug";

    while_admitting(|| drop(lab.helm(&format!("{UPGRADE} {changes}")).unwrap()));
    // Helm has not waited for the daemon that the job keeps.
    assert!(lab.shell("kubectl cliquet doctor").1.contains("jobs keep 1 daemon outdated"));
    grow(3);
    lab.wait("the idle daemons are replaced", || idle.iter().all(|(node, old)| daemon(node) != *old));
    lab.create(&stateful_set("new", 2, &indexed(1, 4)));
    lab.ready_domain("nvlink-1", 2);
    let config = lab.daemon_file("rack2-node1", "/run/imex/domain/imexd.cfg");
    assert!(
        config.contains("GRACE_TIME=60\n") && config.contains("IMEX_ENABLE_AUTH_ENCRYPTION=1\n"),
        "{config}"
    );
    // A new daemon has a new key, which the same CA signs.
    let (before, authority) =
        (lab.fabric("rack2-node2"), lab.daemon_file("rack2-node1", "/run/imex/domain/ca.crt"));
    lab.in_system(&format!("delete pod {}", daemon("rack2-node2")));
    lab.wait("it reaches its peer again", || {
        let now = lab.fabric("rack2-node2");
        now["publicKey"] != before["publicKey"] && now["imex"]["connected"] == json!(["rack2-node1"])
    });
    assert_eq!(lab.daemon_file("rack2-node2", "/run/imex/domain/ca.crt"), authority);

    let (upgraded, second_pid) = (daemon("rack2-node1"), lab.imex_pid("rack2-node1"));
    while_admitting(|| drop(lab.helm(ROLLBACK).unwrap()));
    grow(4);
    lab.ready_domain("nvlink-1", 2);
    assert_eq!((lab.imex_pid(&busy), lab.imex_pid("rack2-node1")), (pid, second_pid));
    lab.delete("StatefulSet", "new");
    lab.wait("the daemon is replaced once its node is idle", || daemon("rack2-node1") != upgraded);
}

#[test]
fn a_plain_upgrade_brings_the_crds_and_a_rollback_takes_nothing_away() {
    let lab = Lab::enter();
    lab.create(&hand_written("mine", 0, "Single"));
    let (folder, plurals) = (
        tempfile::tempdir().unwrap(),
        ["cliques.cliquet.dev", "fabricnodes.cliquet.dev", "computedomains.resource.nvidia.com"],
    );
    let chart = folder.path().join("chart").display().to_string();
    // The next release has a further field in each status.
    let next = format!("cp -r charts/cliquet {chart}; cd {chart}; for it in crds/* files/computedomains.yaml; do
        awk '{{print}} /^          status:$/ {{found = 1}} found && /^            properties:$/ {{print \"              novel: {{type: string}}\"; found = 0}}' $it >next; mv next $it; done");
    assert_eq!(lab.shell(&next).0, 0);
    let is_new =
        |name: &str| lab.get("CustomResourceDefinition", name).unwrap()["spec"].to_string().contains("novel");
    lab.helm(&format!("upgrade cliquet {chart} --reuse-values")).unwrap();
    assert_eq!(plurals.map(is_new), [true; 3]);
    lab.helm(ROLLBACK).unwrap();
    assert!(plurals.into_iter().all(is_new) && lab.get("ComputeDomain", "mine").is_some());
    // Helm deletes only what is part of the release.
    assert!(!lab.helm("get manifest cliquet").unwrap().contains("CustomResourceDefinition"));
    lab.helm(UPGRADE).unwrap();
    assert_eq!(plurals.map(is_new), [false; 3]);
}

#[test]
fn the_leaf_and_the_ca_rotate_with_no_failed_admission() {
    let lab = Lab::enter();
    let data = || {
        lab.list_in("cliquet-system", "Secret").into_iter().find(|it| it.name() == "cliquet-webhook").unwrap()
            ["data"]
            .clone()
    };
    let change = |patch: Value| {
        drop(lab.in_system(&format!("patch secret cliquet-webhook -p {}", json!({"data": patch}))))
    };
    let await_new_leaf = |old: &Value| {
        lab.wait("there is a new leaf", || ![&old["tls.crt"], &Value::Null].contains(&&data()["tls.crt"]));
        await_admissions(&lab);
    };
    while_admitting(|| {
        let first = data();
        change(json!({"tls.crt": null}));
        await_new_leaf(&first);
        // A CA signs only ten minutes after it was made, so this one is older, and is published first.
        let ((params, key), second) = (authority("an older CA"), data());
        let next = BASE64_STANDARD.encode(params.self_signed(&key).unwrap().pem());
        let bundle = || {
            lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"][0]["clientConfig"]
                ["caBundle"]
                .clone()
        };
        let published = bundle();
        change(json!({"previous-ca.crt": next}));
        lab.wait("it is published", || bundle() != published);
        await_admissions(&lab);
        change(
            json!({"ca.crt": next, "ca.key": BASE64_STANDARD.encode(key.serialize_pem()), "previous-ca.crt": second["ca.crt"]}),
        );
        await_new_leaf(&second);
    });
}

#[test]
fn renders_are_identical_and_applying_them_again_changes_nothing() {
    let lab = Lab::enter();
    let render = || {
        lab.helm("template cliquet charts/cliquet --no-hooks --kube-version 1.34.0 -f tests/lab/config/values.yaml").unwrap()
    };
    assert_eq!(render(), render());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, lab.helm("get manifest cliquet").unwrap()).unwrap();
    let kubectl = |verb| {
        lab.try_run(
            "kubectl",
            &[verb, "--server-side", "--field-manager=helm", "-f", file.path().to_str().unwrap()],
        )
    };
    while_admitting(|| {
        kubectl("apply").unwrap();
        await_admissions(&lab);
    });
    assert_eq!(kubectl("diff"), Ok(String::new()));
}

#[test]
fn a_secret_from_cert_manager_or_a_user_serves_in_place_of_our_own() {
    let lab = Lab::enter();
    ["Issuer", "Certificate"].iter().for_each(|kind| {
        drop(lab.create(&open_kind("cert-manager.io", "v1", kind, &format!("{}s", kind.to_lowercase()))))
    });
    lab.api_in("cliquet-system", "Certificate");
    lab.defer(|lab| {
        lab.helm(ROLLBACK).unwrap();
        lab.in_system("delete secret cliquet-webhook-tls");
        lab.in_system("rollout status deployment cliquet-webhook --timeout 2m");
        await_admissions(lab);
    });
    lab.helm("upgrade cliquet charts/cliquet --reuse-values --set webhook.tls.certManager.enabled=true")
        .unwrap();

    // The test does what cert-manager would with the objects that the chart made.
    let mut configuration = lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap();
    let source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].text();
    let (namespace, name) = source.split_once('/').unwrap();
    let wanted =
        lab.list_in(namespace, "Certificate").into_iter().find(|it| it.name() == name).unwrap()["spec"]
            .clone();
    assert!(
        lab.list_in(namespace, "Issuer").iter().any(|issuer| wanted["issuerRef"]["name"] == issuer.name())
    );
    let ((params, ca_key), key) = (authority("theirs"), KeyPair::generate().unwrap());
    let ca = BASE64_STANDARD.encode(params.self_signed(&ca_key).unwrap().pem());
    let leaf = CertificateParams::new([wanted["dnsNames"][0].text().to_owned()]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let [certificate, private] = [
        ("crt", leaf.signed_by(&key, &Issuer::new(params, ca_key)).unwrap().pem()),
        ("key", key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    });
    lab.in_system(&format!(
        "create secret tls {} --cert {certificate} --key {private}",
        wanted["secretName"].text()
    ));
    lab.in_system("rollout status deployment cliquet-webhook --timeout 2m");
    (0..3).for_each(|hook| configuration["webhooks"][hook]["clientConfig"]["caBundle"] = json!(ca));
    lab.patch(
        "MutatingWebhookConfiguration",
        "cliquet-webhook",
        json!({"webhooks": configuration["webhooks"]}),
    );
    await_admissions(&lab);
}

#[test]
#[ignore = "it mostly waits, for a minute or two; ./dev test slow runs it"]
fn uninstalling_is_refused_under_a_job_and_even_forced_does_not_end_it() {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    lab.rest_afterwards();
    let install = || {
        lab.helm("install cliquet charts/cliquet -f tests/lab/config/values.yaml --wait=legacy").unwrap();
        await_admissions(&lab);
    };
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.running("p", 1);
    let pid = lab.imex_pid(node);
    let refusal = lab.helm("uninstall cliquet").unwrap_err();
    assert!(refusal.contains(&format!("{}/nvlink-0", lab.namespace)), "{refusal}");
    await_admissions(&lab);
    let revision =
        serde_json::from_str::<Value>(&lab.helm("status cliquet -o json").unwrap()).unwrap()["version"]
            .clone();
    lab.helm(&format!("rollback cliquet {revision}")).unwrap();
    assert!(lab.helm("status cliquet").unwrap().contains("STATUS: deployed"));

    lab.helm("uninstall cliquet --no-hooks --wait").unwrap();
    install();
    assert_eq!(lab.imex_pid(node), pid);
    lab.clear();

    // Only Pods wait, of a domain that holds no node and is not the allocator's to remove.
    let file = lab.file_of(&[stateful_set("waiting", 3, &indexed(1, 4))]);
    assert_eq!(lab.shell(&format!("kubectl cliquet inject -f {file} | kubectl -n $NS apply -f -")).0, 0);
    lab.told("Pod", "waiting-2", "in one clique");
    let refusal = lab.helm("uninstall cliquet").unwrap_err();
    assert!(refusal.contains(&format!("{}/waiting-0", lab.namespace)), "{refusal}");
    lab.clear();

    lab.create(&hand_written("idle", 0, "Single"));
    lab.until("it has its template", || lab.get("ResourceClaimTemplate", "idle-channel"));
    lab.helm("uninstall cliquet --wait").unwrap();
    assert!(lab.get("ComputeDomain", "idle").is_some() && lab.get("ComputeDomain", "nvlink-0").is_none());
    lab.delete_all("ComputeDomain");
    assert!(lab.list("ComputeDomain").is_empty());

    let helm_3 = |arguments: &str| lab.shell(&format!("helm3 -n cliquet-system {arguments}"));
    let values = "cliquet charts/cliquet -f tests/lab/config/values.yaml --wait";
    assert_eq!(helm_3(&format!("install {values}")).0, 0);
    assert_eq!(helm_3(&format!("upgrade {values} --set uninstallGuard=false")).0, 0);
    await_admissions(&lab);
    // With no guard, a Pod that waits for another gate and a node that is reserved are let go.
    let held = json!({"spec": {"schedulingGates": [{"name": "lab.test/hold"}]}});
    lab.create(&pod("held", &indexed(2, 4)).with(held.clone()));
    lab.create(&pod("first", &in_rack(2, indexed(3, 4)).annotated(annotation::SIZE, 2)));
    lab.running("first", 1);
    let is_tainted = || lab.list("Node").iter().any(|it| !it["spec"]["taints"].items().is_empty());
    lab.wait("the other node is reserved", is_tainted);
    assert_eq!(helm_3("uninstall cliquet --wait").0, 0);
    assert_eq!(lab.get("Pod", "held").unwrap()["spec"]["schedulingGates"], held["spec"]["schedulingGates"]);
    assert!(!is_tainted() && lab.pods("first")[0]["status"]["phase"] == "Running");
    // Helm 4 would not own the fields that Helm 3 wrote.
    lab.in_system("delete daemonset,networkpolicy cliquet-daemon --cascade=foreground");
    install();
}

#[test]
fn helm_3_and_4_refuse_an_older_cluster_and_bad_imex_settings_by_name() {
    let lab = Lab::enter();
    for helm in ["helm3", "helm"] {
        let render = |arguments: &str| {
            lab.shell(&format!("{helm} template cliquet charts/cliquet --kube-version {arguments}"))
        };
        for (arguments, text) in [
            ("1.33.5", ">=1.34.0"),
            ("1.34.0 --set imex.quorum=ALL", "quorum"),
            ("1.34.0 --set imex.disconnectGraceSeconds=-2", "disconnectGraceSeconds"),
        ] {
            let (code, said) = render(arguments);
            assert!(code == 1 && said.contains(text), "{helm}: {said}");
        }
        assert_eq!(render("1.36.0-gke.1").0, 0);
    }
}
