//! Segments follow each workload's own numbering, and every kind's size is known from its first Pod.

use std::collections::BTreeMap;

use cliquet_api::names::label;
use cliquet_planner::Settings;

use crate::*;

fn in_twos() -> Value {
    indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2)
}

/// The names of the Pods of each domain, once all have been made one at a time in racks that leave no choice.
fn domains_of(racks: &[usize], settings: Settings, workload: Value, pods: Vec<Value>) -> Vec<String> {
    let mut world = World::with_settings(racks, settings);
    world.create(workload);
    for pod in pods {
        world.create(pod);
        world.wait(SECOND / 2);
    }
    let mut by_domain = BTreeMap::<_, Vec<_>>::new();
    for pod in world.all(Kind::Pod) {
        let Some(domain) = pod["metadata"]["labels"][label::DOMAIN].as_str() else { continue };
        assert_eq!(pod["status"]["phase"], "Running", "{}: {}", pod.name(), world.leader.why(pod.name()));
        by_domain.entry(domain).or_default().push(pod.name());
    }
    assert_eq!(world.held("").len(), by_domain.values().map(Vec::len).sum::<usize>());
    Vec::from_iter(BTreeSet::from_iter(by_domain.values().map(|names| names.join(" "))))
}

fn domains(racks: &[usize], workload: Value) -> Vec<String> {
    let pods = pods_of(&workload);
    domains_of(racks, Settings::default(), workload, pods)
}

fn starting_at(start: usize) -> Value {
    stateful_set("s", 4, &in_twos()).with(json!({"spec": {"ordinals": {"start": start}}}))
}

#[test]
fn a_stateful_set_is_split_from_its_first_ordinal() {
    assert_eq!(domains(&[2, 2], starting_at(1)), ["s-1 s-2", "s-3 s-4"]);
}

#[test]
fn a_leader_without_a_channel_leaves_no_gap_in_the_first_segment() {
    let group = json!({"size": 5, "leaderTemplate": plain(0), "workerTemplate": in_twos()});
    let set = object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s")
        .with(json!({"spec": {"replicas": 1, "leaderWorkerTemplate": group}}));
    assert_eq!(domains(&[2, 2], set), ["s-0-1 s-0-2", "s-0-3 s-0-4"]);

    let specs = json!({"Master": {"replicas": 1, "template": plain(0)}, "Worker": {"replicas": 4, "template": in_twos()}});
    let job =
        object("kubeflow.org/v1", "PyTorchJob", "p").with(json!({"spec": {"pytorchReplicaSpecs": specs}}));
    assert_eq!(domains(&[2, 2], job), ["p-worker-0 p-worker-1", "p-worker-2 p-worker-3"]);
}

#[test]
fn a_leader_that_is_in_no_subgroup_is_in_no_subgroups_segment() {
    let policy = json!({"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"});
    let group = json!({"size": 5, "subGroupPolicy": policy, "workerTemplate": in_twos()});
    let set = object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s")
        .with(json!({"spec": {"replicas": 1, "leaderWorkerTemplate": group}}));
    assert_eq!(domains(&[1, 2, 2], set), ["s-0", "s-0-1 s-0-2", "s-0-3 s-0-4"]);
}

#[test]
fn roles_that_each_count_from_zero_are_split_one_after_the_other() {
    let specs = json!({"Launcher": {"replicas": 1, "template": in_twos()}, "Worker": {"replicas": 3, "template": in_twos()}});
    let mpi = object("kubeflow.org/v1", "MPIJob", "m").with(json!({"spec": {"mpiReplicaSpecs": specs}}));
    assert_eq!(domains(&[2, 2], mpi), ["m-launcher-0 m-worker-0", "m-worker-1 m-worker-2"]);

    let task = |name, pods| json!({"name": name, "replicas": pods, "template": in_twos()});
    let volcano = object("batch.volcano.sh/v1alpha1", "Job", "v")
        .with(json!({"spec": {"tasks": [task("a", 1), task("b", 3)]}}));
    assert_eq!(domains(&[2, 2], volcano), ["v-a-0 v-b-0", "v-b-1 v-b-2"]);

    let mut grove = example("grove").remove(0);
    grove["spec"]["template"]["podCliqueScalingGroups"][0]["replicas"] = json!(1);
    for clique in grove["spec"]["template"]["cliques"].as_array_mut().unwrap() {
        clique["annotations"][annotation::SEGMENT_SIZE] = json!("2");
    }
    assert_eq!(Vec::from_iter(domains(&[2, 2], grove).iter().map(|it| it.split(' ').count())), [2, 2]);
}

#[test]
fn each_partition_of_a_volcano_task_is_a_replica() {
    let policy = json!({"totalPartitions": 2, "partitionSize": 3});
    let tasks = json!([{"name": "a", "replicas": 6, "partitionPolicy": policy, "template": in_twos()}]);
    let job = object("batch.volcano.sh/v1alpha1", "Job", "v").with(json!({"spec": {"tasks": tasks}}));
    assert_eq!(domains(&[1, 1, 2, 2], job), ["v-a-0 v-a-1", "v-a-2", "v-a-3 v-a-4", "v-a-5"]);
}

#[test]
fn the_examples_of_assembled_kinds_take_the_rack_that_holds_them_from_their_first_pod() {
    for (name, racks, sizes) in [
        ("volcano-job", &[3, 4][..], &[4][..]),
        ("role-based-group", &[3, 4, 4], &[4, 4]),
        ("workflow", &[3, 4], &[4]),
        ("node-set", &[1, 2, 2], &[2, 2]),
    ] {
        let found = domains(racks, example(name).remove(0));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.split(' ').count())), sizes, "{name}");
    }
}

#[test]
fn a_role_takes_its_template_from_a_reference_and_its_patches() {
    let mut group = example("role-based-group").remove(0);
    let pods = pods_of(&group);
    let pattern = &mut group["spec"]["roles"][0]["leaderWorkerPattern"];
    let mut template = pattern["template"].take();
    let gpus = json!({"spec": {"containers": [{"name": "engine", "resources": template["spec"]["containers"][0]["resources"].take()}]}});
    let patch = json!({"metadata": template["metadata"].take()});
    *pattern = json!({"size": 4, "templateRef": {"name": "base", "patch": patch}, "leaderTemplatePatch": gpus, "workerTemplatePatch": gpus});
    group["spec"]["roleTemplates"] = json!([{"name": "base", "template": {"spec": template["spec"]}}]);
    assert_eq!(domains_of(&[3, 4, 4], Settings::default(), group, pods).len(), 2);
}

#[test]
fn a_later_step_of_a_workflow_gets_no_room_before_its_turn() {
    let mut workflow = example("workflow").remove(0);
    workflow["spec"]["templates"][1]["metadata"]["annotations"][annotation::SCOPE] = json!("namespace");
    let pods = pods_of(&workflow);
    let later = json!([{"name": "evaluate", "template": "rank", "withItems": [1, 2, 3]}]);
    workflow["spec"]["templates"][0]["steps"].as_array_mut().unwrap().push(later);
    assert_eq!(domains_of(&[3, 4], Settings::default(), workflow, pods).len(), 1);
}

#[test]
fn a_kind_that_the_operator_describes_is_sized_and_split_like_any_other() {
    let role = json!({"template": "spec.pod", "size": "spec.nodes", "firstOrdinal": 1});
    let labels =
        json!({"name": "example.com/run", "replica": "example.com/copy", "ordinal": "example.com/rank"});
    let kind = json!({"group": "example.com", "version": "v1", "kind": "Run", "plural": "runs", "replicas": "spec.copies", "roles": [role], "labels": labels});
    let settings = Settings { workloads: json!([kind]).to_string().parse().unwrap(), ..Settings::default() };
    let run = object("example.com/v1", "Run", "r")
        .with(json!({"spec": {"copies": 2, "nodes": 3, "pod": in_twos()}}));
    let pods = ["0", "1"].into_iter().flat_map(|copy| ["1", "2", "3"].map(|rank| (copy, rank))).map(
        |(copy, rank)| {
            let labels = json!({"example.com/run": "r", "example.com/copy": copy, "example.com/rank": rank});
            pod(&format!("r{copy}{rank}"), &in_twos()).with(json!({"metadata": {"labels": labels}}))
        },
    );
    assert_eq!(
        domains_of(&[1, 1, 2, 2], settings, run, pods.collect()),
        ["r01 r02", "r03", "r11 r12", "r13"]
    );
}

#[test]
fn a_replacement_waits_while_its_siblings_run_under_another_numbering() {
    let (mut world, set) = (World::new(&[6]), starting_at(1));
    // With no owner to read they are split from 0, into {1} {2, 3} {4}.
    pods_of(&set).into_iter().for_each(|pod| world.create(pod));
    world.wait(SECOND);
    world.create(set.clone());
    world.wait(SECOND);
    assert_eq!((world.running("s").len(), world.groups().len()), (4, 3));

    world.delete(Kind::Pod, "s-3");
    world.wait(SECOND);
    world.create(pods_of(&set).remove(2));
    world.wait(SECOND);
    assert!(world.leader.why("s-3").starts_with("Renumbered: "), "{}", world.leader.why("s-3"));
    assert!(world.running("s").len() == 3 && evicted(&world).is_empty());

    delete_pods(&mut world, "s");
    pods_of(&set).into_iter().for_each(|pod| world.create(pod));
    world.wait(5 * SECOND);
    assert_eq!((world.running("s").len(), world.groups().len()), (4, 2));
}
