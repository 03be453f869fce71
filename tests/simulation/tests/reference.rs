//! The reference pages follow the code. `UPDATE_DOCS=1 cargo test --workspace` rewrites them.

use std::collections::{BTreeMap, BTreeSet};

use cliquet_api::intent::USER_KEYS;
use cliquet_api::names::annotation::INDEX;
use cliquet_api::reason::Reason;
use cliquet_service::probes::Registry;
use cliquet_simulation::docs::keep_table;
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
    cliquet_allocator::run::metrics::Metrics::register(&mut allocator).show(&Default::default(), (0, 0));
    cliquet_plugin::metrics::Metrics::register(&mut plugin, "its name");
    let webhook = cliquet_webhook::metrics::registry(Default::default());
    let all = [rows("webhook", &webhook), rows("allocator", &allocator), rows("plugin", &plugin)].concat();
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
fn every_annotation_has_its_row() {
    let rows = include_str!("../../../docs/usage.md")
        .split("\n\n")
        .find(|part| part.starts_with("| Annotation"))
        .unwrap();
    let listed: BTreeSet<_> = rows.lines().filter_map(|row| row.split('`').nth(1)).collect();
    assert_eq!(listed, USER_KEYS.into_iter().chain([INDEX]).collect());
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
