//! What other controllers see of Cliquet on nodes, and what the real ones were recorded to make.

use cliquet_api::names::{KEEP_NODE, RESERVED_TAINT, label};

use crate::*;

fn node_of<'a>(world: &'a World, name: &str) -> &'a Value {
    world.get(Kind::Node, name).unwrap()
}

/// One Pod of a group of two, so that the other node of the rack is reserved.
fn reserve_second_node(world: &mut World) {
    world.create(pod("first", &indexed(0, 4).annotated(annotation::SIZE, 2)));
    world.wait(5 * SECOND);
}

#[test]
fn a_node_is_tainted_only_once_the_pods_on_it_tolerate_that() {
    let mut world = World::new(&[2]);
    ["rack1-node1", "rack1-node2"].iter().for_each(|node| occupy(&mut world, node, 0));
    reserve_second_node(&mut world);
    let reserved = world.tainted()[0].to_owned();
    for node in ["rack1-node1", "rack1-node2"] {
        let tolerations =
            world.get(Kind::Pod, &format!("plain-{node}")).unwrap()["spec"]["tolerations"].items();
        assert_eq!(tolerations.iter().any(|it| it["key"] == RESERVED_TAINT), node == reserved);
    }
    let at = |wanted| world.leader.written.iter().position(|(purpose, _)| *purpose == wanted).unwrap();
    assert!(at(Purpose::TolerateTaint) < at(Purpose::TaintNode));
}

#[test]
fn autoscalers_are_told_to_keep_a_reserved_node_and_an_administrators_word_stays() {
    let mut world = World::new(&[2]);
    let own = json!({KEEP_NODE[0]: "true"});
    for node in ["rack1-node1", "rack1-node2"] {
        world.patch(Kind::Node, node, json!({"metadata": {"annotations": own}}));
    }
    reserve_second_node(&mut world);
    let reserved = world.tainted()[0].to_owned();
    assert!(KEEP_NODE.iter().all(|key| node_of(&world, &reserved)["metadata"]["annotations"][key] == "true"));
    end(&mut world, "first");
    assert_eq!(node_of(&world, &reserved)["metadata"]["annotations"], own);
}

#[test]
fn a_sick_node_loses_its_clique_label_and_keeps_its_pods() {
    let (mut world, node) = (World::new(&[1]), "rack1-node1");
    start(&mut world, group("g", 1));
    let mut light = world.nodes.remove(node).unwrap();
    for (state, is_labelled) in
        [("Unknown", true), ("Unhealthy", false), ("Unknown", false), ("Healthy", true)]
    {
        let status = json!(light.status()).with(json!({"fabric": {"state": state}}));
        world.patch(Kind::FabricNode, node, json!({"status": status}));
        world.wait(MINUTE);
        assert_eq!(
            node_of(&world, node)["metadata"]["labels"][label::CLIQUE].is_string(),
            is_labelled,
            "{state}"
        );
        assert!(world.tainted().is_empty() && evicted(&world).is_empty());
    }
}

/// `RECORD=1 ./dev test neighbours` writes them. Each holds a workload, and then its Pods as they ran.
#[test]
fn what_the_real_controllers_made_gets_the_same_domains_again_and_runs_whole() {
    let files =
        Vec::from_iter(std::fs::read_dir("fixtures/neighbours").unwrap().map(|it| it.unwrap().path()));
    assert!(!files.is_empty());
    for file in files {
        let mut objects: Vec<Value> =
            serde_saphyr::from_multiple(&std::fs::read_to_string(&file).unwrap()).unwrap();
        let mut world = World::new(&[18, 18]);
        for node in Vec::from_iter(world.nodes.keys().cloned()) {
            let labels = json!({"example.com/rack": rack_of(&node).to_string(), "example.com/pool": "gpu"});
            world.patch(Kind::Node, &node, json!({"metadata": {"labels": labels}}));
        }
        world.create(objects.remove(0));
        for recorded in &objects {
            // Kueue marks a LeaderWorkerSet's Pods after our webhook has seen them.
            let annotations = json!({annotation::ORDINAL: null, "kueue.x-k8s.io/pod-group-name": null});
            let labels = json!({label::DOMAIN: null, "kueue.x-k8s.io/managed": null});
            let metadata = json!({"labels": labels, "annotations": annotations});
            world.create(
                recorded.clone().with(json!({"metadata": metadata, "spec": {"resourceClaims": null}})),
            );
        }
        world.wait(SECOND);
        for recorded in &objects {
            let (pod, name) = (world.get(Kind::Pod, recorded.name()).unwrap(), recorded.name());
            let domain = |pod: &Value| pod["metadata"]["labels"][label::DOMAIN].clone();
            assert_eq!(domain(pod), domain(recorded), "{file:?}");
            let has_run = pod["status"]["phase"] == "Running" || domain(pod).is_null();
            assert!(has_run, "{file:?}: {name}: {}", world.leader.why(name));
            let chosen = &recorded["spec"]["nodeSelector"][label::HOSTNAME];
            assert!(chosen.is_null() || pod["spec"]["nodeName"] == *chosen, "{file:?}");
        }
        assert!(
            world.groups().values().all(|nodes| nodes.iter().all(|it| rack_of(it) == rack_of(&nodes[0])))
        );
    }
}

#[test]
fn a_pod_that_cannot_be_given_the_toleration_delays_the_taint_and_no_more() {
    let mut world = World::new(&[2]);
    occupy(&mut world, "rack1-node2", 0);
    world.create(pod("first", &indexed(0, 4).annotated(annotation::SIZE, 2)));
    world.settle();
    world.refused = Some(Kind::Pod);
    world.wait(SECOND);
    assert!(world.tainted().is_empty());
    world.wait(2 * SECOND);
    assert_eq!(world.tainted(), ["rack1-node2"]);
}

#[test]
fn a_group_that_goes_by_the_clique_label_is_not_too_large_for_a_rack_with_a_sick_node() {
    let by_affinity = pod_affinity("podAffinity", label::CLIQUE, json!({"matchLabels": {"app": "g"}}));
    for rule in [by_affinity, json!({"spec": {"nodeSelector": {label::CLIQUE: clique_id(1)}}})] {
        let mut world = World::new(&[2]);
        world.nodes.remove("rack1-node1");
        world.patch(Kind::FabricNode, "rack1-node1", json!({"status": {"fabric": {"state": "Unhealthy"}}}));
        world.settle();
        start(&mut world, with_template(group("g", 2), rule));
        assert!(
            world.leader.why("g-0").contains("1 with an unhealthy fabric"),
            "{}",
            world.leader.why("g-0")
        );
    }
}

#[test]
fn no_node_is_tainted_for_a_pod_that_kueue_has_let_go_without_choosing_its_node() {
    // As it does with the Pods of a LeaderWorkerSet that is being deleted.
    let (mut world, template) = (World::new(&[2]), indexed(0, 4).annotated(annotation::SIZE, 2));
    world.create(pod("last", &template.annotated("kueue.x-k8s.io/podset-required-topology", label::CLIQUE)));
    world.wait(10 * SECOND);
    assert_eq!((world.running("").len(), world.tainted().len()), (1, 0));
}
