//! Every kind of workload.

use crate::*;

#[test]
fn every_example_forms_the_domains_that_its_comment_promises() {
    let examples: [(_, &[(usize, usize)], _); 15] = [
        ("cron-job", &[(3, 3), (3, 3)], 0),
        ("deployment", &[(8, 2)], 0),
        ("grove", &[(4, 4), (4, 4)], 0),
        ("job", &[(4, 4)], 0),
        ("job-set", &[(4, 4), (4, 4)], 0),
        ("leader-worker-set", &[(4, 4), (4, 4), (4, 4)], 0),
        ("mpi-job", &[(4, 4)], 1),
        ("node-set", &[(2, 2), (2, 2)], 0),
        ("pytorch-job", &[(4, 4)], 0),
        ("ray-cluster", &[(4, 4), (4, 4)], 1),
        ("role-based-group", &[(4, 4), (4, 4)], 0),
        ("stateful-set", &[(4, 4), (2, 2)], 0),
        ("train-job", &[(4, 4)], 0),
        ("volcano-job", &[(4, 4)], 0),
        ("workflow", &[(4, 4)], 0),
    ];
    assert_eq!(std::fs::read_dir("../../examples/workloads").unwrap().count(), examples.len());
    for (name, domains, outsiders) in examples {
        let lab = Lab::enter();
        start_example(&lab, name);
        let groups = lab.groups(domains.iter().map(|(pods, _)| pods).sum::<usize>() + outsiders);
        assert_eq!(
            groups.values().map(|pods| (pods.len(), nodes_of(pods).len())).collect::<Vec<_>>(),
            domains,
            "{name}"
        );
        assert!(groups.values().all(|pods| racks_of(pods).len() == 1), "{name}");
        assert!(
            groups.values().flatten().all(|pod| pod["status"]["message"].text().ends_with("/channel0")),
            "{name}"
        );
        assert!(!lab.list("Event").iter().any(|event| event["reason"] == "SizeUnknown"), "{name}");
    }
}

#[test]
fn domains_follow_the_replicas_of_a_leader_worker_set_and_survivors_are_untouched() {
    let lab = Lab::enter();
    let set = example("leader-worker-set").remove(0);
    create_all(&lab, &declare(&lab, &set));
    let survivors: Vec<_> = lab.groups(12).into_iter().take(2).collect();
    let runs = || {
        survivors.iter().flat_map(|(_, pods)| pods).map(|pod| lab.imex_runs(node_of(pod))).collect::<Vec<_>>()
    };
    let before = runs();

    let pods = pods_of(&set.with(json!({"spec": {"replicas": 5}})));
    lab.patch("LeaderWorkerSet", "chat", json!({"spec": {"replicas": 5}}));
    create_all(&lab, &pods[12..]);
    assert_eq!((lab.groups(20).len(), lab.list("ComputeDomain").len()), (5, 5));
    lab.patch("LeaderWorkerSet", "chat", json!({"spec": {"replicas": 2}}));
    pods[8..].iter().for_each(|pod| lab.delete("Pod", pod.name()));
    lab.wait("two domains remain", || lab.list("ComputeDomain").len() == 2);
    assert_eq!((lab.groups(8).into_iter().collect::<Vec<_>>(), runs()), (survivors.clone(), before));
}

#[test]
fn a_stateful_set_is_split_from_its_first_ordinal_as_plan_says() {
    let lab = Lab::enter();
    let set = stateful_set("late", 4, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2))
        .with(json!({"spec": {"ordinals": {"start": 1}}}));
    let (_, plan) = lab.cliquet(&format!("plan -f {}", lab.file_of(std::slice::from_ref(&set))));
    lab.create(&set);
    let groups = lab.groups(4);
    let names = groups.values().map(|pods| Vec::from_iter(pods.iter().map(Json::name)));
    assert_eq!(Vec::from_iter(names), [["late-1", "late-2"], ["late-3", "late-4"]]);
    assert!(plan["groups"].items().iter().map(|it| it["domain"].text()).eq(groups.keys()), "{plan}");
}

#[test]
fn a_ray_pod_that_does_not_show_its_replica_is_refused_with_the_version_that_would() {
    let lab = Lab::enter();
    let mut pod = declare(&lab, &example("ray-cluster")[0]).remove(1);
    pod["metadata"]["labels"].as_object_mut().unwrap().retain(|key, _| !key.contains("replica"));
    let refusal = lab.try_create(&pod, true).unwrap_err();
    assert!(refusal.contains("KubeRay") && refusal.contains("1.6"), "{refusal}");
}

#[test]
fn a_bad_annotation_of_an_assembled_kind_is_refused_at_apply() {
    let lab = Lab::enter();
    install_kinds(&lab);
    let mut workflow = example("workflow").remove(0);
    workflow["spec"]["templates"][1]["metadata"]["annotations"][annotation::SCOPE] = json!("rack");
    let refusal = lab.try_create(&workflow, true).unwrap_err();
    assert!(
        ["Workflow \"sweep\"", "train", annotation::SCOPE, "rack"].iter().all(|it| refusal.contains(it)),
        "{refusal}"
    );
}

#[test]
fn an_ordered_stateful_set_reaches_its_full_size_in_one_clique() {
    let lab = Lab::enter();
    occupy(&lab, 1, 18..=18);
    lab.create(&group("ordered", 18).with(json!({"spec": {"podManagementPolicy": "OrderedReady"}})));
    assert_eq!(racks_of(&lab.running("ordered", 18)), [2]);
}

/// The first Pod of each replica must run before the rest exist, and another group wants their nodes meanwhile.
fn run_in_stages(workload: Value, edit: impl Fn(Value) -> Value) {
    let lab = Lab::enter();
    occupy(&lab, 1, 6..=18);
    occupy(&lab, 2, 5..=18);
    let pods: Vec<_> = declare(&lab, &workload).into_iter().map(edit).collect();
    pods.chunks(4).for_each(|replica| drop(lab.create(&replica[0])));
    lab.running(workload.name(), 2);
    lab.create(&group("other", 2));
    lab.told("Pod", "other-0", "needs 2 nodes");
    pods.chunks(4).for_each(|replica| create_all(&lab, &replica[1..]));
    let groups = lab.groups(27 + 8);
    assert!(groups.len() == 2 && groups.values().all(|pods| pods.len() == 4 && racks_of(pods).len() == 1));
}

#[test]
fn leaders_that_must_be_ready_first_reach_full_size() {
    run_in_stages(example("leader-worker-set").remove(0).with(json!({"spec": {"replicas": 2}})), |pod| pod);
}

#[test]
fn groves_scaled_gangs_reach_full_size() {
    run_in_stages(example("grove").remove(0), |pod| pod);
}

#[test]
fn a_job_set_with_exclusive_topology_gets_a_rack_for_each_job() {
    const KEY: &str = "jobset.sigs.k8s.io/job-key";
    let exclusive = |pod: Value| {
        let own = &pod["metadata"]["labels"][KEY];
        let others = json!({"matchExpressions": [{"key": KEY, "operator": "Exists"}, {"key": KEY, "operator": "NotIn", "values": [own]}]});
        let together = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": {KEY: own}}));
        pod.with(together).with(pod_affinity("podAntiAffinity", label::CLIQUE, others))
    };
    run_in_stages(example("job-set").remove(0), exclusive);

    // Both Jobs would fit in one rack, so only their anti-affinity keeps them apart.
    let lab = Lab::enter();
    create_all(&lab, &declare(&lab, &example("job-set")[0]).into_iter().map(exclusive).collect::<Vec<_>>());
    assert_eq!(racks_of(&lab.running("pretrain", 8)), [1, 2]);
}

#[test]
fn mpi_workers_start_without_their_launcher_which_runs_on_a_cpu_node() {
    let lab = Lab::enter();
    lab.create(&node("cpu").with(
        json!({"status": {"allocatable": {"nvidia.com/gpu": null}, "capacity": {"nvidia.com/gpu": null}}}),
    ));
    let mut job = example("mpi-job").remove(0);
    let specs = &mut job["spec"]["mpiReplicaSpecs"];
    let annotations = json!({"annotations": specs["Worker"]["template"]["metadata"]["annotations"]});
    let launcher =
        json!({"template": {"metadata": annotations, "spec": {"nodeSelector": {label::HOSTNAME: "cpu"}}}});
    let together = pod_affinity(
        "podAffinity",
        label::CLIQUE,
        json!({"matchLabels": {"training.kubeflow.org/job-role": "worker"}}),
    );
    *specs =
        specs.take().with(json!({"Launcher": launcher, "Worker": {"replicas": 18, "template": together}}));
    specs["Worker"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 2222, "hostPort": 2222}]);

    let pods = declare(&lab, &job);
    create_all(&lab, &pods[..18]);
    assert_eq!(racks_of(&lab.running("allreduce-worker", 18)).len(), 1);
    let launcher = lab.create(&pods[18].clone().with(json!({"spec": {"terminationGracePeriodSeconds": 0}})));
    assert!(launcher["spec"]["resourceClaims"].is_null() && !is_gated(&launcher));
    lab.wait("it is on the CPU node", || node_of(&lab.pods(launcher.name())[0]) == "cpu");
}

#[test]
fn gpus_by_dra_claim_are_placed_and_their_claims_kept() {
    let lab = Lab::enter();
    offer_dra_gpus(&lab, &[(1, 1), (2, 1), (2, 2)].map(|(rack, number)| node_name(rack, number)));
    let mut template = claiming(indexed(0, 0), "gpus", "gpus-2");
    template["spec"]["initContainers"] =
        json!([template["spec"]["containers"][0].clone().with(json!({"name": "preflight"}))]);
    lab.create(&job("burnin", 4, &template));
    let pods = lab.running("burnin", 4);
    assert_eq!(Vec::from_iter(nodes_of(&pods)), ["rack2-node1", "rack2-node2"]);
    for list in ["initContainers", "containers"] {
        assert_eq!(
            pods[0]["spec"][list][0]["resources"]["claims"],
            json!([{"name": "gpus"}, {"name": POD_CLAIM}])
        );
    }
}

#[test]
fn a_pod_with_a_hand_written_channel_claim_too_stays_gated_and_is_told_which() {
    let lab = Lab::enter();
    let spec = json!({"spec": {"channel": {"resourceClaimTemplate": {"name": "old-channel"}}}});
    lab.create(&object("resource.nvidia.com/v1beta1", "ComputeDomain", "old").with(spec));
    lab.create(&pod("both", &claiming(indexed(0, 4), "my-imex", "old-channel")));
    lab.told("Pod", "both", "its claim my-imex (old-channel) asks for an IMEX channel too");
    assert!(is_gated(&lab.pods("both")[0]) && lab.held().is_empty());
}

#[test]
fn a_leader_deployment_and_a_worker_stateful_set_from_one_helm_install_are_one_group() {
    let (lab, chart) = (Lab::enter(), tempfile::tempdir().unwrap());
    occupy(&lab, 1, 5..=18);
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    for (file, contents) in [
        ("Chart.yaml", json!({"apiVersion": "v2", "name": "function", "version": "1.0.0"})),
        ("templates/leader.yaml", deployment("leader", 1, &indexed(0, 1))),
        ("templates/worker.yaml", stateful_set("worker", 4, &indexed(0, 4))),
    ] {
        std::fs::write(chart.path().join(file), contents.to_string()).unwrap();
    }
    lab.try_run("helm", &["install", "function", chart.path().to_str().unwrap(), "-n", &lab.namespace])
        .unwrap();
    assert_eq!(racks_of(&lab.groups(14 + 5)["nvlink-0"]), [2]);
}
