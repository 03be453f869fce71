//! The example chart's whole life, as two customers with quotas, beside what they are charged for it.

use std::collections::HashMap;
use std::sync::Mutex;

use cliquet_service::cluster::{Change, watch};
use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;

use crate::*;

/// A Pod's times are in whole seconds, and kubelet reports its end a second or two late.
const SERVING: Duration = Duration::from_secs(150);

/// By uid: its namespace, and the GPU seconds from its start until its container ended.
type Charges = Mutex<HashMap<String, (String, f64)>>;

/// A Pod shows both times only in its last moments.
fn note_ends(charges: &'static Charges) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let api = kube::Api::<k8s_openapi::api::core::v1::Pod>::all(
            cliquet_service::cluster::connect().await.unwrap(),
        );
        let mut changes = watch(api, Default::default(), |pod| json!(pod));
        while let Some(change) = changes.next().await {
            let (Change::Apply(pod) | Change::Delete(pod)) = change else { continue };
            let [start, end] = [
                &pod["status"]["startTime"],
                &pod["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"],
            ]
            .map(|time| time.text().parse::<Timestamp>().ok());
            let gpus = pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
                .text()
                .parse()
                .unwrap_or(0.0);
            if let Some((start, end)) = start.zip(end) {
                let charge = (
                    pod["metadata"]["namespace"].text().to_owned(),
                    gpus * end.duration_since(start).as_secs_f64(),
                );
                charges.lock().unwrap().insert(uid(&pod).to_owned(), charge);
            }
        }
    });
}

fn leader(lab: &Lab) -> String {
    lab.in_system("get lease cliquet-allocator -o jsonpath={.spec.holderIdentity}")
}

fn live(helm: Helm, replaces_leader: bool, charges: &Charges) {
    let lab = Lab::enter();
    lab.become_customer(true);
    let run = |command: &str| lab.helm_as_customer(helm, command).unwrap();
    run("install llm examples/inference");
    for (stage, domain) in [("prefill", "nvlink-0"), ("decode", "nvlink-1")] {
        assert_eq!(lab.as_customer(&format!("wait sts/llm-{stage}")).0, 0);
        assert!(
            lab.running(&format!("llm-{stage}"), 2)
                .iter()
                .all(|pod| domain_of(pod) == domain && lab.channels(pod.name()) == ["channel0"])
        );
    }
    assert!(lab.channels(lab.running("llm-frontend", 1)[0].name()).is_empty());
    std::thread::sleep(SERVING);
    if replaces_leader {
        lab.in_system(&format!("delete pod {}", leader(&lab)));
    }
    run("upgrade llm examples/inference --set stages.decode.replicas=0");
    lab.wait("decode holds nothing", || lab.held().len() == 1);
    run("rollback llm");
    lab.running("llm-decode", 2);
    std::thread::sleep(SERVING);
    run("uninstall llm");
    lab.wait("nothing is left", || {
        ["Pod", "ComputeDomain", "ResourceClaim", "ResourceClaimTemplate"]
            .iter()
            .all(|kind| lab.list(kind).is_empty())
    });

    let series =
        format!(r#"cliquet_namespace_gpu_seconds_total{{namespace="{}",use="used"}}"#, lab.namespace);
    let metered = lab.until("the leader shows it", || {
        let address = lab.in_system(&format!("get pod {} -o jsonpath={{.status.podIP}}", leader(&lab)));
        let text = lab.scrape(&address, "/metrics/namespaces", &lab.meter_token())?;
        text.lines().find_map(|line| line.strip_prefix(&series)?.trim().parse::<f64>().ok())
    });
    let own: f64 = charges
        .lock()
        .unwrap()
        .values()
        .filter(|(namespace, _)| *namespace == lab.namespace)
        .map(|(_, it)| it)
        .sum();
    println!("{helm:?}: {metered} GPU seconds were metered, and the Pods' own times come to {own}");
    assert!((metered / own - 1.0).abs() <= 0.02);
}

#[test]
#[ignore = "it takes 6 minutes; ./dev test platform runs it"]
fn two_customers_run_the_example_with_and_without_inject_and_are_charged_what_their_pods_ran() {
    let charges: &Charges = Box::leak(Box::default());
    std::thread::spawn(move || note_ends(charges));
    std::thread::scope(|scope| {
        scope.spawn(|| live(Helm { version: 3, injects: false }, false, charges));
        scope.spawn(|| live(Helm { version: 4, injects: true }, true, charges));
    });
}
