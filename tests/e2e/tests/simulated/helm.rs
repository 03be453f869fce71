//! `inject` changes no outcome of Helm. `HELM_SEEDS` sets how many random lives of charts are tried.

use fastrand::Rng;

use crate::*;

const PHASES: [&str; 9] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
    "test",
];

#[derive(Clone, Debug)]
enum Step {
    /// It installs the release if that does not exist.
    Upgrade(&'static str, Vec<Value>),
    Other(String),
}

fn hook(name: &str, phases: &str, template: &Value) -> Value {
    job(name, 1, &template.clone().annotated(EXIT, 0))
        .annotated("helm.sh/hook", phases)
        .annotated("helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded")
}

fn cron_job(name: &str, template: &Value) -> Value {
    let spec = json!({"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": job("", 1, template)["spec"]}});
    object("batch/v1", "CronJob", name).with(json!({"spec": spec}))
}

/// Releases and hooks share indexes. What may not change in an object is the same in each chart.
fn random_chart(release: &str, random: &mut Rng) -> Vec<Value> {
    let name = |part: &str| format!("{release}-{part}");
    let mut template = || indexed(random.u8(..3), 1);
    let [first, second, third, fourth, fifth] = [(); 5].map(|()| template());
    let (early, late): (Vec<_>, Vec<_>) = PHASES.into_iter().partition(|_| random.bool());
    let optional = [
        stateful_set(&name("set"), random.usize(..3), &first),
        deployment(&name("function"), random.usize(..3), &second),
        stateful_set(&name("split"), 1, &indexed(0, 1).annotated(annotation::SEGMENT_SIZE, 1)),
        cron_job(&name("cron"), &fifth),
        pod(&name("bare"), &indexed(3, 1).annotated(annotation::SIZE, 1)),
    ];
    let hooks = [(name("early"), early, third), (name("late"), late, fourth)]
        .into_iter()
        .filter(|(_, phases, _)| !phases.is_empty());
    let hooks = hooks.map(|(name, phases, template)| hook(&name, &phases.join(","), &template));
    optional
        .into_iter()
        .filter(|_| random.u8(..3) > 0)
        .chain(hooks)
        .chain([deployment(&name("frontend"), 1, &plain(0))])
        .collect()
}

fn random_life(seed: u64) -> Vec<Step> {
    let mut random = Rng::with_seed(seed);
    let mut steps = vec![
        Step::Upgrade("a", random_chart("a", &mut random)),
        Step::Upgrade("a", random_chart("a", &mut random)),
    ];
    steps.extend((0..3).map(|_| match random.u8(..6) {
        0 | 1 => Step::Other("rollback a".to_owned()),
        2 => Step::Other("test a".to_owned()),
        3 => Step::Upgrade("a", random_chart("a", &mut random)),
        _ => Step::Upgrade("b", random_chart("b", &mut random)),
    }));
    steps.extend(["a", "b --ignore-not-found"].map(|release| Step::Other(format!("uninstall {release}"))));
    steps
}

/// Whether each step has succeeded, and the domain of each Pod of a StatefulSet or a Deployment after it.
fn live(helm: Helm, steps: &[Step]) -> Vec<(bool, Vec<String>)> {
    let lab = Lab::enter();
    lab.become_customer(false);
    let outcomes = Vec::from_iter(steps.iter().map(|step| {
        let command = match step {
            Step::Upgrade(release, objects) => {
                format!("upgrade --install {release} {}", lab.chart_of(&in_own_rack(helm, objects)))
            }
            Step::Other(command) => command.clone(),
        };
        let outcome =
            lab.helm_as_customer(helm, &command).inspect_err(|said| eprintln!("{helm:?} {command}: {said}"));
        (outcome.is_ok(), settled_pods(&lab))
    }));
    lab.wait("no domain is left", || lab.list("ComputeDomain").is_empty());
    outcomes
}

/// The four lives run at once, and two fit in a rack.
fn in_own_rack(helm: Helm, objects: &[Value]) -> Vec<Value> {
    let aim = |mut object: Value| {
        let template =
            if object["kind"] == "Pod" { Some(&mut object) } else { object.pointer_mut("/spec/template") };
        template.into_iter().for_each(|it| *it = in_rack(usize::from(helm.version) - 2, it.take()));
        object
    };
    objects.iter().cloned().map(aim).collect()
}

/// Helm may return while a controller still replaces Pods.
fn settled_pods(lab: &Lab) -> Vec<String> {
    lab.until("the workloads are whole", || {
        let mut all = Vec::new();
        for workload in [lab.list("StatefulSet"), lab.list("Deployment")].concat() {
            let (pods, index) = (lab.pods(&format!("{}-", workload.name())), |it: &Value| {
                it["metadata"]["annotations"][annotation::INDEX].clone()
            });
            let is_current = |pod: &Value| {
                pod["status"]["phase"] == "Running" && index(pod) == index(&workload["spec"]["template"])
            };
            (pods.len() == workload["spec"]["replicas"].count() && pods.iter().all(is_current))
                .then_some(())?;
            all.extend(pods.iter().map(|pod| format!("{} in {}", workload.name(), domain_of(pod))));
        }
        Some(all)
    })
}

fn compare(steps: &[Step]) {
    let ways = [3, 4].map(|version| [false, true].map(|injects| Helm { version, injects }));
    let lives = std::thread::scope(|scope| {
        ways.map(|pair| pair.map(|helm| scope.spawn(move || live(helm, steps))))
            .map(|pair| pair.map(|it| it.join().unwrap()))
    });
    for [alone, injected] in lives {
        assert_eq!(alone, injected);
        assert!(alone[0].0, "the chart does not install at all");
    }
}

#[test]
fn helm_ends_alike_with_inject_for_a_hook_of_a_shared_index_no_replicas_and_a_quick_rollback() {
    let chart = |index| {
        let hooks = [
            hook("before", "pre-install,pre-rollback", &indexed(0, 1)),
            hook("after", "post-install", &indexed(2, 1)),
        ];
        [
            stateful_set("set", 2, &indexed(index, 1)),
            deployment("idle", 0, &indexed(1, 1)),
            pod("bare", &indexed(3, 1)),
        ]
        .into_iter()
        .chain(hooks)
        .collect()
    };
    let others = ["rollback a", "uninstall a"].map(|command| Step::Other(command.to_owned()));
    compare(&[&[Step::Upgrade("a", chart(0)), Step::Upgrade("a", chart(4))], &others[..]].concat());
}

#[test]
#[ignore = "each seed takes minutes; ./dev test platform runs it"]
fn helm_ends_alike_with_inject_for_random_charts_and_steps() {
    for seed in 0..std::env::var("HELM_SEEDS").map_or(10, |count| count.parse().unwrap()) {
        eprintln!("seed {seed}");
        compare(&random_life(seed));
    }
}

#[test]
fn a_release_that_has_its_domain_hands_it_to_the_allocator_under_running_pods() {
    let lab = Lab::enter();
    lab.become_customer(false);
    let (chart, helm) = (
        lab.chart_of(&[stateful_set("set", 2, &indexed(0, 4)), cron_job("cron", &indexed(0, 4))]),
        Helm { version: 3, injects: false },
    );
    let renderer =
        "--post-renderer kubectl-cliquet --post-renderer-args inject --post-renderer-args --domains=include";
    lab.helm_as_customer(helm, &format!("install a {chart} {renderer}")).unwrap();
    let uids = || {
        [lab.list("ComputeDomain"), lab.running("set", 2)]
            .concat()
            .into_iter()
            .map(|it| (it["metadata"]["uid"].clone(), it["metadata"]["deletionTimestamp"].is_null()))
    };
    let before = Vec::from_iter(uids());
    lab.wait("Helm is kept from it", || {
        lab.list("ComputeDomain")[0]["metadata"]["annotations"][annotation::HELM_POLICY] == "keep"
    });
    lab.helm_as_customer(Helm { injects: true, ..helm }, &format!("upgrade a {chart}")).unwrap();
    assert!(!lab.shell("helm get manifest -n $NS a").1.contains("ComputeDomain"));
    assert_eq!(Vec::from_iter(uids()), before);
    lab.helm_as_customer(helm, "uninstall a").unwrap();
    lab.wait("the domain is gone", || lab.list("ComputeDomain").is_empty());
}
