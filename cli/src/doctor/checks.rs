//! What each check of the control plane finds. No I/O.

use std::collections::BTreeSet;

use cliquet_api::driver::Driver;
use cliquet_api::names::{DIRECT_CLASS, NVIDIA_DAEMON_CLASS, POD_CLAIM, TEMPLATE_CLASS};
use cliquet_api::reason::Reason;
use cliquet_api::remedy::Remedy::*;
use cliquet_api::words::{counted, listed};
use cliquet_certs::bundle_expiry;
use cliquet_service::cluster::CallError;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::facts::Facts;
use super::findings::{Findings, fail, numbers, warn};
use super::{nodes, nvidia};
use crate::cluster::{component, is_ready, trouble};
use crate::output::span;
use crate::report::Finding;

const OWN_KINDS: [&str; 6] = ["Clique", "Drain", "FabricNode", "Fleet", "Gang", "Move"];
/// Our own certificates are replaced four months before they end, and cert-manager's by default one month.
const RENEWAL_IS_LATE: i64 = 14 * 86_400;

type Check = for<'a> fn(&'a Facts, Timestamp) -> Findings<'a>;

pub fn under(driver: Driver) -> &'static [(&'static str, Check)] {
    if driver == Driver::Cliquet { &OF_OUR_DRIVER } else { &BESIDE_NVIDIA }
}

const BESIDE_NVIDIA: [(&str, Check); 9] = [
    ("Kubernetes", kubernetes),
    ("Installation", installation),
    ("NVIDIA's driver", nvidia::driver),
    ("Allocator", allocator),
    ("Webhook", webhook),
    ("Certificate", certificate),
    ("GPU nodes", nvidia::nodes),
    ("Node health", nodes::reports),
    ("Cliques", cliques),
];

const OF_OUR_DRIVER: [(&str, Check); 17] = [
    ("Kubernetes", kubernetes),
    ("Installation", installation),
    ("Rival driver", rival),
    ("Allocator", allocator),
    ("Webhook", webhook),
    ("Certificate", certificate),
    ("Node Pods", nodes::pods),
    ("Node health", nodes::reports),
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
        return Ok(vec![fail(format!("the API server is {version}"), UpgradeCluster)]);
    }
    nodes::kubelets(facts, format!("the API server is {version}, and no kubelet has a known fault of DRA"))
}

fn installation(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let served = facts.kinds.as_ref()?;
    let own = OWN_KINDS.into_iter().filter(|kind| !served.iter().any(|it| it == kind));
    let domains = (facts.lacks_domains && facts.driver == Driver::Cliquet).then_some("ComputeDomain");
    let missing = Vec::from_iter(domains.into_iter().chain(own));
    if !missing.is_empty() {
        return Ok(vec![fail(format!("the cluster has no CRD of {}", listed(missing)), RestoreChart)]);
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
        false => fail(format!("there is no DeviceClass {}", listed(missing)), RestoreChart),
    }])
}

fn has_rival(facts: &Facts) -> Result<bool, &CallError> {
    Ok(facts.classes.as_ref()?.iter().any(|class| class.name_any() == NVIDIA_DAEMON_CLASS))
}

fn rival(facts: &Facts, _: Timestamp) -> Findings<'_> {
    Ok(vec![match has_rival(facts)? {
        true => fail(
            format!(
                "NVIDIA's ComputeDomain driver is on, as the DeviceClass {NVIDIA_DAEMON_CLASS} shows, so Cliquet places nothing"
            ),
            Reason::RivalDriver,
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
        Some(leader) if !unlisted.is_empty() && !stands_aside.unwrap_or_default() => {
            fail(format!("{leader} leads, but has made no ledger for {}", listed(unlisted)), RestoreRights)
        }
        Some(leader) => Finding::pass(format!("{leader} leads; {replicas}")),
        None => {
            fail(format!("no allocator leads, so no group is placed; {replicas}"), (StartAllocator, command))
        }
    }])
}

fn webhook(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let unknown = || {
        (
            "its Pods cannot be read".to_owned(),
            "kubectl -n cliquet-system describe deployment cliquet-webhook".to_owned(),
        )
    };
    let (replicas, command) = replicas(facts, "webhook").unwrap_or_else(|_| unknown());
    let has_claim = |pod: &Pod| {
        pod.spec.iter().flat_map(|it| &it.resource_claims).flatten().any(|it| it.name == POD_CLAIM)
    };
    Ok(vec![match &facts.trial {
        Ok(pod) if has_claim(pod) => {
            Finding::pass(format!("an annotated Pod would get its claim; {replicas}"))
        }
        Ok(_) => fail(
            "an annotated Pod would be admitted without its claim, as the webhook is not called",
            RestoreChart,
        ),
        Err(error) if facts.lacks_secret => {
            fail(format!("annotated Pods are refused; {replicas}: {error}"), RestoreSecret)
        }
        Err(error) if error.to_string().contains("x509") => {
            fail(format!("the API server does not trust it: {error}"), TrustWebhook)
        }
        Err(error)
            if matches!(error, CallError::Unanswered(_))
                || error.to_string().contains("index.cliquet.dev") =>
        {
            fail(format!("annotated Pods are refused; {replicas}: {error}"), (StartWebhook, command))
        }
        Err(error) => return Err(error.into()),
    }])
}

fn certificate(facts: &Facts, now: Timestamp) -> Findings<'_> {
    if facts.lacks_secret {
        return Ok(vec![fail(
            "the Secret cliquet-webhook is gone, so no new replica gets a certificate",
            RestoreSecret,
        )]);
    }
    let hooks = facts.webhooks.as_ref()?.iter().flat_map(|it| &it.webhooks).flatten();
    let authority =
        hooks.map(|hook| bundle_expiry(&hook.client_config.ca_bundle.as_ref()?.0)).min().flatten();
    let Some(authority) = authority.map(|time| time.unix_timestamp()) else {
        let name = "the MutatingWebhookConfiguration cliquet-webhook";
        return Ok(vec![match facts.webhooks.as_ref()?.is_empty() {
            true => fail(format!("{name} is missing"), RestoreChart),
            false => fail(format!("{name} has no CA"), TrustWebhook),
        }]);
    };
    let (what, end) = match facts.serving_expiry.filter(|serving| *serving < authority) {
        Some(serving) => ("the serving certificate", serving),
        None => ("the CA", authority),
    };
    Ok(vec![match end - now.as_second() {
        left @ ..=0 => fail(format!("{what} expired {} ago", span(-left)), RenewCertificate),
        left @ ..RENEWAL_IS_LATE => warn(format!("{what} expires in {}", span(left)), RenewCertificate),
        left if facts.serving_expiry.is_none() => {
            Finding::pass(format!("{what} expires in {}; no replica told of its own", span(left)))
        }
        left => Finding::pass(format!("{what} expires in {}", span(left))),
    }])
}

/// Racks that report one id look like one large rack, and a group would be placed across them.
fn cliques(facts: &Facts, _: Timestamp) -> Findings<'_> {
    let limit = facts.settings.as_ref().map_err(String::as_str)?.nodes_per_clique as usize;
    let cliques = facts.nodes_by_clique()?;
    let too_large = cliques.into_iter().filter(|(_, nodes)| nodes.len() > limit).map(|(clique, nodes)| {
        let detail = format!(
            "{} nodes report the clique {clique}, and allocator.nodesPerClique is {limit}",
            nodes.len()
        );
        fail(detail, SplitClique).on(nodes)
    });
    let findings: Vec<_> = too_large.collect();
    Ok(if findings.is_empty() {
        vec![Finding::pass(format!("none has more than {}", counted(limit, "node")))]
    } else {
        findings
    })
}
