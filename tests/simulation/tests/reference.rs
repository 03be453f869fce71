//! The reference pages follow the code. `UPDATE_DOCS=1 cargo test --workspace` rewrites them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::read_to_string;
use std::path::Path;

use cliquet_api::intent::USER_KEYS;
use cliquet_api::names::annotation::*;
use cliquet_api::reason::Reason;
use cliquet_service::probes::Registry;
use cliquet_simulation::build::Json;
use cliquet_simulation::docs::keep_table;
use serde_json::Value;
use strum::{EnumMessage, IntoEnumIterator};

fn rows(source: &str, registry: &Registry) -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).unwrap();
    let families = text.split("# HELP ").skip(1).map(|family| {
        let mut lines = family.lines();
        let ((name, help), kind) = (
            lines.next().unwrap().split_once(' ').unwrap(),
            lines.next().unwrap().rsplit(' ').next().unwrap(),
        );
        let mut labels = BTreeMap::<_, BTreeSet<_>>::new();
        let pairs = lines
            .filter_map(|line| Some(line.split_once('{')?.1.split_once('}')?.0))
            .flat_map(|all| all.split(','));
        for (key, value) in
            pairs.filter_map(|pair| pair.split_once('=')).filter(|(key, _)| !["le", "driver"].contains(key))
        {
            labels.entry(key).or_default().insert(value.trim_matches('"'));
        }
        let labels =
            labels.into_iter().map(|(key, values)| format!("`{key}`: {}", Vec::from_iter(values).join(", ")));
        let suffix = if kind == "counter" { "_total" } else { "" };
        format!(
            "| `{name}{suffix}` | {source} | {kind} | {} | {} |\n",
            Vec::from_iter(labels).join("; "),
            help.trim_end_matches('.')
        )
    });
    families.collect()
}

#[test]
fn every_metric_is_listed() {
    let (mut allocator, mut plugin) = (Registry::default(), Registry::default());
    let metrics = cliquet_allocator::run::metrics::Metrics::register(&mut allocator);
    metrics.show(&Default::default(), (0, 0));
    cliquet_plugin::metrics::Metrics::register(&mut plugin, "its name");
    let webhook = cliquet_webhook::metrics::registry(Default::default());
    let all = [
        rows("webhook", &webhook),
        rows("allocator", &allocator),
        rows("[meter](#the-meter)", &metrics.meter()),
        rows("plugin", &plugin),
    ]
    .concat();
    keep_table(
        "monitoring.md",
        "metrics",
        &format!("| Metric | From | Type | Labels | Meaning |\n|---|---|---|---|---|\n{all}"),
    );
}

#[test]
fn every_value_is_listed_with_its_comment() {
    let (mut table, mut path, mut comment) =
        ("| Value | Default | Meaning |\n|---|---|---|\n".to_owned(), Vec::new(), Vec::new());
    for line in include_str!("../../../charts/cliquet/values.yaml").lines().filter(|line| !line.is_empty()) {
        if let Some(words) = line.trim().strip_prefix("# ") {
            comment.push(words);
            continue;
        }
        let ((key, default), meaning) =
            (line.trim().split_once(':').unwrap(), std::mem::take(&mut comment).join(" "));
        path.truncate((line.len() - line.trim_start().len()) / 2);
        path.push(key);
        if !default.is_empty() {
            assert!(!meaning.is_empty(), "{path:?} has no comment");
            table += &format!(
                "| `{}` | `{}` | {} |\n",
                path.join("."),
                default.trim(),
                meaning.replace('<', "\\<")
            );
        }
    }
    keep_table("values.md", "values", &table);
}

#[test]
fn every_annotation_is_listed_with_its_comment() {
    let pages = BTreeMap::from([
        (INDEX, "concepts.md#jobs"),
        (SCOPE, "workloads.md"),
        (SIZE, "placement.md#size"),
        (SEGMENT_SIZE, "workloads.md#segments"),
        (CONTAINERS, "#which-containers-get-the-channel"),
        (PLACEMENT, "neighbours.md#other-schedulers"),
        (WAIT_FOR_PEERS, "#waiting-for-peers"),
        (GANG, "gangs.md#what-starts-together"),
        (WITHIN, "gangs.md#the-network"),
        (EXCLUSIVE, "gangs.md#the-network"),
        (RECOVERY, "recovery.md"),
        (SPARES, "recovery.md#spares"),
        (EXPECTED_DURATION, "placement.md#durations"),
    ]);
    let source = Vec::from_iter(include_str!("../../../api/src/names.rs").lines());
    let rows = [INDEX].into_iter().chain(USER_KEYS).map(|key| {
        let at = source.iter().position(|line| line.ends_with(&format!(" = {key:?};"))).unwrap();
        format!("| [`{key}`]({}) | {} |\n", pages[key], source[at - 1].trim().strip_prefix("/// ").unwrap())
    });
    keep_table(
        "usage.md",
        "annotations",
        &format!("| Annotation | Meaning |\n|---|---|\n{}", rows.collect::<String>()),
    );
}

#[test]
fn every_reason_is_listed_with_its_meaning_and_its_cure() {
    let rows = Reason::iter().map(|reason| {
        let (meaning, cure) =
            (reason.get_documentation().unwrap(), reason.get_message().expect("it has a cure"));
        format!("| `{reason}` | {} | {cure} |\n", meaning.trim_end_matches('.'))
    });
    let table = format!("| Reason | Meaning | What to do |\n|---|---|---|\n{}", rows.collect::<String>());
    keep_table("troubleshooting.md", "reasons", &table);
}

#[test]
fn each_page_shows_its_example_as_it_is() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let tasks = root
        .join("docs/tasks")
        .read_dir()
        .unwrap()
        .map(|it| format!("tasks/{}", it.unwrap().file_name().display()));
    for page in tasks.chain(["quick-start.md".to_owned()]) {
        let text = read_to_string(root.join("docs").join(&page)).unwrap();
        for (file, _) in text.split("<!-- generated: ").skip(1).filter_map(|rest| rest.split_once(" -->")) {
            keep_table(
                &page,
                file,
                &format!("```yaml\n{}```\n", read_to_string(root.join("examples").join(file)).unwrap()),
            );
        }
    }
}

/// A row for each field, and then those of its own fields.
fn fields(path: &str, schema: &Value) -> String {
    let rows = schema["properties"].as_object().into_iter().flatten().map(|(name, field)| {
        let is_list = field["type"] == "array";
        let (path, inner) = if is_list {
            (format!("{path}{name}[]"), &field["items"])
        } else {
            (format!("{path}{name}"), field)
        };
        let choices = Vec::from_iter(inner["enum"].items().iter().filter_map(Value::as_str)).join(", ");
        let (kind, meaning) =
            (if choices.is_empty() { inner["type"].text() } else { &choices }, field["description"].text());
        let meaning = Vec::from_iter(meaning.split_whitespace()).join(" ").replace('<', "\\<");
        // Conditions have Kubernetes' usual fields.
        let own = if name == "conditions" { String::new() } else { fields(&format!("{path}."), inner) };
        format!("| `{path}` | {kind} | {meaning} |\n{own}")
    });
    rows.collect()
}

#[test]
fn every_field_of_every_kind_is_listed() {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/cliquet");
    let own = BTreeSet::from_iter(chart.join("crds").read_dir().unwrap().map(|it| it.unwrap().path()));
    let sections = [chart.join("files/computedomains.yaml")].into_iter().chain(own).map(|file| {
        let crd: Value = serde_saphyr::from_str(&read_to_string(file).unwrap()).unwrap();
        let (spec, version) = (&crd["spec"], &crd["spec"]["versions"][0]);
        let schema = &version["schema"]["openAPIV3Schema"];
        format!(
            "\n## {}\n\n`{}/{}`. {}\n\n| Field | Type | Meaning |\n|---|---|---|\n{}",
            spec["names"]["kind"].text(),
            spec["group"].text(),
            version["name"].text(),
            schema["description"].text(),
            fields("", schema)
        )
    });
    keep_table("resources.md", "resources", &sections.collect::<String>());
}
