//! Playing the part of the workload controllers that the lab does not run.

use std::time::Duration;

use cliquet_api::workloads::Registry;
use cliquet_api::workloads::templates::group_of;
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
    // An owner that stays would keep its nodes for a restart.
    let (kind, name) = (
        format!("{}/{}", workload["kind"].text(), group_of(workload["apiVersion"].text())),
        workload.name().to_owned(),
    );
    lab.defer(move |lab| lab.delete(&kind, &name));
    install_kinds(lab);
    let created = lab.create(workload);
    let with_real_owner = |mut pod: Value| {
        let Some(owner) = pod.pointer_mut("/metadata/ownerReferences/0") else { return pod };
        match owner["kind"].text() {
            _ if owner["uid"] == created["metadata"]["uid"] => {}
            // A kind that the cluster lacks, which the garbage collector leaves alone.
            "RoleInstance" => {}
            // Its uid is made up, and the Pod would be removed for that.
            _ => return pod.with(json!({"metadata": {"ownerReferences": null}})),
        }
        pod
    };
    pods_of(&workload.clone().with(json!({"metadata": {"uid": created["metadata"]["uid"]}})))
        .into_iter()
        .map(with_real_owner)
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
        "StatefulSet" | "Deployment" | "Job" if name != "volcano-job" => drop(lab.create(&workload)),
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
