//! Each cure of `doctor` is followed until all is well. One that is missing here does not compile.

use cliquet_api::names::{TEMPLATE_CLASS, label};
use cliquet_api::remedy::Remedy::*;
use strum::IntoEnumIterator;

use crate::diagnosis::{diagnoses, expire_ca};
use crate::*;

const NODE: &str = "rack2-node2";
const NODES: [&str; 4] = ["rack1-node1", "rack1-node2", "rack2-node1", NODE];

fn cause_and_follow(lab: &Lab, remedy: Remedy) {
    let with_standin = |standin, setting| {
        let mend = lab.set_standin(NODE, standin, setting);
        lab.cured(remedy, |_| mend());
    };
    let runtime = |name: &str| json!({"containerRuntimeVersion": name});
    match remedy {
        // The chart refuses such a cluster, and the lab has none.
        UpgradeCluster => {}
        // The tests of a full disk, of taking over from NVIDIA's driver and of the host's own IMEX follow these.
        MendForPlugin | AwaitNvidiasJob | StartHostsImex => {}
        // The stage nvidia follows these.
        LabelCliques | RemoveOwnDaemon | MendNvidiasPlugin => {}
        UpgradeKubelet => {
            let version = |name: &str| json!({"kubeletVersion": name});
            with_software(lab, remedy, &["", "v1.33.5", "v1.35.0"].map(version), &version("v1.34.4"));
        }
        UpgradeContainerd => {
            with_software(lab, remedy, &[runtime("containerd://1.6.28")], &runtime("containerd://2.0.0"))
        }
        UseKnownRuntime => {
            with_software(lab, remedy, &[runtime("docker://27.0")], &runtime("cri-o://1.34.0"))
        }
        RestoreChart => {
            for lost in [
                &format!("deviceclass {TEMPLATE_CLASS}"),
                "mutatingwebhookconfiguration cliquet-webhook",
                "crd gangs.cliquet.dev",
                "crd cliques.cliquet.dev",
            ] {
                lab.in_system(&format!("delete {lost}"));
                lab.cured(remedy, |_| upgrade(lab, ""));
            }
        }
        RestoreSecret => {
            lab.in_system("delete secret cliquet-webhook");
            lab.cured(remedy, |_| upgrade(lab, ""));
            lab.wait("it is filled", || {
                !lab.in_system("get secret cliquet-webhook -o jsonpath={.data}").is_empty()
            });
            await_admissions(lab);
        }
        RestoreRights => {
            lab.in_system("delete clusterrolebinding cliquet-allocator");
            lab.wait("the ledger stays away", || {
                lab.delete("Clique", &clique_id(1));
                lab.in_system("logs -l app.kubernetes.io/component=allocator").contains("forbidden")
            });
            lab.cured(remedy, |_| upgrade(lab, ""));
        }
        StartAllocator | StartWebhook => {
            let component = if remedy == StartAllocator { "allocator" } else { "webhook" };
            stop(lab, component);
            lab.cured(remedy, |cure| {
                assert!(lab.shell(cure.rsplit_once("Run: ").unwrap().1).1.contains("0 desired"));
                start(lab, component);
            });
        }
        TrustWebhook => {
            let hooks =
                lab.get("MutatingWebhookConfiguration", "cliquet-webhook").unwrap()["webhooks"].take();
            drop(expire_ca(lab));
            lab.cured(remedy, |_| {
                lab.patch("MutatingWebhookConfiguration", "cliquet-webhook", json!({"webhooks": hooks}))
            });
        }
        RenewCertificate => {
            let restore_rights = expire_ca(lab);
            lab.cured(remedy, |_| {
                lab.wait("the log says why", || {
                    lab.in_system("logs -l app.kubernetes.io/component=webhook").contains("forbidden")
                });
                restore_rights(lab);
            });
        }
        SplitClique => {
            upgrade(lab, "--set allocator.nodesPerClique=1");
            lab.cured(remedy, |_| upgrade(lab, "--set allocator.nodesPerClique=18"));
        }
        SelectNodes | SelectNode | SelectOrForgetNode => {
            let nodes = if remedy == SelectNodes { &NODES[..] } else { &[NODE] };
            let select = unselect(lab, nodes);
            if remedy != SelectOrForgetNode {
                lab.cured(SelectOrForgetNode, |_| {
                    nodes.iter().for_each(|node| lab.delete("FabricNode", node))
                });
            }
            lab.cured(remedy, |_| select());
        }
        MendNode => {
            lab.in_node(NODE, "pkill -STOP -x kubelet");
            lab.cured(remedy, |_| drop(lab.in_node(NODE, "pkill -CONT -x kubelet")));
        }
        ClearReport => {
            let report = |status: &str| {
                let patch = json!({"status": {"conditions": [{"type": "GpuNvlinkWatch", "status": status}]}});
                lab.try_run(
                    "kubectl",
                    &["patch", "node", NODE, "--subresource=status", "-p", &patch.to_string()],
                )
                .unwrap();
            };
            report("True");
            lab.cured(remedy, |_| report("False"));
        }
        InspectPod => {
            for part in ["plugin", "daemon"] {
                let pod = lab.component_on(part, NODE);
                let set_tag =
                    |tag| lab.in_system(&format!("set image pod/{pod} {part}=lab.test/cliquet:{tag}"));
                set_tag("missing");
                lab.cured(remedy, |_| {
                    lab.wait("it is named", || {
                        lab.in_system(&format!("describe pod {pod}")).contains("ErrImage")
                    });
                    set_tag("dev");
                });
            }
        }
        AwaitOperator => {
            let pause =
                |value: Value| json!({"metadata": {"labels": {"nvidia.com/gpu.deploy.client": value}}});
            lab.patch("Node", NODE, pause(json!("paused-for-driver-upgrade")));
            lab.cured(remedy, |_| lab.patch("Node", NODE, pause(Value::Null)));
        }
        RebootNode => {
            let mend = lab.set_standin(NODE, "nvml", "hang=1");
            lab.cured(remedy, |_| {
                mend();
                lab.try_run("dev", &["reboot", NODE]).unwrap();
            });
        }
        InstallDriver => with_standin("nvml", "init_error=9"),
        UpgradeDriver => {
            for old in ["driver=550.90.07", "driver=570.158.01"] {
                let upgrades = NODES.map(|node| lab.set_standin(node, "nvml", old));
                lab.cured(remedy, |_| upgrades.iter().for_each(|upgrade| upgrade()));
            }
        }
        AlignDrivers => with_standin("nvml", "driver=580.10.01"),
        MendLinks => with_standin("nvml", "mask=1"),
        AddFabric => {
            let additions = NODES.map(|node| lab.set_standin(node, "nvml", "state=0\nname=NVIDIA H100"));
            // A node that is known to have been in a clique would be sick without one.
            let select = unselect(lab, &NODES);
            lab.delete_all("FabricNode");
            select();
            lab.cured(remedy, |_| additions.iter().for_each(|add| add()));
        }
        LoadChannels => with_file(lab, remedy, "drivers/@/proc/driver/nvidia/params", "s/2048/0/"),
        EnableCdi => {
            with_file(lab, remedy, "roots/@/etc/containerd/config.toml", "s/cdi = true/cdi = false/")
        }
        InstallImex => {
            let path = lab.state.join(format!("drivers/{NODE}/usr/bin/nvidia-imex"));
            std::fs::rename(&path, path.with_extension("kept")).unwrap();
            lab.cured(remedy, |_| std::fs::rename(path.with_extension("kept"), &path).unwrap());
        }
        MaskHostsImex => {
            start_hosts_imex(lab, NODE, "/run/imex.sock");
            lab.cured(remedy, |_| drop(lab.in_node(NODE, "pkill -x nvidia-imex")));
        }
        RemoveOtherImex => {
            let mut imex = plain(0).with(json!({"spec": {"nodeSelector": {label::HOSTNAME: NODE}}}));
            let script = r"printf '#!/bin/sh\nsleep infinity; true' >/tmp/nvidia-imex; chmod +x /tmp/nvidia-imex; exec /tmp/nvidia-imex";
            imex["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
            lab.create(
                &deployment("imex", 0, &imex).with(json!({"kind": "DaemonSet", "spec": {"replicas": null}})),
            );
            lab.cured(remedy, |_| lab.delete("DaemonSet", "imex"));
        }
        MendImex | ConnectPeers => {
            let mend =
                lab.set_standin(NODE, "imex", if remedy == MendImex { "crash=1" } else { "refuse_peers=1" });
            lab.create(&stateful_set("g", 2, &in_rack(2, indexed(0, 4))));
            lab.cured(remedy, |_| mend());
            lab.running("g", 2);
        }
    }
}

fn upgrade(lab: &Lab, flags: &str) {
    lab.helm(&format!("upgrade cliquet charts/cliquet --reuse-values {flags}")).unwrap();
}

/// Takes the plugin off nodes, until the function that this gives is called.
fn unselect(lab: &Lab, nodes: &[&str]) -> impl Fn() {
    let selected = |value: Value| json!({"metadata": {"labels": {"nvidia.com/gpu.present": value}}});
    nodes.iter().for_each(|node| lab.patch_node(node, selected(Value::Null), selected(json!("true"))));
    let is_left = |pod: &Value| pod.name().starts_with("cliquet-plugin") && nodes.contains(&node_of(pod));
    lab.wait("the plugins have gone", || !lab.list_in("cliquet-system", "Pod").iter().any(is_left));
    move || nodes.iter().for_each(|node| lab.patch("Node", node, selected(json!("true"))))
}

/// The lab has one kubelet and one runtime, so here the nodes only report others while their kubelets are frozen.
fn with_software(lab: &Lab, remedy: Remedy, faulty: &[Value], cured: &Value) {
    let signal = |lab: &Lab, name: &str| {
        NODES.iter().for_each(|node| drop(lab.in_node(node, &format!("pkill -{name} -x kubelet"))))
    };
    let report = |info: &Value| {
        NODES.iter().for_each(|node| lab.patch("Node", node, json!({"status": {"nodeInfo": info}})))
    };
    signal(lab, "STOP");
    lab.defer(move |lab| signal(lab, "CONT"));
    for info in faulty {
        report(info);
        lab.cured(remedy, |_| report(cured));
    }
}

fn with_file(lab: &Lab, remedy: Remedy, path: &str, edit: &str) {
    let path = lab.state.join(path.replace('@', NODE));
    lab.try_run("sed", &["-i.kept", edit, path.to_str().unwrap()]).unwrap();
    lab.cured(remedy, |_| std::fs::rename(path.with_added_extension("kept"), &path).unwrap());
}

#[test]
#[ignore = "it takes 10 minutes; ./dev test remedies runs it"]
fn each_cure_of_doctor_ends_its_fault_and_leaves_no_other() {
    let only = std::env::var("REMEDIES").unwrap_or_default();
    for remedy in
        Remedy::iter().filter(|it| only.is_empty() || only.split(',').any(|name| name == format!("{it:?}")))
    {
        println!("{remedy:?}");
        let lab = Lab::enter();
        lab.rest_afterwards();
        cause_and_follow(&lab, remedy);
        diagnoses(&lab, &[]);
    }
}
