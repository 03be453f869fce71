//! The planner's model against the real kube-scheduler: it must bind every Pod that we pin.

use fastrand::Rng;

use crate::*;

const ROUNDS: u64 = 8;
const NODES_PER_RACK: usize = 8;
const GROUPS: usize = 14;

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn vary_node(lab: &Lab, rng: &mut Rng, name: &str) {
    let labels =
        json!({"pool": pick(rng, &[Some("a"), Some("b"), None]), "generation": rng.u8(1..4).to_string()});
    let taint = json!({"key": pick(rng, &["x", "y"]), "value": "1", "effect": pick(rng, &["NoSchedule", "PreferNoSchedule"])});
    let spec = json!({"taints": (rng.u8(..4) == 0).then_some([taint]), "unschedulable": rng.u8(..12) == 0});
    let plain_spec = json!({"taints": null, "unschedulable": null});
    let undo = json!({"metadata": {"labels": {"pool": null, "generation": null}}, "spec": plain_spec});
    lab.patch_node(name, json!({"metadata": {"labels": labels}, "spec": spec}), undo);
    let room =
        |cpu: &str, nics: Value| json!({"status": {"allocatable": {"cpu": cpu, "lab.test/nic": nics}}});
    lab.patch_node(
        name,
        room(pick(rng, &["4", "8", "16"]), json!(rng.u8(..3).to_string())),
        room("144", Value::Null),
    );
}

/// What a Pod takes of a node, and whom it will not have near it.
fn vary_demands(rng: &mut Rng, mut template: Value) -> Value {
    let cpu = |rng: &mut Rng| json!({"requests": {"cpu": pick(rng, &["100m", "1", "2500m", "4"])}});
    let main = &mut template["spec"]["containers"][0];
    let extra = json!({"name": "extra", "image": main["image"], "resources": cpu(rng), "restartPolicy": rng.bool().then_some("Always")});
    let nics = json!({"limits": {"lab.test/nic": (rng.u8(..5) == 0).then_some("1")}});
    let ports = (rng.u8(..3) == 0).then(|| {
        [json!({"containerPort": 1, "hostPort": rng.u16(80..82), "protocol": pick(rng, &["TCP", "UDP"])})]
    });
    *main = main.take().with(json!({"resources": cpu(rng).with(nics), "ports": ports}));
    let colour = |rng: &mut Rng| json!({"colour": pick(rng, &["red", "green", "blue", "grey"])});
    template = template.with(json!({"metadata": {"labels": colour(rng)}, "spec": {"initContainers": (rng.u8(..3) == 0).then_some([extra])}}));
    match rng.u8(..20) {
        0..5 => template.with(pod_affinity(
            "podAntiAffinity",
            label::HOSTNAME,
            json!({"matchLabels": colour(rng)}),
        )),
        5 => {
            template.with(pod_affinity("podAntiAffinity", label::CLIQUE, json!({"matchLabels": colour(rng)})))
        }
        6..10 => {
            let key = pick(rng, &[label::HOSTNAME, label::CLIQUE]);
            template.with(pod_affinity("podAffinity", key, json!({"matchLabels": colour(rng)})))
        }
        _ => template,
    }
}

fn requirement(rng: &mut Rng) -> Value {
    let (key, operator, values) = pick(
        rng,
        &[
            ("pool", "In", vec!["a"]),
            ("pool", "NotIn", vec!["a", "b"]),
            ("pool", "Exists", vec![]),
            ("pool", "DoesNotExist", vec![]),
            ("generation", "Gt", vec!["1"]),
            ("generation", "Lt", vec!["3"]),
        ],
    );
    json!({"key": key, "operator": operator, "values": values})
}

/// Which nodes a Pod accepts. Only the varied nodes have a generation.
fn vary_choice(lab: &Lab, rng: &mut Rng, name: &str, template: Value) -> Value {
    let varied = json!({"key": "generation", "operator": "Exists"});
    let mut term = || json!({"matchExpressions": if rng.bool() { json!([varied, requirement(rng)]) } else { json!([varied]) }});
    let terms = [term(), term()];
    let toleration = pick(
        rng,
        &[
            json!({"operator": "Exists"}),
            json!({"key": "x", "value": "1"}),
            json!({"key": "y", "value": "2"}),
        ],
    );
    let selector = (rng.u8(..5) == 0).then(|| json!({"pool": "b"}));
    let mut spec = json!({"tolerations": [toleration], "nodeSelector": selector});
    if rng.u8(..5) == 0 {
        let (volume, size) = (format!("{}-{name}", lab.namespace), json!({"storage": "1Gi"}));
        let reach = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(rng)]}]}});
        let shared = json!({"spec": {"accessModes": ["ReadWriteMany"], "storageClassName": ""}});
        let own = json!({"spec": {"capacity": size, "local": {"path": "/none"}, "nodeAffinity": reach}});
        lab.create(&object("v1", "PersistentVolume", &volume).with(shared.clone()).with(own));
        // The volume controller may take 15 s to say that the two are bound.
        let own = json!({"spec": {"volumeName": volume, "resources": {"requests": size}}});
        let own = own.annotated("pv.kubernetes.io/bind-completed", "yes");
        lab.create(&object("v1", "PersistentVolumeClaim", name).with(shared).with(own));
        spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    }
    template.with(node_affinity(json!(terms[..rng.usize(1..=2)]))).with(json!({"spec": spec}))
}

/// Returns how many Pods were pinned, and how many held back.
fn run_round(seed: u64) -> (usize, usize) {
    let (lab, rng) = (Lab::enter(), &mut Rng::with_seed(seed));
    let nodes: Vec<_> =
        (1..=2).flat_map(|rack| (1..=NODES_PER_RACK).map(move |number| node_name(rack, number))).collect();
    offer_dra_gpus(&lab, &nodes.iter().filter(|_| rng.bool()).cloned().collect::<Vec<_>>());
    for node in &nodes {
        vary_node(&lab, rng, node);
        if rng.bool() {
            let resident = plain(rng.u32(..3)).with(json!({"spec": {"nodeName": node}}));
            lab.create(&pod(&format!("resident-{node}"), &vary_demands(rng, resident)));
        }
    }
    // The scheduler and the allocator must both have seen the nodes as they now are.
    std::thread::sleep(Duration::from_secs(1));

    for index in 0..GROUPS {
        let (size, gpus) = (rng.usize(1..=3), pick(rng, &[1, 2, 4]));
        let base = if rng.u8(..5) == 0 {
            claiming(indexed(index, 0), "gpus", &format!("gpus-{gpus}"))
        } else {
            indexed(index, gpus)
        };
        let template = vary_demands(rng, base.annotated(annotation::SIZE, size));
        let template = vary_choice(&lab, rng, &format!("g{index}"), template);
        // They have no controller, so a Pod with a wrong pin is never replaced and stays to be seen.
        (0..size).for_each(|number| drop(lab.create(&pod(&format!("g{index}-{number}"), &template))));
    }
    let pods = lab.until(&format!("the scheduler has bound every pinned Pod of seed {seed}"), || {
        let (events, pods) = (lab.list("Event"), lab.pods("g"));
        let is_refused = |pod: &Value| {
            events.iter().any(|it| {
                it["involvedObject"]["name"] == pod.name()
                    && ["NoRoom", "TooLarge"].contains(&it["reason"].text())
            })
        };
        pods.iter()
            .all(|pod| if is_gated(pod) { is_refused(pod) } else { !node_of(pod).is_empty() })
            .then_some(pods)
    });
    let (held, pinned): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| is_gated(pod));
    assert!(pinned.iter().all(|pod| pod["metadata"]["annotations"][annotation::NODE] == node_of(pod)));
    (pinned.len(), held.len())
}

#[test]
fn the_real_scheduler_binds_every_pod_that_we_pin() {
    let rounds = std::env::var("DIFFERENTIAL_ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    let (pinned, held) =
        (0..rounds).map(run_round).fold((0, 0), |sum, round| (sum.0 + round.0, sum.1 + round.1));
    println!("{pinned} Pods were pinned and bound, and {held} held back");
    assert!(
        pinned * 4 > held && held * 4 > pinned,
        "the constraints are too loose or too tight to test anything"
    );
}
