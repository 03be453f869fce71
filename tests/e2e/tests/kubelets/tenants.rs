//! What tenants and components may not do.

use cliquet_api::claims::claim_spec;
use cliquet_api::names::{DRIVER, label};
use cliquet_api::resources::AllocationMode;

use crate::*;

#[test]
fn invariant_7_a_claim_for_another_namespaces_domain_is_not_prepared() {
    let (owner, stranger) = (Lab::enter(), Lab::enter());
    owner.create(&hand_written("mine", 0, "Single"));
    let template = owner.until("the template exists", || owner.get("ResourceClaimTemplate", "mine-channel"));
    stranger.create(
        &object("resource.k8s.io/v1", "ResourceClaimTemplate", "copy")
            .with(json!({"spec": template["spec"]})),
    );
    stranger.create(&pod("intruder", &claiming("copy")));
    stranger.told("Pod", "intruder", &format!("namespace {} has no ComputeDomain", stranger.namespace));
    assert!(stranger.pods("intruder")[0]["status"]["phase"] == "Pending" && owner.held().is_empty());
}

#[test]
fn invariant_7_forged_labels_claims_and_config_do_not_join_a_running_domain() {
    let (owner, stranger) = (Lab::enter(), Lab::enter());
    owner.create(&pod("victim", &in_rack(2, indexed(0, 4)).annotated(annotation::SIZE, 2)));
    // The scheduler gives no one the device of a node with a direct claim, so the way in is one that is only reserved.
    let node =
        if node_of(&owner.running("victim", 1)[0]) == "rack2-node1" { "rack2-node2" } else { "rack2-node1" };
    let domain = owner.get("ComputeDomain", "nvlink-0").unwrap();
    // The chart's own class has no device for the scheduler to give.
    let selector = json!({"cel": {"expression": format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'direct'")}});
    stranger.create(&device_class("forged").with(json!({"spec": {"selectors": [selector]}})));
    // Without the index no webhook sees these, so they keep all that a released Pod has.
    let marks = json!({"labels": {label::DOMAIN: "nvlink-0", label::DOMAIN_UID: uid(&domain)}});
    for (name, id, refusal) in
        [("copy", uid(&domain), "has no ComputeDomain"), ("path", "../../etc", "is not the uid")]
    {
        let spec = claim_spec("forged", id, AllocationMode::All);
        stranger.create(
            &object("resource.k8s.io/v1", "ResourceClaim", name)
                .with(json!({"metadata": marks, "spec": spec})),
        );
        let mut forged =
            on(node, plain(0)).annotated(annotation::NODE, node).with(json!({"metadata": marks}));
        forged["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        forged["spec"]["resourceClaims"] = json!([{"name": POD_CLAIM, "resourceClaimName": name}]);
        forged["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": POD_CLAIM}]);
        stranger.create(&pod(name, &forged));
        stranger.told("Pod", name, refusal);
        stranger.delete("Pod", name);
        stranger.wait("the device is free again", || {
            stranger.get("ResourceClaim", name).unwrap()["status"]["allocation"].is_null()
        });
    }
    assert_eq!((owner.claim_files(node).len(), stranger.held().len()), (0, 0));
}

#[test]
fn only_a_domains_members_reach_its_imex_with_no_network_policy_enforced() {
    let (owner, stranger, node, peer) = (Lab::enter(), Lab::enter(), "rack1-node1", "rack1-node2");
    stranger.create(&pod("stranger", &on(node, plain(0))));
    owner.create(&stateful_set("g", 1, &on(node, indexed(0, 4))));
    owner.ready_domain("nvlink-0", 1);
    stranger.running("stranger", 1);
    let address = owner.fabric(node)["address"].text().to_owned();
    let script = format!(
        "for port in 8080 50000 50005; do timeout 1 bash -c \": </dev/tcp/{address}/$port\" && echo $port; done; true"
    );
    let reached_from = |place: &str, process: &str| {
        let open = owner.in_node(place, &format!("nsenter -n -t $(pgrep -of '{process}') sh -c '{script}'"));
        open.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let (daemon, stranger_pod) = ("^/usr/local/bin/cliquet-daemon run", "^sleep 86401");
    stranger.shell("kubectl -n $NS exec stranger -- sh -c 'sleep 86401 >/dev/null 2>&1 &'");
    assert_eq!([reached_from(node, stranger_pod), reached_from(peer, daemon)], ["8080"; 2]);

    owner.create(&pod("joiner", &on(peer, indexed(0, 4))));
    owner.ready_domain("nvlink-0", 2);
    assert_eq!([reached_from(node, stranger_pod), reached_from(peer, daemon)], ["8080", "8080 50000 50005"]);
    owner.delete("Pod", "joiner");
    owner.wait("the node that has left is shut out", || reached_from(peer, daemon) == "8080");
}

#[test]
fn a_node_whose_toolkit_hands_out_channels_takes_no_domain_until_that_is_turned_off() {
    let (lab, node, folder) = (Lab::enter(), "rack2-node2", "/etc/nvidia-container-runtime");
    lab.rest_afterwards();
    lab.defer(move |lab| drop(lab.in_node(node, &format!("rm -r {folder}"))));
    let configure =
        |text: &str| lab.in_node(node, &format!("mkdir -p {folder}; printf '{text}' >>{folder}/config.toml"));
    configure(r#"[nvidia-container-runtime]\nmode = "legacy"\n"#);
    lab.restart_plugin(node);
    let setting = "ignore-imex-channel-requests";
    assert!(lab.told("Node", node, setting).contains(folder));
    lab.create(&pod("p", &on(node, indexed(0, 4))));
    lab.told("Pod", "p", setting);
    let (code, said) = lab.shell("kubectl cliquet doctor");
    assert!(code == 1 && said.contains(setting), "{said}");
    configure(&format!(r"[features]\n{setting} = true\n"));
    lab.running("p", 1);
}

#[test]
fn a_plugin_may_write_only_its_own_nodes_objects() {
    let lab = Lab::enter();
    let pod = lab.component_on("plugin", "rack1-node1");
    let token = lab
        .in_system(&format!("create token cliquet-plugin --bound-object-kind Pod --bound-object-name {pod}"));
    let (server, ca) = (
        format!("https://{}:6443", std::fs::read_to_string(lab.state.join("api-address")).unwrap().trim()),
        lab.state.join("pki/ca.crt"),
    );
    let write = |verb: &str, object: &Value| {
        let login = ["--kubeconfig=/dev/null", "--server", &server, "--token", token.trim()];
        let file = lab.file_of(std::slice::from_ref(object));
        let command =
            [verb, "--dry-run=server", "-f", &file, "--certificate-authority", ca.to_str().unwrap()];
        lab.try_run("kubectl", &[&login[..], &command].concat())
    };
    let slice_of = |node: &str| {
        let slice = lab.list("ResourceSlice").into_iter().find(|it| it["spec"]["nodeName"] == node);
        object("resource.k8s.io/v1", "ResourceSlice", "").with(slice.unwrap())
    };
    let new_slice = |node, driver: &str| {
        let spec = slice_of(node)["spec"].clone().with(json!({"driver": driver}));
        object("resource.k8s.io/v1", "ResourceSlice", "new").with(json!({"spec": spec}))
    };
    let attempts = |node| {
        [
            ("replace", lab.get("FabricNode", node).unwrap()),
            ("create", new_slice(node, DRIVER)),
            ("replace", slice_of(node)),
            ("delete", slice_of(node)),
        ]
    };
    for (verb, object) in attempts("rack1-node2") {
        let refusal = write(verb, &object).unwrap_err();
        assert!(refusal.contains("only the objects of its own node"), "{refusal}");
    }
    let refusal = write("create", &new_slice("rack1-node1", "gpu.nvidia.com")).unwrap_err();
    assert!(refusal.contains("only the slices of its own driver"), "{refusal}");
    lab.wait("it may write its own", || {
        attempts("rack1-node1").iter().all(|(verb, it)| write(verb, it).is_ok())
    });
}

#[test]
fn the_webhook_and_the_allocator_meet_the_restricted_level_and_have_budgets() {
    let lab = Lab::enter();
    lab.patch(
        "Namespace",
        &lab.namespace,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    lab.wait("the level is enforced", || lab.try_create(&pod("p", &plain(0)), true).is_err());
    let (deployments, budgets) =
        (lab.list_in("cliquet-system", "Deployment"), lab.list_in("cliquet-system", "PodDisruptionBudget"));
    assert_eq!((deployments.len(), budgets.len()), (2, 2));
    for (deployment, budget) in deployments.iter().zip(&budgets) {
        let template = deployment["spec"]["template"]
            .clone()
            .with(json!({"spec": {"serviceAccountName": null, "serviceAccount": null}}));
        lab.try_create(&pod("p", &template), true).unwrap();
        assert_eq!(
            (&deployment["spec"]["replicas"], &deployment["spec"]["selector"]),
            (&json!(2), &budget["spec"]["selector"])
        );
    }
}
