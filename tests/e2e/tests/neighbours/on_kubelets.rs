//! On 2 racks of 2 real kubelets, beside JobSet alone.

use crate::*;

#[test]
fn two_job_sets_that_each_need_the_whole_cluster_run_one_after_the_other() {
    let lab = Lab::enter();
    lab.defer(|lab| lab.delete_all("JobSet"));
    ["one", "two"].iter().for_each(|name| drop(lab.create(&job_set(name, 2, 2, template(4, "")))));
    let first = lab.until("a Pod is let go", || lab.pods("").into_iter().find(|pod| !is_gated(pod)));
    let [first, second] = if first.name().starts_with("one") { ["one", "two"] } else { ["two", "one"] };
    assert!(lab.running(first, 4).iter().all(|pod| lab.channels(pod.name()) == ["channel0"]));
    assert!(lab.pods(second).iter().all(is_gated));
    lab.delete("JobSet", first);
    assert_eq!(domains(&lab.running(second, 4)), [(2, vec![1]), (2, vec![2])]);
}
