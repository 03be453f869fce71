//! A real Prometheus scrapes the lab as the chart's PodMonitors say, and answers the chart's dashboard and alerts.

use std::process::{Command, Stdio};

use crate::*;

/// The lab has a network namespace of its own.
const ADDRESS: &str = "127.0.0.1:9090";

/// What the Prometheus Operator makes of a PodMonitor.
fn scrape_job(lab: &Lab, monitor: &Value) -> Value {
    let (labels, endpoint) = (
        monitor["spec"]["selector"]["matchLabels"].as_object().unwrap(),
        &monitor["spec"]["podMetricsEndpoints"][0],
    );
    let selector =
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={}", value.text()))).join(",");
    let port = json!({"action": "keep", "source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": endpoint["port"]});
    let own = endpoint["relabelings"]
        .items()
        .iter()
        .map(|it| json!({"source_labels": it["sourceLabels"], "target_label": it["targetLabel"]}));
    let authorization = endpoint["authorization"]["credentials"].as_object().map(|it| {
        let (secret, key) = (it["name"].text(), it["key"].text());
        let token =
            lab.in_system(&format!("get secret {secret} -o go-template={{{{.data.{key}|base64decode}}}}"));
        json!({"credentials": token})
    });
    json!({
        "job_name": monitor.name(),
        "metrics_path": endpoint["path"].as_str().unwrap_or("/metrics"),
        "authorization": authorization,
        "honor_labels": endpoint["honorLabels"],
        "kubernetes_sd_configs": [{
            "role": "pod",
            "kubeconfig_file": lab.state.join("pki/admin.conf"),
            "selectors": [{"role": "pod", "label": selector}],
        }],
        "relabel_configs": Value::from_iter(own.chain([port])),
    })
}

fn query(lab: &Lab, expression: &str) -> Vec<f64> {
    let (url, form) = (
        format!("http://{ADDRESS}/api/v1/query"),
        format!("query={}", expression.replace("$__rate_interval", "5m")),
    );
    let answer = lab.try_run("curl", &["--silent", "--data-urlencode", &form, &url]).unwrap_or_default();
    let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
    assert_ne!(answer["errorType"], "bad_data", "{expression}: {answer}");
    answer["data"]["result"].items().iter().map(|series| series["value"][1].text().parse().unwrap()).collect()
}

#[test]
fn every_query_of_the_dashboard_has_an_answer_and_a_restart_of_imex_raises_its_alert() {
    let lab = Lab::enter();
    let values = "monitoring.podMonitors=true,monitoring.rules=true,monitoring.dashboard=true,monitoring.labels.release=a";
    let rendered = lab
        .helm(&format!(
            "template charts/cliquet --kube-version 1.34.3 -s templates/monitoring.yaml --set {values}"
        ))
        .unwrap();
    let objects: Vec<_> =
        cliquet_inject::read("chart", rendered.as_bytes()).unwrap().into_iter().map(|it| it.object).collect();
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["release"] == "a"));
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let (folder, jobs) = (
        tempfile::tempdir().unwrap(),
        Value::from_iter(of_kind("PodMonitor").map(|it| scrape_job(&lab, it))),
    );
    let config = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules.yml"], "scrape_configs": jobs});
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    std::fs::write(
        folder.path().join("rules.yml"),
        of_kind("PrometheusRule").next().unwrap()["spec"].to_string(),
    )
    .unwrap();
    let mut command = Command::new("prometheus");
    let mut server = command
        .args(["--web.listen-address", ADDRESS, "--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .current_dir(&folder)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    lab.defer(move |_| drop((server.kill().and_then(|()| server.wait()), folder)));
    let reaches = |expression: &str, value: f64| {
        lab.wait(&format!("{expression} is {value}"), || query(&lab, expression) == [value])
    };
    reaches("sum(up)", 10.0);

    lab.create(&stateful_set("g", 2, &in_rack(1, indexed(0, 3))));
    lab.create(&stateful_set("large", 3, &indexed(1, 4)));
    lab.running("g", 2);
    for (expression, value) in [
        (r#"sum(cliquet_gpus{state="stranded"})"#, 2.0),
        (r#"sum(cliquet_gpus{state="used"})"#, 6.0),
        (r#"max(cliquet_largest_group{unit="nodes"})"#, 2.0),
        ("sum(cliquet_queue_groups)", 1.0),
        (r#"sum(cliquet_imex_peers{state="connected"})"#, 2.0),
        ("sum(increase(cliquet_domain_formation_seconds_count[5m])) > bool 0", 1.0),
    ] {
        reaches(expression, value);
    }
    let dashboard: Value =
        serde_json::from_str(of_kind("ConfigMap").next().unwrap()["data"]["cliquet.json"].text()).unwrap();
    let targets: Vec<_> =
        dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items()).collect();
    assert!(targets.len() >= 15);
    for expression in targets.iter().map(|target| target["expr"].text()) {
        lab.wait(
            expression,
            || matches!(&query(&lab, expression)[..], all @ [_, ..] if all.iter().all(|it| it.is_finite())),
        );
    }

    assert_eq!(query(&lab, "ALERTS{alertstate=\"firing\"}"), [0.0; 0]);
    lab.in_node("rack1-node2", "pkill -KILL -x nvidia-imex");
    reaches(r#"ALERTS{alertstate="firing",alertname="CliquetImexRestarted",node="rack1-node2"}"#, 1.0);
}
