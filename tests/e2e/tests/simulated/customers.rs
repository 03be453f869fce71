//! What a customer with a quota can do and learn by itself, and what it is charged.

use crate::*;

const CHANNELS: &str = "compute-domain-default-channel.nvidia.com.deviceclass.resource.k8s.io/devices";
const DOMAINS: &str = "count/computedomains.resource.nvidia.com";

fn limit(lab: &Lab, resource: &str, hard: usize) {
    lab.patch("ResourceQuota", "racks", json!({"spec": {"hard": {resource: hard.to_string()}}}));
    lab.wait("the limit holds", || {
        lab.get("ResourceQuota", "racks").unwrap()["status"]["hard"][resource].text().parse() == Ok(hard)
    });
}

#[test]
fn a_customer_plans_waits_and_sees_its_own_part_and_nothing_of_another() {
    let (lab, other) = (Lab::enter(), Lab::enter());
    lab.become_customer(true);
    other.create(&group("secret-a", 18));
    other.create(&group("secret-b", 17));
    other.running("secret", 35);
    let ask = |arguments: &str, code: i32, words: &str| {
        let said = lab.until(&format!("{arguments} says {words:?}"), || {
            Some(lab.as_customer(arguments))
                .inspect(|it| eprintln!("{it:?}"))
                .filter(|it| it.1.contains(words))
        });
        assert!(
            said.0 == code && !said.1.contains("secret") && !said.1.contains(&other.namespace),
            "{said:?}"
        );
    };
    let plan = |workload: Value| format!("plan -f {}", lab.file_of(&[workload]));
    let aimed = with_spec(group("vast", 19), json!({"nodeSelector": {"unknown": "label"}}));
    ask(&plan(aimed), 1, "the largest offers 18");
    ask(&plan(group("large", 3)), 1, "never fits");
    ask(&plan(group("large", 3)), 1, "ResourceQuota racks has 8 of its 8 left");
    let split = job("split", 4, &indexed(0, 4).annotated(annotation::SEGMENT_SIZE, 2));
    assert_eq!(lab.as_customer(&plan(split)).1.matches("never fits").count(), 2);
    let zoned =
        indexed(0, 4).with(pod_affinity("podAffinity", "zone", json!({"matchLabels": {"app": "zoned"}})));
    ask(&plan(stateful_set("zoned", 19, &zoned)), 1, "the largest offers 18");
    ask(&plan(group("mine", 2)), 0, "the racks are large enough");
    ask(&format!("{} -o json", plan(group("mine", 2))), 0, r#""fits": null"#);

    lab.create(&group("mine", 2));
    ask("explain sts/mine", 1, "NoRoom");
    ask("status", 0, "NoRoom: needs 2 nodes");
    ask("status -o json", 0, r#""reason": "NoRoom""#);
    ask(&plan(group("next", 1)), 1, "has 0 of its 8 left");
    other.delete("StatefulSet", "secret-b");
    ask("wait sts/mine", 0, "is connected");
    ask(
        "status",
        0,
        "uses 8 GPUs, and has 1 domain on 2 nodes. Its quota: 8/8 GPUs, 1/3 domains, 2/8 channels. The largest rack has 18 nodes",
    );
    ask(&plan(group("mine", 2)), 0, "exists");
    assert!(
        lab.shell("timeout 3 kubectl cliquet --as customer -n $NS status --watch").1.contains("uses 8 GPUs")
    );
    let all = lab.shell("kubectl cliquet status").1;
    assert!(all.contains(&format!("{}  8     0       0      2      8/8 GPUs", lab.namespace)), "{all}");
    let theirs = lab.shell(&format!("kubectl cliquet --as customer -n {} status", other.namespace));
    assert!(theirs.0 == 2 && !theirs.1.contains("secret"), "{theirs:?}");
}

#[test]
fn each_quota_of_the_recipe_binds_is_named_and_starts_a_group_whole_or_not_at_all() {
    let lab = Lab::enter();
    lab.become_customer(true);
    limit(&lab, "requests.nvidia.com/gpu", 4);
    let small =
        |name: &str, pods| stateful_set(name, pods, &indexed(0, 1).annotated(annotation::SCOPE, "workload"));
    lab.create(&small("first", 1));
    lab.running("first", 1);
    let told = |words: &str| {
        let names_it = |command: &str| lab.as_customer(command).1.contains(words);
        lab.wait(&format!("status and explain say {words:?}"), || {
            names_it("status") && names_it("explain sts/second")
        });
        lab.wait("it holds nothing", || lab.held().len() == 1);
        assert!(lab.pods("second").iter().all(is_gated));
    };
    limit(&lab, DOMAINS, 1);
    limit(&lab, CHANNELS, 2);
    lab.create(&small("second", 2));
    told(DOMAINS);
    limit(&lab, DOMAINS, 2);
    told(&format!("too little {CHANNELS}"));
    limit(&lab, CHANNELS, 3);
    told("NodeQuota");
    limit(&lab, "requests.nvidia.com/gpu", 8);
    lab.running("second", 2);
}

fn scrape(lab: &Lab, path: &str, token: &str) -> Option<String> {
    let address = std::fs::read_to_string(lab.state.join("api-address")).unwrap();
    lab.scrape(address.trim(), path, token)
}

/// Used, closed and spare GPU time, and the time waited.
fn metered(lab: &Lab, namespace: &str) -> Option<Vec<f64>> {
    let text = scrape(lab, "/metrics/namespaces", &lab.meter_token())?;
    let own = text.lines().filter(|line| line.starts_with("cliquet_namespace_") && line.contains(namespace));
    Some(Vec::from_iter(own.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())))
        .filter(|all| !all.is_empty())
}

#[test]
fn no_namespace_is_named_to_a_scraper_without_the_meters_token() {
    let lab = Lab::enter();
    lab.create(&group("g", 1));
    lab.until("it is metered", || metered(&lab, &lab.namespace));
    for token in ["", "wrong"] {
        let open = scrape(&lab, "/metrics", token).unwrap();
        assert!(open.contains("cliquet_allocator_leader 1") && !open.contains(&lab.namespace), "{open}");
        let refusal = scrape(&lab, "/metrics/namespaces", token).unwrap();
        assert!(refusal.contains("Secret cliquet-meter") && !refusal.contains(&lab.namespace), "{refusal}");
    }
}

#[test]
fn a_namespaces_counters_go_on_under_a_new_leader_and_end_with_it() {
    let (lab, watcher) = (Lab::enter(), Lab::enter());
    let (name, start) = (lab.namespace.clone(), std::time::Instant::now());
    lab.create(&stateful_set("g", 1, &indexed(0, 3).annotated(annotation::SPARES, 1)));
    lab.create(&group("vast", 19));
    let before = watcher
        .until("all four rise", || metered(&watcher, &name).filter(|all| all.iter().all(|it| *it > 1.0)));
    let pid = std::fs::read_to_string(lab.state.join("allocator.pid")).unwrap();
    lab.try_run("kill", &["-KILL", pid.trim()]).unwrap();
    lab.wait("it has been started again", || {
        std::fs::read_to_string(lab.state.join("allocator.pid")).unwrap() != pid
    });
    let after = watcher.until("the new leader counts", || metered(&watcher, &name));
    // The running group, too, has waited and closed its whole node for a moment.
    let most = [3.0, 4.0, 4.0, 2.0].map(|rate| rate * start.elapsed().as_secs_f64());
    assert!((0..4).all(|at| (before[at]..=most[at]).contains(&after[at])), "{before:?} {after:?} {most:?}");
    drop(lab);
    watcher.wait("its series have ended", || metered(&watcher, &name).is_none());
}
