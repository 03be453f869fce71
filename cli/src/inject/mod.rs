//! `inject`: the terminal around `cliquet_inject`.

mod helm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use cliquet_inject::{inject, inject_without_domains, to_yaml};
use serde_json::json;

use crate::cluster::fleet;
use crate::manifests::Files;
use crate::output::{Format, harmless, print};
use crate::target::Target;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Domains {
    Include,
    Omit,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// yaml is one document for each object, and json one List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    /// include the ComputeDomains, or omit them for a cluster that has Cliquet. By default only Helm's releases on such a cluster omit them
    #[arg(long, value_name = "WHETHER")]
    domains: Option<Domains>,
}

async fn domains_for_caller() -> Domains {
    let Some(flags) = helm::callers_cluster() else { return Domains::Include };
    let asked = async {
        fleet(&Target::try_parse_from([String::new()].into_iter().chain(flags))?.connect().await?).await
    };
    match asked.await {
        Ok(Some(_)) => Domains::Omit,
        Ok(None) => Domains::Include,
        // With them nothing runs without its channel, and Helm refuses any that is in the way.
        Err(error) => {
            eprintln!("Warning: the ComputeDomains are included: {}", harmless(&format!("{error:#}")));
            Domains::Include
        }
    }
}

pub async fn run(options: &Options, namespace: Option<String>) -> Result<ExitCode> {
    let manifests = options.files.read(cliquet_inject::read)?;
    // Helm sets this for its plugins.
    let namespace = namespace.or_else(|| std::env::var("HELM_NAMESPACE").ok());
    if manifests.is_empty() {
        eprintln!("Warning: the input holds no objects; see whether the command that renders it has failed");
    }
    let domains = match options.domains {
        Some(chosen) => chosen,
        None => domains_for_caller().await,
    };
    let output = match domains {
        Domains::Include => inject(manifests, namespace.as_deref())?,
        Domains::Omit => inject_without_domains(manifests),
    };
    output.warnings.iter().for_each(|warning| eprintln!("Warning: {}", harmless(warning)));
    print(&match options.output {
        Format::Yaml => to_yaml(&output.objects),
        format => format.render(json!({"apiVersion": "v1", "kind": "List", "items": output.objects})),
    })?;
    Ok(ExitCode::SUCCESS)
}
