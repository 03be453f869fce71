use crate::*;

#[test]
fn a_pod_of_a_job_that_fills_its_rack_returns_to_its_node() {
    let lab = enter();
    make_queue(&lab, "topology");
    lab.create(&queued(job("full", 18, template(4, "topology")), "topology"));
    let before = lab.running("full", 18);
    lab.delete("Pod", before[3].name());
    lab.wait("the Pod has gone", || lab.get("Pod", before[3].name()).is_none());
    let after = lab.running("full", 18);
    let nodes = |pods: &[Value]| BTreeSet::from_iter(pods.iter().map(|pod| node_of(pod).to_owned()));
    let kept = after.iter().filter(|pod| before.iter().any(|old| old.name() == pod.name()));
    assert_eq!((nodes(&after), kept.count()), (nodes(&before), 17));
    assert_kueue_saw_no_fault(&lab);
}

#[test]
fn each_kind_runs_whole_whether_kueue_chooses_nodes_or_only_grants_quota() {
    for queue in ["topology", "quota"] {
        let lab = enter();
        make_queue(&lab, queue);
        let workloads = [
            leader_worker_set("serve", 2, 3, template(4, queue)),
            job_set("train", 2, 4, template(4, queue)),
            job("batch", 5, template(4, queue)),
        ];
        workloads.iter().for_each(|workload| drop(lab.create(&queued(workload.clone(), queue))));
        let sizes = domains(&lab.running("", 19)).into_iter().map(|(pods, racks)| (pods, racks.len()));
        assert_eq!(Vec::from_iter(sizes), [(3, 1), (3, 1), (4, 1), (4, 1), (5, 1)], "{queue}");
        assert_kueue_saw_no_fault(&lab);
        for workload in workloads.iter().filter(|_| queue == "topology") {
            let name = format!("kueue-{}", workload["kind"].text().to_lowercase());
            record(&lab, &name, workload, &lab.pods(workload.name()));
        }
    }
}

#[test]
fn kueue_admits_nothing_to_a_sick_node_and_evicts_nothing_from_it() {
    let lab = enter();
    make_queue(&lab, "topology");
    lab.create(&queued(job("old", 1, template(2, "topology")), "topology"));
    let old = lab.running("old", 1).remove(0);
    let sick = node_of(&old);
    let heal = lab.set_standin(sick, "nvml", "health=2");
    let is_labelled = || lab.get("Node", sick).unwrap()["metadata"]["labels"][label::CLIQUE].is_string();
    lab.wait("the node is marked", || !is_labelled());

    // Kueue packs, so it would take the other half of that node.
    lab.create(&queued(job("new", 1, template(2, "topology")), "topology"));
    assert_ne!(node_of(&lab.running("new", 1)[0]), sick);
    assert_eq!(lab.running("old", 1)[0].name(), old.name());
    assert_kueue_saw_no_fault(&lab);
    heal();
    lab.wait("the node is back", is_labelled);
}

#[test]
fn a_second_job_that_kueue_packs_onto_a_node_is_told_the_setting_that_would_let_it_run() {
    let lab = enter();
    make_queue(&lab, "topology");
    lab.create(&queued(job("first", 1, template(2, "topology")), "topology"));
    let node = node_of(&lab.running("first", 1)[0]).to_owned();
    lab.create(&queued(job("second", 1, template(2, "topology")), "topology"));
    let pod = lab.until("its Pod exists", || lab.pods("second").pop());
    assert!(lab.told("Pod", pod.name(), "isolation: channel").contains(&node));
}

#[test]
fn the_manuals_page_works_to_its_end() {
    enter().follow("tasks/kueue.md");
}
