//! Who gets a claim, and which domain.

use crate::*;

#[test]
fn invariant_1_unannotated_gpu_pods_share_a_node_unmodified() {
    let lab = Lab::enter();
    let template =
        plain(1).with(json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "rack1-node1"}}}));
    lab.create(&deployment("plain", 4, &template));
    for pod in lab.running("plain", 4) {
        let spec = &pod["spec"];
        assert!(
            spec["resourceClaims"].is_null() && spec["affinity"].is_null() && domain_of(&pod).is_empty(),
            "{pod}"
        );
        assert_eq!((node_of(&pod), lab.channels(pod.name()).len()), ("rack1-node1", 0));
    }
    assert!(lab.list("ComputeDomain").is_empty());
}

#[test]
fn each_namespace_and_index_is_a_domain_with_peers_of_its_own() {
    let (first, second) = (Lab::enter(), Lab::enter());
    let groups = [(&first, "0", 2), (&first, "1", 1), (&second, "0", 1)];
    let (mut nodes, mut peers) = (BTreeSet::new(), BTreeSet::new());
    for (lab, index, size) in groups {
        lab.create(&stateful_set(&format!("g{index}"), size, &indexed(index, 4)));
        let pods = lab.running(&format!("g{index}"), size);
        let domain = lab.ready_domain(&format!("nvlink-{index}"), size);
        assert_eq!(racks_of(&pods).len(), 1);
        for pod in &pods {
            assert_eq!(lab.channels(pod.name()), ["channel0"]);
            assert!(nodes.insert(node_of(pod).to_owned()));
            assert!(domain["status"]["nodes"].items().iter().any(|node| node["name"] == node_of(pod)));
        }
        let list = lab
            .in_node(node_of(&pods[0]), "cat /proc/$(pgrep -x nvidia-imex)/root/run/imex/domain/nodes.cfg");
        assert!(
            list.lines().count() == 18 && list.lines().all(|name| peers.insert(name.to_owned())),
            "{list}"
        );
    }
    assert_eq!((first.list("ComputeDomain").len(), second.list("ComputeDomain").len()), (2, 1));
}

#[test]
fn domains_keep_their_names_and_their_imex_over_an_upgrade() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    lab.create(&stateful_set("nine", 2, &indexed(9, 4)));
    let before = lab.running("nine", 2);
    lab.create(&stateful_set("five", 1, &indexed(5, 4)));
    let domains = [lab.ready_domain("nvlink-5", 1), lab.ready_domain("nvlink-9", 2)];
    let runs = lab.imex_runs(node_of(&before[1]));

    // This changes the Pod template of all four components.
    let upgrade = "upgrade cliquet charts/cliquet --reuse-values --wait=legacy \
        --set-json nodes.tolerations=[{\"operator\":\"Exists\"},{\"key\":\"new\",\"operator\":\"Exists\"}] \
        --set webhook.resources.requests.cpu=21m,allocator.resources.requests.cpu=51m";
    lab.helm(upgrade).unwrap();
    lab.in_system("rollout status daemonset cliquet-plugin --timeout 3m");
    lab.create(&stateful_set("one", 1, &indexed(1, 4)));
    lab.ready_domain("nvlink-1", 1);

    let replacement = lab.replace("nine-1");
    assert_eq!((domain_of(&replacement), node_of(&replacement)), ("nvlink-9", node_of(&before[1])));
    assert_eq!(
        (lab.channels("nine-1"), lab.imex_runs(node_of(&replacement))),
        (vec!["channel0".to_owned()], runs)
    );
    assert!(
        domains.iter().all(|domain| uid(&lab.get("ComputeDomain", domain.name()).unwrap()) == uid(domain))
    );
}

#[test]
fn a_domain_goes_after_its_last_annotated_pod() {
    let lab = Lab::enter();
    lab.create(&deployment("padded", 1, &indexed("01", 1)));
    lab.create(&deployment("bare", 1, &indexed("1", 1)));
    assert_eq!(lab.groups(2).keys().collect::<Vec<_>>(), ["nvlink-1"]);
    for name in ["padded", "bare"] {
        assert!(lab.get("ComputeDomain", "nvlink-1").is_some());
        lab.patch("Deployment", name, json!({"spec": {"template": {"metadata": {"annotations": null}}}}));
        lab.wait("it has rolled", || lab.pods(name).iter().all(|pod| domain_of(pod).is_empty()));
    }
    lab.wait("the domain is gone", || lab.list("ComputeDomain").is_empty());
    assert!(lab.running("", 2).iter().all(|pod| lab.channels(pod.name()).is_empty()));
}

#[test]
fn invariant_8_a_finished_job_leaves_nothing_in_the_api_or_on_its_nodes() {
    let lab = Lab::enter();
    let mut template = indexed(0, 4);
    template["spec"]["containers"][0]["command"] =
        json!(["test", "-c", "/dev/nvidia-caps-imex-channels/channel0"]);
    lab.create(&job("train", 2, &template));
    lab.wait("the Job has succeeded", || lab.get("Job", "train").unwrap()["status"]["succeeded"] == 2);
    let kinds = ["ComputeDomain", "ResourceClaimTemplate", "ResourceClaim"];
    lab.wait("its objects are gone", || kinds.iter().all(|kind| lab.list(kind).is_empty()));
    assert_eq!((lab.held().len(), lab.pods("train").len()), (0, 2));
    for pod in lab.pods("train") {
        assert_eq!(lab.leftovers(node_of(&pod)), "");
        assert!(lab.get("Node", node_of(&pod)).unwrap()["spec"]["taints"].items().is_empty());
    }
}

#[test]
fn pods_with_a_node_name_and_daemon_set_pods_get_their_channel_where_they_are() {
    let lab = Lab::enter();
    lab.create(&pod("bound", &indexed(0, 1).with(json!({"spec": {"nodeName": "rack2-node2"}}))));
    let everywhere =
        deployment("agent", 0, &indexed(0, 1)).with(json!({"kind": "DaemonSet", "spec": {"replicas": null}}));
    lab.create(&everywhere);
    assert!(lab.running("", 5).iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    lab.ready_domain("nvlink-0", 4);
}

#[test]
fn no_further_pod_is_scheduled_for_a_domain_on_tainted_nodes_behind_a_long_queue() {
    let lab = Lab::enter();
    for node in ["rack1-node1", "rack1-node2"] {
        let taint = json!({"key": "dedicated", "value": "training", "effect": "NoSchedule"});
        lab.patch_node(node, json!({"spec": {"taints": [taint]}}), json!({"spec": {"taints": null}}));
    }
    lab.create_pods((0..200).map(|number| pod(&format!("too-large-{number}"), &plain(5))));
    let tolerant = json!({"spec": {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}});
    let (_, traffic) = lab.traffic_of(|| {
        lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 4).with(tolerant))));
        lab.running("g", 2);
        lab.ready_domain("nvlink-0", 2)
    });
    assert_eq!(["POST pods", "POST pods/binding"].map(|write| traffic.writes[write]), [2, 2]);
}
