use crate::*;

#[test]
fn two_jobs_that_each_need_both_racks_run_in_turn_and_each_pod_reads_its_numbers() {
    let lab = Lab::enter();
    let mut template = indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2);
    let variables =
        [("S", annotation::SEGMENT), ("R", annotation::SEGMENT_RANK), ("N", annotation::SEGMENTS)];
    let variables = variables.map(|(name, key)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}}}));
    template["spec"]["containers"][0]["env"] = json!(variables);
    ["one", "two"].iter().for_each(|name| drop(lab.create(&job(name, 4, &template))));
    let first = lab.until("a Pod is let go", || lab.pods("").into_iter().find(|pod| !is_gated(pod)));
    let [first, second] = if first.name().starts_with("one") { ["one", "two"] } else { ["two", "one"] };

    let pods = lab.running(first, 4);
    let told = pods.iter().map(|pod| {
        lab.shell(&format!("kubectl exec -n $NS {} -- sh -c 'echo $S $R $N'", pod.name())).1.trim().to_owned()
    });
    assert_eq!(Vec::from_iter(told), ["0 0 2", "0 1 2", "1 0 2", "1 1 2"]);
    assert!(lab.pods(second).iter().all(is_gated));
    lab.told("Pod", lab.pods(second)[0].name(), "needs 2 segments at once, and there is room for 0");
    let (_, status) = lab.shell("kubectl cliquet status");
    assert!(
        status.contains(&format!("Job {second} in {}: 2 segments with 4 Pods", lab.namespace)),
        "{status}"
    );
    let (code, plan) = lab.cliquet(&format!("plan -f {}", lab.file_of(&[job("three", 6, &template)])));
    assert!(
        code == 1
            && plan["groups"].items().iter().all(|it| it["outcome"] == "neverFits" && it["segments"] == 3),
        "{plan}"
    );

    lab.delete("Job", first);
    assert_eq!(racks_of(&lab.running(second, 4)), [1, 2]);
    lab.delete("Job", second);
    lab.wait("no gang is left", || lab.list("Gang").is_empty());
}
