//! The findings, for a person.

use cliquet_api::names::annotation::INDEX;
use serde_json::json;

use super::findings::{Findings, Loss};
use crate::output::{Screen, harmless};
use crate::status::picture::ailments;

pub fn text(found: &Findings, flags: &[String]) -> String {
    let losing: usize = found.would_lose_channel.iter().map(|loss| loss.pods.len()).sum();
    let mut lines = vec![format!(
        "{losing} of {} Pods with an IMEX channel would lose it under Cliquet, for lack of {INDEX}.",
        found.pods_with_channel
    )];
    if found.pods_with_own_claim > 0 {
        lines.push(format!(
            "Pods that keep theirs because their workload names the claim: {}.",
            found.pods_with_own_claim
        ));
    }
    for loss in &found.would_lose_channel {
        let Loss { namespace, kind, name, pods, .. } = loss;
        let more = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
        lines.extend([
            String::new(),
            format!("{kind} {namespace}/{name} (Pod {}{more})", pods[0]),
            format!("  {}", cure(loss, flags)),
        ]);
        lines.extend(
            loss.managed_by
                .iter()
                .map(|owner| format!("  {owner} owns it and may undo that; change its source too.")),
        );
    }
    lines.extend([
        String::new(),
        format!("Annotated Pods that missed the webhook: {}.", found.missed_webhook.len()),
    ]);
    lines.extend(
        found.missed_webhook.iter().map(|miss| format!("  {}/{}: {}", miss.namespace, miss.pod, miss.reason)),
    );
    lines.extend([
        String::new(),
        format!("What this version would refuse or hold back: {}.", found.affected.len()),
    ]);
    lines.extend(found.affected.iter().map(|it| format!("  in {}, {}", it.namespace, it.problem)));
    lines.extend(
        (!found.unread.is_empty())
            .then(|| format!("  Not known for {}, which cannot be listed.", found.unread.join(", "))),
    );
    let ailing = match found.ailing.as_deref() {
        None => "\nWhether groups are split or stranded is not known without reading the whole cluster.\n"
            .to_owned(),
        Some([]) => "\nNo group is split or stranded.\n".to_owned(),
        Some(groups) => ailments(groups, Screen::detect()),
    };
    lines.iter().map(|line| harmless(line) + "\n").chain([ailing]).collect()
}

fn cure(loss: &Loss, flags: &[String]) -> String {
    let patch = json!(loss.patch).to_string();
    if loss.patch.is_empty() {
        return "These Pods are older than its index, or their template has no GPU. Check it, and replace them.".to_owned();
    } else if loss.must_be_recreated {
        return format!("Create it anew, with this JSON patch applied to its manifest: {patch}");
    }
    let kubectl = |arguments: &[&str]| {
        let words =
            ["kubectl"].into_iter().chain(flags.iter().map(String::as_str)).chain(["-n", &loss.namespace]);
        words.chain(arguments.iter().copied()).map(for_shell).collect::<Vec<_>>().join(" ")
    };
    let apply = kubectl(&["patch", &loss.resource, &loss.name, "--type=json", "-p", &patch]);
    let Some(replicas) = loss.replicas else { return apply };
    let of_pods = |command: &[&str]| {
        kubectl(&[command, &Vec::from_iter(loss.pods.iter().map(String::as_str))].concat())
    };
    // Scaling a StatefulSet down may delete its volumes, and a Deployment's old ReplicaSet would replace deleted Pods.
    if loss.kind != "Deployment" {
        return format!("{apply} && {}", of_pods(&["delete", "--ignore-not-found", "pod"]));
    }
    let scale = |count: u64| kubectl(&["scale", &loss.resource, &loss.name, &format!("--replicas={count}")]);
    [scale(0), of_pods(&["wait", "--for=delete", "--timeout=1h", "pod"]), apply, scale(replicas)].join(" && ")
}

fn for_shell(word: &str) -> String {
    match word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=/".contains(c)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
