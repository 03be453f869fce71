//! What each check of the control plane finds. No I/O.

use std::collections::BTreeSet;

use cliquet_api::driver::Driver;
use cliquet_api::names::{DIRECT_CLASS, NVIDIA_DAEMON_CLASS, POD_CLAIM, TEMPLATE_CLASS};
use cliquet_api::reason::Reason;
use cliquet_api::words::{counted, listed};
use cliquet_certs::bundle_expiry;
use cliquet_planner::Settings;
use cliquet_service::cluster::CallError;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::facts::Facts;
use super::findings::{Findings, numbers};
use super::{nodes, nvidia};
use crate::cluster::{component, is_ready, trouble};
use crate::output::span;
use crate::report::Finding;

const INSTALL: &str = "Install Cliquet's chart, or run helm upgrade to bring back what was deleted.";
const NEW_SECRET: &str =
    "Run helm upgrade --reuse-values, which brings the Secret back. The webhook then fills it.";
/// Our own certificates are replaced four months before they end, and cert-manager's by default one month.
const RENEWAL_IS_LATE: i64 = 14 * 86_400;

type Check = for<'a> fn(&'a Facts, Timestamp) -> Findings<'a>;

pub fn under(driver: Driver) -> &'static [(&'static str, Check)] {
    if driver == Driver::Cliquet { &OF_OUR_DRIVER } else { &BESIDE_NVIDIA }
}

const BESIDE_NVIDIA: [(&str, Check); 8] = [
    ("Kubernetes", kubernetes),
    ("Installation", installation),
    ("NVIDIA's driver", nvidia::driver),
    ("Allocator", allocator),
    ("Webhook", webhook),
    ("Certificate", certificate),
    ("GPU nodes", nvidia::nodes),
    ("Cliques", cliques),
];

const OF_OUR_DRIVER: [(&str, Check); 16] = [
    ("Kubernetes", kubernetes),
    ("Installation", installation),
    ("Rival driver", rival),
    ("Allocator", allocator),
    ("Webhook", webhook),
    ("Certificate", certificate),
    ("Node Pods", nodes::pods),
    ("GPU driver", nodes::driver),
    ("CDI", nodes::cdi),
    ("Toolkit", nodes::toolkit),
    ("IMEX binaries", nodes::imex_binaries),
    ("Other IMEX", nodes::other_imex),
    ("IMEX", nodes::imex),
    ("Fabric", nodes::fabric),
    ("Cliques", cliques),
    ("Clique labels", nodes::clique_labels),
];

fn kubernetes(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let version = &facts.version;
    if numbers(version) < [1, 34, 0] {
        return Ok(vec![Finding::fail(
            format!("the API server is {version}"),
            "Upgrade the cluster to 1.34 or later.",
        )]);
    }
    nodes::kubelets(facts, format!("the API server is {version}, and no kubelet has a known fault of DRA"))
}

fn installation(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let kinds = [
        ("ComputeDomain", facts.lacks_domains && facts.driver == Driver::Cliquet),
        ("Clique", facts.cliques.as_ref().is_err_and(CallError::is_not_found)),
        ("FabricNode", facts.fabric.as_ref().is_err_and(CallError::is_not_found)),
    ];
    if let Some((kind, _)) = kinds.iter().find(|(_, is_missing)| *is_missing) {
        return Ok(vec![Finding::fail(
            format!("the cluster has no {kind} CRD"),
            "Run helm upgrade, which brings them back.",
        )]);
    }
    if facts.driver == Driver::Nvidia {
        return Ok(vec![Finding::pass("it only places, beside NVIDIA's driver, and its CRDs are there")]);
    }
    let classes: Vec<_> = facts.classes.as_ref()?.iter().map(ResourceExt::name_any).collect();
    let missing: Vec<_> = [DIRECT_CLASS, TEMPLATE_CLASS]
        .into_iter()
        .filter(|it| !classes.iter().any(|name| name == it))
        .collect();
    Ok(vec![match missing.is_empty() {
        true => Finding::pass("the CRDs and DeviceClasses are there"),
        false => Finding::fail(format!("there is no DeviceClass {}", listed(missing)), INSTALL),
    }])
}

fn has_rival(facts: &Facts) -> Result<bool, &CallError> {
    Ok(facts.classes.as_ref()?.iter().any(|class| class.name_any() == NVIDIA_DAEMON_CLASS))
}

fn rival(facts: &Facts, _: Timestamp) -> Findings<'_> {
    Ok(vec![match has_rival(facts)? {
        true => Finding::fail(
            format!(
                "NVIDIA's ComputeDomain driver is on, as the DeviceClass {NVIDIA_DAEMON_CLASS} shows, so Cliquet places nothing"
            ),
            Reason::RivalDriver.cure(),
        ),
        false => Finding::pass("NVIDIA's ComputeDomain driver is off"),
    }])
}

/// How a Deployment's Pods are, and the command that tells more.
fn replicas<'a>(facts: &'a Facts, name: &str) -> Result<(String, String), &'a CallError> {
    let all = facts.pods.as_ref()?;
    let pods: Vec<_> = all.iter().filter(|pod| component(*pod) == name).collect();
    let unready = pods
        .iter()
        .filter(|pod| !is_ready(pod))
        .map(|pod| format!("; {} is {}", pod.name_any(), trouble(pod)));
    let ready = pods.iter().filter(|pod| is_ready(pod)).count();
    let namespace =
        all.first().and_then(ResourceExt::namespace).unwrap_or_else(|| "cliquet-system".to_owned());
    Ok((
        format!("{ready} of {} ready{}", counted(pods.len(), "replica"), unready.collect::<String>()),
        format!("kubectl -n {namespace} describe deployment cliquet-{name}"),
    ))
}

fn allocator(facts: &Facts, now: Timestamp) -> Findings<'_> {
    // Leases that cannot be read must not pass for a lack of a leader.
    facts.leases.as_ref()?;
    let (replicas, command) = replicas(facts, "allocator")?;
    let ledgers: BTreeSet<_> = facts.cliques.as_ref()?.iter().map(ResourceExt::name_any).collect();
    let cliques = facts.nodes_by_clique().unwrap_or_default().into_keys();
    let unlisted: BTreeSet<_> = cliques.filter(|clique| !ledgers.contains(*clique)).collect();
    let stands_aside =
        if facts.driver == Driver::Cliquet { has_rival(facts) } else { nvidia::is_on(facts).map(|it| !it) };
    Ok(vec![match facts.leader(now) {
        Some(leader) if !unlisted.is_empty() && !stands_aside.unwrap_or_default() => Finding::fail(
            format!("{leader} leads, but has made no ledger for {}", listed(unlisted)),
            "Read its log, which says what the API server refuses.",
        ),
        Some(leader) => Finding::pass(format!("{leader} leads; {replicas}")),
        None => Finding::fail(
            format!("no allocator leads, so no group is placed; {replicas}"),
            format!("Bring a replica up. See: {command}"),
        ),
    }])
}

fn webhook(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let unknown = || ("its Pods cannot be read".to_owned(), "the Deployment cliquet-webhook".to_owned());
    let (replicas, command) = replicas(facts, "webhook").unwrap_or_else(|_| unknown());
    let has_claim = |pod: &Pod| {
        pod.spec.iter().flat_map(|it| &it.resource_claims).flatten().any(|it| it.name == POD_CLAIM)
    };
    Ok(vec![match &facts.trial {
        Ok(pod) if has_claim(pod) => {
            Finding::pass(format!("an annotated Pod would get its claim; {replicas}"))
        }
        Ok(_) => Finding::fail(
            "an annotated Pod would be admitted without its claim, as the webhook is not called",
            INSTALL,
        ),
        Err(error) if facts.lacks_secret => {
            Finding::fail(format!("annotated Pods are refused; {replicas}: {error}"), NEW_SECRET)
        }
        Err(error) if error.to_string().contains("x509") => Finding::fail(
            format!("the API server does not trust it: {error}"),
            "Make the caBundle of the MutatingWebhookConfiguration cliquet-webhook the CA of the certificate in webhook.tls.",
        ),
        Err(error)
            if matches!(error, CallError::Unanswered(_))
                || error.to_string().contains("index.cliquet.dev") =>
        {
            Finding::fail(
                format!("annotated Pods are refused; {replicas}: {error}"),
                format!(
                    "Bring a replica up, and let the API server reach it on webhook.port. See: {command}"
                ),
            )
        }
        Err(error) => return Err(error),
    }])
}

fn certificate(facts: &Facts, now: Timestamp) -> Findings<'_> {
    const RENEW: &str = "Renew the Secret in webhook.tls, or if Cliquet issues its own, see the webhook's log for why it cannot.";
    if facts.lacks_secret {
        return Ok(vec![Finding::fail(
            "the Secret cliquet-webhook is gone, so no new replica gets a certificate",
            NEW_SECRET,
        )]);
    }
    let hooks = facts.webhooks.as_ref()?.iter().flat_map(|it| &it.webhooks).flatten();
    let authority =
        hooks.map(|hook| bundle_expiry(&hook.client_config.ca_bundle.as_ref()?.0)).min().flatten();
    let Some(authority) = authority.map(|time| time.unix_timestamp()) else {
        return Ok(vec![Finding::fail(
            "the MutatingWebhookConfiguration cliquet-webhook is missing, or has no CA",
            format!("{INSTALL} With a certificate of your own, set webhook.tls.caBundle."),
        )]);
    };
    let (what, end) = match facts.serving_expiry.filter(|serving| *serving < authority) {
        Some(serving) => ("the serving certificate", serving),
        None => ("the CA", authority),
    };
    Ok(vec![match end - now.as_second() {
        left @ ..=0 => Finding::fail(format!("{what} expired {} ago", span(-left)), RENEW),
        left @ ..RENEWAL_IS_LATE => Finding::warn(format!("{what} expires in {}", span(left)), RENEW),
        left if facts.serving_expiry.is_none() => {
            Finding::pass(format!("{what} expires in {}; no replica told of its own", span(left)))
        }
        left => Finding::pass(format!("{what} expires in {}", span(left))),
    }])
}

/// Racks that report one id look like one large rack, and a group would be placed across them.
fn cliques(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let allocators = facts.pods.as_ref()?.iter().filter(|pod| component(*pod) == "allocator");
    let mut arguments =
        allocators.flat_map(|pod| &pod.spec).flat_map(|it| &it.containers).flat_map(|it| &it.args).flatten();
    let limit = arguments.find_map(|it| it.strip_prefix("--nodes-per-clique=")?.parse().ok());
    let limit = limit.unwrap_or(Settings::default().nodes_per_clique as usize);
    let cliques = facts.nodes_by_clique()?;
    let too_large = cliques.into_iter().filter(|(_, nodes)| nodes.len() > limit).map(|(clique, nodes)| {
        let detail = format!(
            "{} nodes report the clique {clique}, and allocator.nodesPerClique is {limit}",
            nodes.len()
        );
        let cure = "If they are several racks, give each its own cluster uuid in its fabric manager. \
            If they are one, raise allocator.nodesPerClique.";
        Finding::fail(detail, cure).on(nodes)
    });
    let findings: Vec<_> = too_large.collect();
    Ok(if findings.is_empty() {
        vec![Finding::pass(format!("none has more than {}", counted(limit, "node")))]
    } else {
        findings
    })
}
