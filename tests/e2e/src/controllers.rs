//! Playing the part of the workload controllers that the lab does not run.

use std::time::Duration;

use cliquet_api::workloads::Registry;
use cliquet_simulation::build::{Json, example, open_kind};
use cliquet_simulation::controllers::{job_set_of, jobs_of, pods_of};
use serde_json::{Value, json};

use crate::Lab;

/// Gives the cluster the kinds of the other controllers, with no schema and no controller.
pub fn install_kinds(lab: &Lab) {
    let mut has_created = false;
    for kind in Registry::default().sized().filter(|kind| kind.group.contains('.')) {
        has_created |=
            lab.try_create(&open_kind(kind.group, kind.version, kind.name, kind.plural), false).is_ok();
    }
    if has_created {
        // The allocator looks for a missing kind every 10 s.
        std::thread::sleep(Duration::from_secs(15));
    }
}

/// Creates a workload of a controller that the lab does not run, and returns the Pods that are left to create.
pub fn declare(lab: &Lab, workload: &Value) -> Vec<Value> {
    install_kinds(lab);
    lab.create(workload);
    // Their owners' uids are made up, and the garbage collector would remove them for it.
    pods_of(workload)
        .into_iter()
        .map(|pod| pod.with(json!({"metadata": {"ownerReferences": null}})))
        .collect()
}

/// Creates them in their order.
pub fn create_all(lab: &Lab, objects: &[Value]) {
    objects.iter().for_each(|object| drop(lab.create(object)));
}

/// Starts an example as its controller would.
pub fn start_example(lab: &Lab, name: &str) {
    let objects = example(name);
    let workload =
        if name == "train-job" { job_set_of(&objects[0], &objects[1]) } else { objects[0].clone() };
    match workload["kind"].text() {
        "StatefulSet" | "Deployment" | "Job" => drop(lab.create(&workload)),
        "CronJob" => {
            lab.create(&workload.with(json!({"spec": {"suspend": true}})));
            for run in ["first", "second"] {
                lab.try_run(
                    "kubectl",
                    &["-n", &lab.namespace, "create", "job", run, "--from=cronjob/nightly"],
                )
                .unwrap();
            }
        }
        "JobSet" => {
            declare(lab, &workload);
            create_all(lab, &jobs_of(&workload));
        }
        _ => create_all(lab, &declare(lab, &workload)),
    }
}
