//! Taking over from NVIDIA's driver. The test writes what that would have left, in the API and on a node.

use std::fs::{File, read, write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use cliquet_api::claims::{claim_spec, direct_allocation};
use cliquet_api::names::{DOMAIN_FINALIZER, DRIVER, NVIDIA_DAEMON_CLASS, TEMPLATE_CLASS, label};
use cliquet_api::resources::AllocationMode;

use crate::*;

const NODE: &str = "rack1-node1";
const LEAKED: &str = "00000000-0000-4000-8000-00000000dead";

fn kubelet_folder(lab: &Lab) -> PathBuf {
    lab.state.join(format!("roots/{NODE}/var/lib/kubelet"))
}

fn slices(lab: &Lab) -> Vec<String> {
    lab.list("ResourceSlice")
        .iter()
        .filter(|it| it["spec"]["nodeName"] == NODE)
        .map(|it| it.name().to_owned())
        .collect()
}

/// NVIDIA's ComputeDomain half, as far as Cliquet can see it. It is off again when the function is called.
fn turn_nvidia_on(lab: &Lab) -> impl FnOnce() {
    lab.create(&object("resource.k8s.io/v1", "DeviceClass", NVIDIA_DAEMON_CLASS).with(json!({"spec": {}})));
    // The folder's own path is too long for a socket.
    let registry = File::open(kubelet_folder(lab).join("plugins_registry")).unwrap();
    let socket = format!("/proc/self/fd/{}/{DRIVER}-reg.sock", registry.as_raw_fd());
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(socket).unwrap();
    lab.wait("the plugin stands aside", || lab.fabric(NODE)["prepareError"].text().contains("NVIDIA's"));
    move || {
        // As after a kill, the socket's file stays.
        drop(listener);
        lab.delete("DeviceClass", NVIDIA_DAEMON_CLASS);
        lab.wait("the plugin takes over", || lab.fabric(NODE)["prepareError"] == "");
    }
}

/// Creates an allocated claim and its CDI file, and gives its uid and its entry in the checkpoint.
fn prepared_claim(lab: &Lab, kind: &str, domain: &str) -> (String, Value) {
    let mut spec = claim_spec(TEMPLATE_CLASS, domain, AllocationMode::Single);
    let (mut allocation, device) = (direct_allocation(domain, NODE), format!("{kind}-0"));
    allocation["devices"]["results"][0]["device"] = json!(device);
    allocation["allocationTimestamp"] = json!("2026-01-01T00:00:00Z");
    for part in [&mut spec, &mut allocation].into_iter().filter(|_| kind == "daemon") {
        part["devices"]["config"][0]["opaque"]["parameters"]["kind"] = json!("ComputeDomainDaemonConfig");
    }
    let claim = lab.create(&object("resource.k8s.io/v1", "ResourceClaim", kind).with(
        json!({"metadata": {"finalizers": ["resource.kubernetes.io/delete-protection"]}, "spec": spec}),
    ));
    lab.patch("ResourceClaim", kind, json!({"status": {"allocation": allocation}}));
    (uid(&claim).to_owned(), entry(lab, uid(&claim), kind, domain))
}

fn entry(lab: &Lab, claim: &str, kind: &str, domain: &str) -> Value {
    let (name, path) = (format!("{claim}-{kind}-0"), "/dev/nvidia-caps-imex-channels/channel0");
    let edits = json!({"deviceNodes": [{"path": path, "hostPath": path, "type": "c", "major": 235, "fileMode": 438}]});
    let spec = json!({"cdiVersion": "0.5.0", "kind": format!("k8s.{DRIVER}/claim"), "devices": [{"name": name, "containerEdits": edits}]});
    lab.in_node(NODE, &format!("echo '{spec}' >/run/cdi/k8s.{DRIVER}-claim_{claim}.yaml"));
    let device = json!({"Requests": ["channel"], "PoolName": NODE, "DeviceName": format!("{kind}-0"), "CDIDeviceIDs": [format!("k8s.{DRIVER}/claim={name}")]});
    let mut devices = json!({"channel": null, "daemon": null});
    devices[kind] = json!({"info": {"id": 0}, "device": device});
    json!({"checkpointState": "PrepareCompleted", "status": {}, "preparedDevices": [{"devices": [devices], "configState": {"Type": kind, "ComputeDomain": domain}}]})
}

/// The ComputeDomain `old`, with its daemon and its Pod `job` on one node.
fn leave_state(lab: &Lab) {
    let held = json!({"metadata": {"finalizers": [DOMAIN_FINALIZER]}});
    let domain = lab.create(&hand_written("old", 1, "Single").with(held.clone()));
    let (id, clique) = (uid(&domain), clique_id(1));
    let member =
        json!({"name": NODE, "ipAddress": "10.0.0.1", "cliqueID": clique, "index": 0, "status": "Ready"});
    lab.patch("ComputeDomain", "old", json!({"status": {"status": "Ready", "nodes": [member]}}));
    let marks = json!({"metadata": {"labels": {label::DOMAIN_UID: id}}});
    lab.patch_node(NODE, marks.clone(), json!({"metadata": {"labels": {label::DOMAIN_UID: null}}}));
    for (name, target) in [("old-channel", "Workload"), ("computedomain-daemon", "Daemon")] {
        let template = json!({"metadata": {"labels": {label::TEMPLATE_TARGET: target}}, "spec": {"spec": claim_spec(TEMPLATE_CLASS, id, AllocationMode::Single)}});
        lab.create(
            &object("resource.k8s.io/v1", "ResourceClaimTemplate", name)
                .with(template)
                .with(marks.clone())
                .with(held.clone()),
        );
    }
    lab.create(
        &object("resource.nvidia.com/v1beta1", "ComputeDomainClique", &format!("{id}.{clique}"))
            .with(marks.clone()),
    );
    let pool = json!({"name": NODE, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": NODE, "pool": pool, "devices": [{"name": "daemon-0"}]});
    lab.create(&object("resource.k8s.io/v1", "ResourceSlice", "00000-nvidias").with(json!({"spec": spec})));

    let claims = [
        prepared_claim(lab, "channel", id),
        prepared_claim(lab, "daemon", id),
        (LEAKED.to_owned(), entry(lab, LEAKED, "channel", id)),
    ];
    let boot_id = lab.in_node(NODE, "cat /run/nvidia/driver/proc/sys/kernel/random/boot_id");
    let newest = json!({"checksum": 0, "preparedClaims": serde_json::Map::from_iter(claims), "nodeBootID": boot_id.trim()});
    write(
        kubelet_folder(lab).join(format!("plugins/{DRIVER}/checkpoint.json")),
        json!({"checksum": 0, "v1": {}, "v2": newest}).to_string(),
    )
    .unwrap();

    let mut daemon = sharing("daemon")
        .with(marks.clone())
        .with(json!({"spec": {"nodeSelector": marks["metadata"]["labels"]}}));
    let imex = r"printf '#!/bin/sh\nsleep infinity; true' >/tmp/nvidia-imex; chmod +x /tmp/nvidia-imex; exec /tmp/nvidia-imex";
    daemon["spec"]["containers"][0]["command"] = json!(["sh", "-c", imex]);
    lab.create(
        &deployment("computedomain-daemon", 0, &daemon)
            .with(json!({"kind": "DaemonSet", "spec": {"replicas": null}}))
            .with(marks)
            .with(held),
    );
    lab.create(&pod("job", &sharing("channel")));
    lab.wait("both Pods are bound", || lab.pods("").iter().filter(|pod| node_of(pod) == NODE).count() == 2);
}

#[test]
fn a_job_of_nvidias_driver_runs_on_can_be_handed_back_and_leaves_nothing_when_it_ends() {
    let lab = Lab::enter();
    lab.rest_afterwards();
    lab.create(&open_kind("resource.nvidia.com", "v1beta1", "ComputeDomainClique", "computedomaincliques"));
    let turn_off = turn_nvidia_on(&lab);
    let refusal = lab.helm("upgrade cliquet charts/cliquet --reuse-values --dry-run=server").unwrap_err();
    assert!(refusal.contains("resources.computeDomains.enabled=false"), "{refusal}");
    slices(&lab).iter().for_each(|name| lab.delete("ResourceSlice", name));
    let bystander = Lab::enter();
    bystander.create(&pod("new", &on(NODE, indexed(0, 1))));
    bystander.told("Pod", "new", "NVIDIA's ComputeDomain driver is on");
    leave_state(&lab);
    assert_eq!((slices(&lab), bystander.list("ComputeDomain").len()), (vec!["00000-nvidias".to_owned()], 0));

    turn_off();
    // Kubelet asks for both claims, as it would after a restart of its own, and gets the checkpoint's answer.
    lab.shell("kubectl -n $NS annotate pods --all lab.test/retry=now");
    lab.running("", 2);
    assert_eq!(lab.channels("job"), ["channel0"]);
    bystander.told("Pod", "new", "1 left to NVIDIA's daemon");
    let pid = lab.until("its IMEX runs", || Some(lab.imex_pid(NODE)).filter(|pid| !pid.is_empty()));
    lab.create(&pod("late", &on("rack1-node2", claiming("old-channel"))));
    lab.told("Pod", "late", &format!("still runs on NVIDIA's daemons, on {NODE}"));
    assert_eq!(lab.ready_domain("old", 1)["status"]["nodes"][0]["ipAddress"], "10.0.0.1");
    lab.wait("the leak and the slice are gone", || {
        lab.claim_files(NODE).len() == 2 && matches!(&slices(&lab)[..], [one] if one.contains("nvlink"))
    });

    // The way back finds the checkpoint and the job as they were.
    let checkpoint = kubelet_folder(&lab).join(format!("plugins/{DRIVER}/checkpoint.json"));
    let before = read(&checkpoint).unwrap();
    bystander.clear();
    let guard =
        "kubectl -n cliquet-system exec deployment/cliquet-allocator -- cliquet-allocator --check-unused";
    assert_eq!(lab.shell(guard), (0, String::new()));
    turn_nvidia_on(&lab)();
    assert_eq!((read(&checkpoint).unwrap(), lab.imex_pid(NODE)), (before, pid));

    lab.cured(Remedy::AwaitNvidiasJob, |_| lab.delete("Pod", "job"));
    assert_eq!(lab.channels(lab.running("late", 1)[0].name()), ["channel0"]);
    lab.wait("its objects are gone", || {
        lab.list("DaemonSet").len() + lab.list("ComputeDomainClique").len() == 0
            && lab.list("ResourceClaimTemplate").len() == 1
    });
    assert!(lab.get("Node", NODE).unwrap()["metadata"]["labels"][label::DOMAIN_UID].is_null());
    assert_eq!((lab.leftovers(NODE), checkpoint.exists()), (String::new(), false));
    bystander.create(&pod("new", &on(NODE, indexed(0, 1))));
    bystander.running("new", 1);
    lab.delete("ComputeDomain", "old");
    lab.clear();
    lab.wait("the domain takes its template along", || {
        lab.list("ComputeDomain").len() + lab.list("ResourceClaimTemplate").len() == 0
    });
}
