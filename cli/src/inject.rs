//! `inject`: the terminal around `cliquet_inject`.

use std::process::ExitCode;

use anyhow::Result;
use cliquet_inject::{inject, to_yaml};
use serde_json::json;

use crate::manifests::Files;
use crate::output::{Format, harmless, print};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    files: Files,
    /// yaml is one document for each object, and json one List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

pub fn run(options: &Options, namespace: Option<String>) -> Result<ExitCode> {
    let manifests = options.files.read()?;
    // Helm sets this for its plugins.
    let namespace = namespace.or_else(|| std::env::var("HELM_NAMESPACE").ok());
    let output = inject(manifests, namespace.as_deref())?;
    output.warnings.iter().for_each(|warning| eprintln!("Warning: {}", harmless(warning)));
    print(&match options.output {
        Format::Yaml => to_yaml(&output.objects),
        format => format.render(json!({"apiVersion": "v1", "kind": "List", "items": output.objects})),
    })?;
    Ok(ExitCode::SUCCESS)
}
