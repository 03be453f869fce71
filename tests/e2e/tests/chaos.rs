//! Groups come and go on real kubelets while nodes fail and parts are killed, frozen and cut off. `SEED` repeats the choices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cliquet_api::names::{annotation, label};
use cliquet_e2e::*;
use cliquet_simulation::build::*;
use fastrand::Rng;
use serde_json::Value;

const NODES: [&str; 4] = ["rack1-node1", "rack1-node2", "rack2-node1", "rack2-node2"];
const GROUPS: usize = 4;
/// The name of each process, and whether its end is the end of its node's IMEX.
const PROCESSES: [(&str, bool); 7] = [
    ("cliquet-webhook", false),
    ("cliquet-allocat", false),
    ("cliquet-plugin", false),
    ("cliquet-daemon", true),
    ("nvidia-imex", true),
    ("kubelet", false),
    ("kube-apiserver", false),
];

struct Chaos {
    lab: Lab,
    rng: Rng,
    /// Each node's IMEX, and the claims of the containers that ran on it at that moment.
    seen: BTreeMap<&'static str, (String, BTreeSet<String>)>,
    tally: BTreeMap<String, usize>,
    /// The claims that were seen in a running container.
    served: BTreeSet<String>,
    /// The most domains that one node was seen to serve.
    most_sharing: usize,
}

impl Chaos {
    fn churn(&mut self) {
        let (lab, index) = (&self.lab, self.rng.usize(..GROUPS));
        let name = format!("g{index}");
        if lab.get("StatefulSet", &name).is_none() {
            let (pods, gpus) = self.rng.choice([(1, 4), (2, 4), (3, 2), (2, 1)]).unwrap();
            let template = indexed(index, gpus).annotated(annotation::WAIT_FOR_PEERS, self.rng.bool());
            let template = template.annotated(
                annotation::RECOVERY,
                self.rng.choice(["wait", "replace", "move", "move"]).unwrap(),
            );
            lab.create(&stateful_set(&name, pods, &template));
        } else if self.rng.bool() {
            lab.delete("StatefulSet", &name);
        } else {
            let force = format!("--force={}", self.rng.bool());
            let _ = lab.try_run(
                "kubectl",
                &["-n", &lab.namespace, "delete", "pod", &format!("{name}-0"), "--wait=false", &force],
            );
        }
    }

    /// Returns where to run what, to end the fault.
    fn strike(&mut self) -> Option<(&'static str, String)> {
        let (number, (process, is_fatal)) =
            (self.rng.usize(..NODES.len()), self.rng.choice(PROCESSES).unwrap());
        let node = NODES[number];
        // The control plane's namespace holds every process of the lab, and no other.
        let scope = if ["cliquet-webhook", "cliquet-allocat", "kube-apiserver"].contains(&process) {
            "control-plane"
        } else {
            node
        };
        let signal = |name| format!("pkill -{name} -x {process}; true");
        let link = |state| format!("ip link set node{} {state}", number + 1);
        let (name, place, fault, cure) = match self.rng.u8(..12) {
            0..5 => (format!("kill {process}"), scope, signal("KILL"), None),
            5..9 => (
                format!("freeze {process}"),
                scope,
                signal(["STOP -o", "STOP"][self.rng.usize(..2)]),
                Some(signal("CONT")),
            ),
            9 => ("cut a link".to_owned(), "control-plane", link("down"), Some(link("up"))),
            10 => (
                "freeze a node".to_owned(),
                node,
                "kill -STOP -1".to_owned(),
                Some("kill -CONT -1".to_owned()),
            ),
            _ => ("reboot a node".to_owned(), node, String::new(), None),
        };
        println!("{name} ({node})");
        if fault.is_empty() || (is_fatal && cure.is_none()) {
            self.seen.remove(node);
        }
        match fault.is_empty() {
            true => self.lab.try_run("dev", &["reboot", node]).unwrap(),
            false => self.lab.in_node(place, &fault),
        };
        *self.tally.entry(name).or_default() += 1;
        cure.map(|cure| (place, cure))
    }

    fn round(&mut self) {
        (0..self.rng.usize(1..3)).for_each(|_| self.churn());
        // Mostly while the group is starting or ending.
        std::thread::sleep(Duration::from_millis(self.rng.u64(..2000)));
        let failed = self.rng.choice(NODES).filter(|_| self.rng.u8(..3) == 0);
        if let Some(node) = failed {
            print!("fail {node}, and ");
            self.lab.report_fault(node, true);
            *self.tally.entry("fail a node".to_owned()).or_default() += 1;
            std::thread::sleep(Duration::from_millis(self.rng.u64(..8000)));
        }
        let cure = self.strike();
        let hold = Duration::from_secs(if self.rng.u8(..12) == 0 { 60 } else { self.rng.u64(1..12) });
        std::thread::sleep(if cure.is_some() { hold } else { Duration::from_secs(3) });
        cure.map(|(place, cure)| self.lab.in_node(place, &cure));
        self.lab.wait("the API server is back", || {
            self.lab.try_run("kubectl", &["get", "--raw", "/readyz"]).is_ok()
        });
        std::thread::sleep(Duration::from_secs(self.rng.u64(..4)));
        failed.inspect(|node| self.lab.report_fault(node, false));
        self.check_safety();
    }

    fn check_safety(&mut self) {
        let lab = &self.lab;
        for node in NODES {
            let list = "ls /proc/[0-9]*/root/dev/cliquet-claim-* 2>/dev/null | sed 's/.*claim-//'";
            let claims = || lab.in_node(node, list).lines().map(str::to_owned).collect::<BTreeSet<_>>();
            let (first, pid, second) = (claims(), lab.imex_pid(node), claims());
            let running = &first & &second;
            if let Some((before, earlier)) = self.seen.insert(node, (pid.clone(), running.clone())) {
                let is_needed = !before.is_empty() && !earlier.is_disjoint(&running);
                assert!(
                    !is_needed || before == pid,
                    "invariant 6: IMEX on {node} went from {before} to {pid} under {running:?}"
                );
            }
            let list = r#"cat /var/lib/kubelet/plugins/*/cliquet-claims/*.json 2>/dev/null | jq -r '"\(.channel) \(.domain)"' | sort -u"#;
            let records = lab.in_node(node, list);
            let channels: BTreeSet<_> = records.lines().filter_map(|line| line.split(' ').next()).collect();
            let is_apart =
                channels.len() == records.lines().count() && (channels.len() < 2 || !channels.contains("0"));
            assert!(is_apart, "invariant 2: {node} has prepared {records}");
            self.most_sharing = self.most_sharing.max(channels.len());
            self.served.extend(running);
        }
        for ledger in lab.list("Clique") {
            let channels = Vec::from_iter(
                ledger["spec"]["domains"].items().iter().map(|it| it["channel"].count()).filter(|it| *it > 0),
            );
            assert_eq!(BTreeSet::from_iter(&channels).len(), channels.len(), "invariant 2: {ledger}");
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for pod in lab.pods("").into_iter().filter(|pod| pod["status"]["phase"] == "Running") {
            groups.entry(domain_of(&pod).to_owned()).or_default().push(pod);
        }
        groups
            .iter()
            .for_each(|(name, pods)| assert_eq!(racks_of(pods).len(), 1, "invariant 3: {name} is split"));
    }

    /// What is still wrong, if anything.
    fn unsettled(&self) -> Option<String> {
        let (lab, events, ledgers) = (&self.lab, self.lab.list("Event"), self.lab.list("Clique"));
        for set in lab.list("StatefulSet") {
            let pods = lab.pods(set.name());
            let is_told = |pod: &Value| {
                is_gated(pod)
                    && events.iter().any(|it| {
                        it["involvedObject"]["uid"] == pod["metadata"]["uid"]
                            && ["NoRoom", "Outgrown", "CliqueShort", "MoveBlocked"]
                                .contains(&it["reason"].text())
                    })
            };
            let has_channel = |pod: &&Value| {
                let entries = ledgers.iter().flat_map(|ledger| ledger["spec"]["domains"].items());
                let entry =
                    entries.into_iter().find(|it| it["name"] == domain_of(pod)).unwrap_or(&Value::Null);
                let only =
                    format!(r#"test "$(ls /dev/nvidia-caps-imex-channels)" = channel{}"#, entry["channel"]);
                lab.try_run("kubectl", &["-n", &lab.namespace, "exec", pod.name(), "--", "sh", "-c", &only])
                    .is_ok()
            };
            let running = pods.iter().filter(|pod| !is_gated(pod)).filter(has_channel).count();
            let domain =
                lab.get("ComputeDomain", &format!("nvlink-{}", &set.name()[1..])).unwrap_or_default();
            let is_connected = domain["status"]["conditions"][3]["status"] == "True";
            if running + pods.iter().filter(|pod| is_told(pod)).count() != set["spec"]["replicas"].count()
                || is_connected != (running == set["spec"]["replicas"].count() && running > 0)
            {
                return Some(format!("{} has {running} running, and {}", set.name(), domain["status"]));
            }
        }
        None
    }
}

fn main() {
    let number =
        |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("it must be a number"));
    let (seed, minutes) =
        (number("SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)), number("CHAOS_MINUTES").unwrap_or(1));
    println!("SEED={seed}");
    let (seen, tally, served, most_sharing) = Default::default();
    let (mut chaos, start) = (
        Chaos { lab: Lab::enter(), rng: Rng::with_seed(seed), seen, tally, served, most_sharing },
        Instant::now(),
    );
    chaos.lab.set_patience("1s");
    while start.elapsed().as_secs() < minutes * 60 {
        print!("[{:4}s] ", start.elapsed().as_secs());
        chaos.round();
    }

    let calm = Instant::now();
    while let Some(problem) = chaos.unsettled() {
        // Kubernetes' own controllers back off for minutes after the webhook was down.
        assert!(calm.elapsed() < Duration::from_secs(600), "invariants 9 and 10: {problem}");
        std::thread::sleep(Duration::from_secs(2));
    }
    println!("Every group runs or is told why not, {} s after the last fault", calm.elapsed().as_secs());
    let lab = &chaos.lab;
    lab.clear();
    lab.wait("the lab is at rest", || lab.is_at_rest());
    let kinds = ["ComputeDomain", "ResourceClaimTemplate", "ResourceClaim", "Move"];
    lab.wait("no object is left", || kinds.iter().all(|kind| lab.list(kind).is_empty()));
    let is_shared = lab.list("Clique")[0]["status"]["isolation"] == "channel";
    let left = |node| if is_shared { lab.claim_files(node).concat() } else { lab.leftovers(node) };
    lab.wait("nothing is left on a node", || NODES.into_iter().all(|node| left(node).is_empty()));
    assert!(!is_shared || chaos.most_sharing > 1, "no node was ever shared");
    let is_marked = |node: &Value| {
        node["metadata"]["labels"][label::IN_USE].is_string() || !node["spec"]["taints"].items().is_empty()
    };
    lab.wait("no node is marked", || !lab.list("Node").iter().any(is_marked));
    assert!(!chaos.served.is_empty(), "no Pod ever ran, so nothing was tested");
    let faults: usize = chaos.tally.values().sum();
    println!(
        "Nothing is left. {} claims were served under {faults} faults: {:?}",
        chaos.served.len(),
        chaos.tally
    );
}
