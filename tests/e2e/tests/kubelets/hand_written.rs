//! ComputeDomains, claims and metrics as the users of NVIDIA's driver have them.

use cliquet_api::claims::claim_spec;
use cliquet_api::names::{DRIVER, TEMPLATE_CLASS, label};
use cliquet_api::resources::AllocationMode;

use crate::*;

#[test]
fn a_hand_written_domain_works_through_its_template_across_cliques_and_outlives_its_pods() {
    let lab = Lab::enter();
    lab.create(&hand_written("mine", 3, "Single"));
    lab.create(&stateful_set("user", 3, &claiming("mine-channel")));
    let pods = lab.running("user", 3);
    assert!(racks_of(&pods) == [1, 2] && pods.iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    let domain = lab.ready_domain("mine", 3);
    let places: BTreeSet<_> = domain["status"]["nodes"]
        .items()
        .iter()
        .map(|it| (it["cliqueID"].text(), it["index"].count()))
        .collect();
    assert_eq!(places.len(), 3);
    // Else an IMEX could take one of the other clique for its peer, at an address that has been reused.
    let lists: BTreeSet<_> =
        pods.iter().map(|pod| lab.daemon_file(node_of(pod), "/run/imex/domain/nodes.cfg")).collect();
    assert_eq!(lists.len(), 2);

    lab.clear();
    lab.wait("it is NotReady, with no nodes", || {
        let status = &lab.get("ComputeDomain", "mine").unwrap()["status"];
        status["status"] == "NotReady" && status["nodes"].is_null()
    });
    lab.delete("ComputeDomain", "mine");
    lab.wait("it is gone", || {
        lab.list("ComputeDomain").is_empty() && lab.list("ResourceClaimTemplate").is_empty()
    });
}

#[test]
fn a_pod_that_asks_for_every_channel_gets_the_drivers_count_and_keeps_other_domains_off_its_node() {
    let (lab, node) = (Lab::enter(), "rack1-node1");
    let params = lab.state.join("drivers/rack1-node2/proc/driver/nvidia/params");
    let before = std::fs::read(&params).unwrap();
    std::fs::write(&params, "ImexChannelCount: 64\n").unwrap();
    lab.defer(move |_| std::fs::write(params, before).unwrap());
    lab.create(&hand_written("slurm", 0, "All"));
    lab.create(&hand_written("other", 0, "Single"));
    let without_gpus =
        |template| with_claim(0, json!({"name": "imex", "resourceClaimTemplateName": template}));
    lab.create(&stateful_set("slurmd", 2, &in_rack(1, without_gpus("slurm-channel"))));
    for pod in lab.running("slurmd", 2) {
        let count = if node_of(&pod) == node { 2048 } else { 64 };
        let expected: BTreeSet<_> = (0..count).map(|number| format!("channel{number}")).collect();
        assert_eq!(BTreeSet::from_iter(lab.channels(pod.name())), expected);
    }
    lab.create(&pod("annotated", &on(node, indexed(0, 1))));
    lab.create(&pod("claiming", &on(node, without_gpus("other-channel"))));
    lab.told("Pod", "annotated", "2 in use");
    lab.told("Pod", "claiming", "cannot allocate all claims");
    lab.create(&pod("ordinary", &without_gpus("other-channel")));
    assert_eq!(
        (racks_of(&lab.running("ordinary", 1)), lab.channels("ordinary")),
        (vec![2], vec!["channel0".to_owned()])
    );
}

#[test]
fn the_spec_is_fixed_the_template_has_nvidias_shape_and_an_empty_domain_is_ready() {
    let lab = Lab::enter();
    let domain = lab.create(
        &hand_written("mine", 0, "Single")
            .with(json!({"spec": {"numNodes": null, "channel": {"allocationMode": null}}})),
    );
    assert_eq!(domain["spec"], hand_written("mine", 0, "Single")["spec"]);
    let (code, refusal) =
        lab.shell(r#"kubectl -n $NS patch computedomain mine --type merge -p '{"spec":{"numNodes":2}}'"#);
    assert!(code == 1 && refusal.contains("cannot be changed"), "{refusal}");
    for bad in
        [json!({"numNodes": -1}), json!({"channel": {"allocationMode": "Some"}}), json!({"channel": null})]
    {
        assert!(lab.try_create(&hand_written("bad", 0, "All").with(json!({"spec": bad})), true).is_err());
    }
    let template = lab.until("the template exists", || lab.get("ResourceClaimTemplate", "mine-channel"));
    let parameters = json!({"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomainChannelConfig", "domainID": uid(&domain), "allocationMode": "Single"});
    let request = json!({"deviceClassName": "compute-domain-default-channel.nvidia.com", "allocationMode": "ExactCount", "count": 1});
    assert_eq!(
        template["spec"]["spec"]["devices"],
        json!({
            "requests": [{"name": "channel", "exactly": request}],
            "config": [{"requests": ["channel"], "opaque": {"driver": "compute-domain.nvidia.com", "parameters": parameters}}],
        })
    );
    assert_eq!(
        template["metadata"]["labels"],
        json!({label::DOMAIN_UID: uid(&domain), label::TEMPLATE_TARGET: "Workload"})
    );
    lab.wait("it is Ready", || lab.get("ComputeDomain", "mine").unwrap()["status"]["status"] == "Ready");
}

#[test]
fn pods_share_a_hand_made_claim_an_unknown_field_is_named_and_both_show_in_nvidias_metrics() {
    let (lab, node) = (Lab::enter(), "rack2-node1");
    let plugin = lab.component_on("plugin", node);
    let count = |name: &str, labels: &str| {
        lab.metric(&plugin, &format!(r#"nvidia_dra_{name}{{driver="{DRIVER}",{labels}}}"#)).unwrap()
    };
    let counts = || {
        [
            count("requests_total", r#"operation="prepare""#),
            count("request_duration_seconds_count", r#"operation="prepare""#),
            count("prepared_devices", &format!(r#"node="{node}",device_type="channel""#)),
            count("requests_inflight", r#"operation="prepare""#),
        ]
    };
    let errors = || count("node_prepare_errors_total", r#"error_type="prepare_devices""#);
    let (before, errors_before) = (counts(), errors());
    let mut spec = claim_spec(
        TEMPLATE_CLASS,
        uid(&lab.create(&hand_written("mine", 1, "Single"))),
        AllocationMode::Single,
    );
    let claim =
        |name, spec: &Value| object("resource.k8s.io/v1", "ResourceClaim", name).with(json!({"spec": spec}));
    lab.create(&claim("shared", &spec));
    lab.create(&deployment("user", 2, &on(node, sharing("shared"))));
    assert!(lab.running("user", 2).iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    lab.ready_domain("mine", 1);
    let after = counts();
    assert!(after[0] > before[0] && after[1] == after[0] && after[2..] == [1.0, 0.0], "{before:?} {after:?}");

    // The domain outlasts its deletion, and the channel one of its users.
    lab.delete("ComputeDomain", "mine");
    lab.patch("Deployment", "user", json!({"spec": {"replicas": 1}}));
    lab.wait("one Pod is left", || {
        lab.list("Pod").len() == 1 && lab.list("ResourceClaimTemplate").is_empty()
    });
    assert_eq!((lab.ready_domain("mine", 1).name(), lab.claim_files(node).len()), ("mine", 2));
    lab.clear();
    lab.wait("the domain is gone", || lab.list("ComputeDomain").is_empty());

    spec["devices"]["config"][0]["opaque"]["parameters"]["unexpectedField"] = json!("foo");
    lab.create(&claim("odd", &spec));
    lab.create(&pod("odd", &on(node, sharing("odd"))));
    lab.told("Pod", "odd", r#"strict decoding error: unknown field "unexpectedField""#);
    assert!(
        errors() > errors_before && counts()[2] == 0.0 && lab.pods("odd")[0]["status"]["phase"] == "Pending"
    );
}

#[test]
fn one_running_replica_leads_and_counts_the_domains_and_another_follows_a_forced_delete() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    lab.create(&hand_written("short", 1, "Single"));
    let leader = || lab.in_system("get lease cliquet-allocator -o jsonpath={.spec.holderIdentity}");
    let unready = |pod: &str| lab.metric(pod, r#"nvidia_dra_compute_domain_info{status="NotReady"}"#);
    let first = leader();
    let standby = lab
        .list_in("cliquet-system", "Pod")
        .into_iter()
        .find(|pod| pod.name().contains("allocator") && pod.name() != first)
        .unwrap();
    lab.wait("the leader counts them", || {
        unready(&first)
            == Some(
                lab.shell("kubectl get computedomains -A -o jsonpath={..status.status}")
                    .1
                    .matches("NotReady")
                    .count()
                    .max(1) as f64,
            )
    });
    assert_eq!(unready(standby.name()), None);
    lab.in_system(&format!("delete pod {first} --force"));
    let second = lab.until("another leads", || Some(leader()).filter(|it| !it.is_empty() && *it != first));
    lab.wait("it counts them", || unready(&second) >= Some(1.0));
}

#[test]
fn everything_works_and_falls_silent_under_a_crd_that_has_only_nvidias_fields() {
    let lab = Lab::enter();
    let (name, version) = ("computedomains.resource.nvidia.com", "/spec/versions/0");
    let versions = lab.get("CustomResourceDefinition", name).unwrap()["spec"]["versions"].clone();
    lab.defer(move |lab| {
        drop(lab.shell(&format!(
            "kubectl patch crd {name} --field-manager helm --type merge -p '{}'",
            json!({"spec": {"versions": versions}}).to_string().replace('\'', r"'\''")
        )))
    });
    let removals =
        ["additionalPrinterColumns", "schema/openAPIV3Schema/properties/status/properties/conditions"]
            .map(|path| json!({"op": "remove", "path": format!("{version}/{path}")}));
    lab.in_system(&format!("patch crd {name} --type json -p {}", json!(removals)));
    lab.wait("the schema is in force", || {
        !lab.shell("kubectl explain computedomain.status").1.contains("conditions")
    });
    lab.create(&hand_written("mine", 2, "Single"));
    lab.create(&stateful_set("user", 2, &in_rack(1, claiming("mine-channel"))));
    lab.create(&stateful_set("group", 2, &in_rack(2, indexed(0, 4))));
    assert!(lab.running("", 4).iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    let domains = ["mine", "nvlink-0"].map(|name| lab.ready_domain(name, 2));
    assert!(domains.iter().all(|domain| domain["status"]["conditions"].is_null()));
    // A write that changes nothing raises no version, so this counts the calls.
    let writes = || {
        lab.shell("kubectl get --raw /metrics | grep '^apiserver_request_total.*resource=\"computedomains\".*PATCH'").1
    };
    // A last write may follow Ready, as each node reports. One that is repeated without end leaves no such gap.
    lab.wait("it falls silent", || {
        let before = writes();
        std::thread::sleep(Duration::from_secs(3));
        before.contains("status") && writes() == before
    });
}
