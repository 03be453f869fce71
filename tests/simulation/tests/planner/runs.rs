//! The runs of a CronJob, which share a domain if they have only an index.

use crate::*;

fn run(name: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": "nightly", "uid": "nightly", "controller": true});
    job(name, 2, &indexed(0, 4)).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

fn counts(world: &World) -> [usize; 2] {
    ["first", "second"].map(|run| world.running(run).len())
}

#[test]
fn runs_that_do_not_fit_together_run_in_turn() {
    let mut world = World::new(&[2]);
    start(&mut world, group("other", 2));
    ["first", "second"].iter().for_each(|name| start(&mut world, run(name)));
    assert_told(&world, "second-0", "EarlierRun: the Job first is in the same domain");
    end(&mut world, "other");
    assert_eq!(counts(&world), [2, 0]);
    end(&mut world, "first");
    assert_eq!(counts(&world), [0, 2]);
}

#[test]
fn a_run_does_not_start_in_part_on_the_node_of_a_pod_that_has_ended_early() {
    let mut world = World::new(&[2, 2]);
    start(&mut world, run("first"));
    let kind = Kind::Workload(world.settings.workloads.kind_of(&run("first")).unwrap());
    world.patch(kind, "first", json!({"status": {"succeeded": 1}}));
    delete_pods(&mut world, "first-1");
    start(&mut world, run("second"));
    world.wait(20 * MINUTE);
    assert_eq!((counts(&world), conditions(&world, "Ready")), ([1, 0], vec!["True Ready".to_owned()]));
    end(&mut world, "first");
    assert_eq!(counts(&world), [0, 2]);
}

#[test]
fn runs_that_fit_together_share_their_rack() {
    let mut world = World::new(&[4, 4]);
    ["first", "second"].iter().for_each(|name| world.submit(run(name)));
    world.wait(SECOND);
    assert_eq!((counts(&world), racks(&world, "").len()), ([2, 2], 1));
}
