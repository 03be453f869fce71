//! Domains that NVIDIA's driver or `inject` made.

use cliquet_api::domain::generated_domain;
use cliquet_api::names::{DOMAIN_FINALIZER, NVIDIA_DAEMON_CLASS, label};

use crate::*;

const NODE: &str = "rack1-node1";

fn is_nvidias(world: &World) -> bool {
    world.get(Kind::Node, NODE).unwrap()["metadata"]["labels"][label::DOMAIN_UID].is_string()
}

#[test]
fn nvidias_daemon_keeps_its_node_while_either_the_plugin_or_a_pod_speaks_for_the_job() {
    let witnesses = [
        json!({"inherited": {"uid": "u", "inUse": true}}),
        json!({"prepareError": "stands aside"}),
        Value::Null,
    ];
    for witness in witnesses {
        let mut world = World::new(&[1]);
        world.create(hand_written("old", 0, "Single"));
        world.settle();
        let uid = world.get(Kind::ComputeDomain, "old").unwrap()["metadata"]["uid"].clone();
        let marks = json!({"labels": {label::DOMAIN_UID: uid}});
        let idle = world.get(Kind::FabricNode, NODE).unwrap().clone();
        world.patch(Kind::Node, NODE, json!({"metadata": marks}));
        world.create(object("apps/v1", "DaemonSet", "copy").with(json!({"metadata": marks})));
        world.create(
            object("apps/v1", "DaemonSet", "its")
                .with(json!({"metadata": marks}))
                .with(json!({"metadata": {"finalizers": [DOMAIN_FINALIZER]}})),
        );
        if witness.is_null() {
            let spec = json!({"nodeName": NODE, "resourceClaims": [{"name": "imex", "resourceClaimTemplateName": "old-channel"}]});
            let running = running_since(world.now);
            world.create(pod("job", &plain(0)).with(json!({"spec": spec, "status": running})));
        } else {
            world.patch(Kind::FabricNode, NODE, json!({"status": witness}));
        }
        start(&mut world, group("new", 1));
        world.wait(MINUTE);
        assert!(is_nvidias(&world) && world.all(Kind::DaemonSet).count() == 2, "{witness}");
        assert!(
            world.leader.why("new-0").contains("1 left to NVIDIA's daemon"),
            "{}",
            world.leader.why("new-0")
        );

        world.remove(Kind::Pod, "job");
        world.replace(Kind::FabricNode, idle);
        world.wait(SECOND);
        assert!(!is_nvidias(&world) && world.running("new").len() == 1, "{witness}");
        assert_eq!(world.all(Kind::DaemonSet).map(Json::name).collect::<Vec<_>>(), ["copy"]);
    }
}

#[test]
fn while_nvidias_half_is_on_nothing_is_written_and_pods_are_told_why() {
    let mut world = World::new(&[2]);
    world.create(object("resource.k8s.io/v1", "DeviceClass", NVIDIA_DAEMON_CLASS));
    world.create(hand_written("theirs", 0, "Single"));
    world.submit(group("g", 2));
    let before = world.version();
    world.wait(MINUTE);
    assert_eq!(world.version(), before);
    assert!(world.leader.why("g-0").contains("resources.computeDomains.enabled=false"));
    world.remove(Kind::DeviceClass, NVIDIA_DAEMON_CLASS);
    world.wait(SECOND);
    assert_eq!(world.running("g").len(), 2);
}

#[test]
fn an_injected_domain_goes_once_no_workload_names_it_unless_that_cannot_be_known() {
    let mut world = World::new(&[1]);
    for (name, kinds) in [("nvlink-0", "Deployment"), ("nvlink-1", "CronJob,Deployment")] {
        world.create(generated_domain(name).annotated(annotation::INJECTED_FOR, kinds));
    }
    let named = indexed(0, 4).with(json!({"metadata": {"labels": {label::DOMAIN: "nvlink-0"}}}));
    world.create(deployment("scaled-to-zero", 0, &named));
    world.wait(MINUTE);
    assert_eq!(world.all(Kind::ComputeDomain).count(), 2);
    world.replace(
        Kind::Workload(cliquet_api::workloads::Registry::default().get("apps", "Deployment").unwrap()),
        deployment("scaled-to-zero", 0, &plain(4)),
    );
    world.wait(MINUTE);
    assert_eq!(world.all(Kind::ComputeDomain).map(Json::name).collect::<Vec<_>>(), ["nvlink-1"]);
}
