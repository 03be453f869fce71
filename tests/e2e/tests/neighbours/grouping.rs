use crate::*;

fn racks_that_plan_names(lab: &Lab, workload: &Value) -> usize {
    let (code, plan) = lab.cliquet(&format!("plan -f {}", lab.file_of(std::slice::from_ref(workload))));
    assert_eq!(code, 0, "{plan}");
    [1, 2].into_iter().filter(|rack| plan.to_string().contains(&clique_id(*rack))).count()
}

#[test]
fn segments_follow_subgroups_that_each_want_a_rack() {
    let lab = enter();
    let set = leader_worker_set("split", 1, 5, template(4, "").annotated(annotation::SEGMENT_SIZE, 2))
        .annotated("leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology", RACK)
        .with(json!({"spec": {"leaderWorkerTemplate": {"subGroupPolicy": {"subGroupSize": 2}}}}));
    assert_eq!(racks_that_plan_names(&lab, &set), 2);
    lab.create(&set);
    let pods = lab.running("split", 5);
    record(&lab, "subgroups", &set, &pods);
    let subgroup =
        |pod: &Value| pod["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/subgroup-index"].to_string();
    let pairs =
        BTreeSet::from_iter(pods.iter().map(|pod| (subgroup(pod), domain_of(pod), rack_of(node_of(pod)))));
    assert_eq!((pairs.len(), racks_of(&pods).len(), domains(&pods).len()), (2, 2, 2), "{pairs:?}");
}

#[test]
fn exclusive_replicas_run_whole_in_a_rack_each_as_plan_says() {
    for key in [RACK, label::CLIQUE] {
        for workload in [
            leader_worker_set("own", 2, 3, template(4, ""))
                .annotated("leaderworkerset.sigs.k8s.io/exclusive-topology", key),
            job_set("own", 2, 3, template(4, ""))
                .annotated("alpha.jobset.sigs.k8s.io/exclusive-topology", key),
        ] {
            let lab = enter();
            assert_eq!(racks_that_plan_names(&lab, &workload), 2);
            lab.create(&workload);
            let pods = lab.running("own", 6);
            if key == RACK {
                record(
                    &lab,
                    &format!("exclusive-{}", workload["kind"].text().to_lowercase()),
                    &workload,
                    &pods,
                );
            }
            assert_eq!(domains(&pods), [(3, vec![1]), (3, vec![2])], "{} on {key}", workload["kind"]);
        }
    }
}

#[test]
fn segments_start_at_the_first_worker_where_the_leader_has_no_gpu_or_no_subgroup() {
    let excluded = json!({"subGroupPolicy": {"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"}});
    let mut without_gpu = json!({"leaderTemplate": plain(0)});
    without_gpu["leaderTemplate"]["metadata"] = json!({"annotations": null});
    for (name, change, leader) in [("leader-excluded", excluded, 1), ("leader-without-gpu", without_gpu, 0)] {
        let lab = enter();
        let set = leader_worker_set("s", 1, 5, template(4, "").annotated(annotation::SEGMENT_SIZE, 2))
            .with(json!({"spec": {"leaderWorkerTemplate": change}}));
        lab.create(&set);
        let groups = lab.groups(5);
        let pods = Vec::from_iter(groups.values().flatten().cloned());
        record(&lab, name, &set, &pods);
        let names = groups.values().map(|pods| Vec::from_iter(pods.iter().map(Json::name)));
        assert_eq!(
            Vec::from_iter(names),
            [vec!["s-0-1", "s-0-2"], vec!["s-0-3", "s-0-4"], vec!["s-0"]][..2 + leader]
        );
    }
}

#[test]
fn the_manuals_page_on_serving_works_to_its_end() {
    enter().follow("tasks/leader-worker-set.md");
}
