use std::time::{Duration, Instant};

use cliquet_api::names::RESERVED_TAINT;

use crate::*;

const SIZE: usize = 3;

/// `CHURN_SECONDS` sets how long.
#[test]
fn churn_under_kueue_ends_with_no_eviction_no_split_segment_and_nothing_left() {
    let (lab, mut rng) = (enter(), fastrand::Rng::with_seed(1));
    make_queue(&lab, "topology");
    let seconds =
        std::env::var("CHURN_SECONDS").map_or(1200, |text| text.parse().expect("CHURN_SECONDS is a number"));
    let (end, mut live, mut made) =
        (Instant::now() + Duration::from_secs(seconds), Vec::<(Value, usize)>::new(), 0);
    while Instant::now() < end {
        match rng.u8(..4) {
            0 | 1 if live.len() < 5 => {
                made += 1;
                let (name, template) = (format!("w{made}"), template(4, "topology"));
                let (workload, replicas) = match made % 3 {
                    0 => (job(&name, SIZE, template), 1),
                    1 => (job_set(&name, 2, SIZE, template), 2),
                    _ => (leader_worker_set(&name, 2, SIZE, template), 2),
                };
                lab.create(&queued(workload.clone(), "topology"));
                live.push((workload, replicas));
            }
            2 if live.len() > 2 => {
                let (workload, _) = live.swap_remove(rng.usize(..live.len()));
                lab.delete(workload["kind"].text(), workload.name());
            }
            _ => rng.choice(lab.pods("")).iter().for_each(|pod| lab.delete("Pod", pod.name())),
        }
        std::thread::sleep(Duration::from_millis(rng.u64(500..3000)));
        let bound = Vec::from_iter(lab.pods("").into_iter().filter(|pod| !node_of(pod).is_empty()));
        assert!(domains(&bound).iter().all(|(_, racks)| racks.len() == 1), "{:?}", domains(&bound));
        assert_kueue_saw_no_fault(&lab);
    }
    let pods = lab.running("", live.iter().map(|(_, replicas)| replicas * SIZE).sum());
    assert!(
        domains(&pods).iter().all(|(pods, racks)| (*pods, racks.len()) == (SIZE, 1)),
        "{:?}",
        domains(&pods)
    );
    let is_eviction = |event: &&Value| ["Replaced", "Preempted"].contains(&event["reason"].text());
    assert_eq!(lab.list("Event").iter().find(is_eviction), None);

    live.iter().for_each(|(workload, _)| lab.delete(workload["kind"].text(), workload.name()));
    let kinds = ["Pod", "ComputeDomain", "ResourceClaim", "ResourceClaimTemplate"];
    lab.wait("nothing is left", || {
        kinds.iter().all(|kind| lab.list(kind).is_empty()) && lab.held().is_empty()
    });
    assert!(!json!(lab.list("Node")).to_string().contains(RESERVED_TAINT));
    println!("{made} workloads in {seconds} s");
}
