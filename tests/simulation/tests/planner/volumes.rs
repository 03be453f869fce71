//! The volumes of a StatefulSet's Pods that do not exist yet.

use crate::*;

fn ordered(pods: usize, gpus: u32) -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": {"storageClassName": "local"}});
    let spec = json!({"podManagementPolicy": "OrderedReady", "volumeClaimTemplates": [template]});
    stateful_set("a", pods, &indexed(0, gpus)).with(json!({"spec": spec}))
}

fn add_volume(world: &mut World, name: &str, node: &str) {
    let [volume, _] = local_volume(node);
    world.create(volume.with(json!({"metadata": {"name": name}, "spec": {"storageClassName": "local"}})));
}

fn add_claim(world: &mut World, ordinal: usize, volume: Option<&str>) {
    let spec = json!({"storageClassName": "local", "volumeName": volume});
    world.create(
        object("v1", "PersistentVolumeClaim", &format!("data-a-{ordinal}")).with(json!({"spec": spec})),
    );
}

fn add_pod(world: &mut World, set: &Value, ordinal: usize) {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-a-{ordinal}")}});
    world.create(pods_of(set).remove(ordinal).with(json!({"spec": {"volumes": [volume]}})));
    world.wait(SECOND);
}

fn world_of_local_volumes(racks: &[usize]) -> World {
    let mut world = World::new(racks);
    let class = object("storage.k8s.io/v1", "StorageClass", "local");
    world.create(class.with(json!({"provisioner": "kubernetes.io/no-provisioner"})));
    world
}

#[test]
fn the_first_pod_waits_while_the_node_of_the_second_ones_volume_is_busy() {
    for set in [
        ordered(2, 4),
        with_template(
            ordered(2, 4),
            json!({"metadata": {"annotations": {annotation::SEGMENT_SIZE: "1", annotation::GANG: "workload"}}}),
        ),
    ] {
        let mut world = world_of_local_volumes(&[3]);
        for (ordinal, node) in ["rack1-node1", "rack1-node3"].into_iter().enumerate() {
            add_volume(&mut world, node, node);
            add_claim(&mut world, ordinal, Some(node));
        }
        occupy(&mut world, "rack1-node3", 4);
        world.create(set.clone());
        add_pod(&mut world, &set, 0);
        assert_eq!((world.running("a").len(), world.held("").len()), (0, 0));
        delete_pods(&mut world, "plain");
        assert_eq!(
            BTreeSet::from_iter(world.held("")),
            ["rack1-node1", "rack1-node3"].map(String::from).into()
        );
        add_pod(&mut world, &set, 1);
        assert_eq!(world.running("a")["a-1"], "rack1-node3");
    }
}

#[test]
fn a_group_takes_a_rack_with_an_unbound_volume_for_each_pod() {
    for gpus in [4, 1] {
        let (mut world, set) = (world_of_local_volumes(&[2, 3]), ordered(2, gpus));
        ["rack1-node1", "rack2-node2", "rack2-node3"]
            .iter()
            .for_each(|node| add_volume(&mut world, node, node));
        world.create(set.clone());
        add_claim(&mut world, 0, None);
        add_pod(&mut world, &set, 0);
        assert_eq!(world.held(""), ["rack2-node2", "rack2-node3"]);
    }
}
