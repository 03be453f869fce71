//! `kubectl cliquet plan` says what the allocator then does.

use std::collections::BTreeMap;

use crate::*;

fn plan(lab: &Lab, objects: &[Value]) -> (i32, Vec<Value>) {
    let (code, report) = lab.cliquet(&format!("plan -f {}", lab.file_of(objects)));
    (code, report["groups"].items().to_vec())
}

fn names(list: &Value) -> BTreeSet<String> {
    list.items().iter().map(|it| it.text().rsplit('/').next().unwrap().to_owned()).collect()
}

#[test]
fn a_plan_writes_nothing_and_names_the_nodes_and_victims_that_the_allocator_then_takes() {
    let lab = Lab::enter();
    occupy(&lab, 1, 5..=18);
    occupy(&lab, 2, 7..=18);
    lab.create(&object("scheduling.k8s.io/v1", "PriorityClass", "planned").with(json!({"value": 1000})));
    lab.until_quiet();
    let all = [group("a", 3), group("b", 6), group("c", 2), group("d", 19)];
    // Kubernetes may still be removing an earlier test's namespace.
    let (code, groups) = lab.until("a plan passes with no write", || {
        let (report, traffic) = lab.traffic_of(|| plan(&lab, &all));
        traffic.writes.is_empty().then_some(report)
    });
    let outcomes: Vec<_> = groups.iter().map(|group| group["outcome"].text()).collect();
    assert_eq!((code, outcomes), (1, vec!["fits", "fits", "waits", "neverFits"]), "{groups:?}");
    for (planned, (workload, size)) in groups.iter().zip(all.iter().zip([3, 6])) {
        lab.create(workload);
        let pods = lab.running(&format!("{}-", workload.name()), size);
        assert_eq!(
            (names(&planned["nodes"]), planned["domain"].text()),
            (nodes_of(&pods), domain_of(&pods[0]))
        );
    }

    let (code, groups) = plan(&lab, &[group("a", 4), group("b", 6)]);
    assert!(
        code == 0
            && groups[0]["pods"] == 1
            && groups[0]["clique"] == clique_id(1)
            && groups[1]["outcome"] == "exists",
        "{groups:?}"
    );

    let urgent = with_spec(group("urgent", 3), json!({"priorityClassName": "planned"}));
    let (before, (code, groups)) = (lab.pods(""), plan(&lab, std::slice::from_ref(&urgent)));
    assert!(code == 0 && groups[0]["outcome"] == "preempts", "{groups:?}");
    lab.create(&urgent);
    assert_eq!(nodes_of(&lab.running("urgent", 3)), names(&groups[0]["nodes"]));
    let gone =
        before.iter().filter(|pod| lab.get("Pod", pod.name()).is_none()).map(|pod| pod.name().to_owned());
    assert_eq!(BTreeSet::from_iter(gone), names(&groups[0]["victims"]));
}

#[test]
fn each_example_is_planned_with_the_domains_that_its_pods_are_admitted_to() {
    let lab = Lab::enter();
    for name in "stateful-set deployment job job-set leader-worker-set mpi-job pytorch-job ray-cluster grove"
        .split(' ')
    {
        let (workload, mut admitted) = (&example(name)[0], BTreeMap::<_, usize>::new());
        for pod in pods_of(workload).iter().map(|pod| lab.try_create(pod, true).unwrap()).filter(is_gated) {
            *admitted.entry(domain_of(&pod).to_owned()).or_default() += 1;
        }
        let (code, report) = lab.cliquet(&format!("plan -f examples/workloads/{name}.yaml"));
        let planned =
            report["groups"].items().iter().map(|it| (it["domain"].text().to_owned(), it["pods"].count()));
        assert_eq!((code, planned.collect()), (0, admitted), "{name}: {report}");
    }
    let quoted = group("g", 1).with(json!({"spec": {"replicas": "40"}}));
    let (code, said) = lab.shell(&format!("kubectl cliquet plan -f {}", lab.file_of(&[quoted])));
    assert!(code == 2 && said.contains("spec.replicas is"), "{said}");
    let (code, said) =
        lab.shell(&format!("kubectl cliquet plan -f {}", lab.file_of(&[group("vast", 2_000_000_000)])));
    assert!(code == 2 && said.contains("StatefulSet \"vast\"") && said.contains("limit of 10000"), "{said}");
}
