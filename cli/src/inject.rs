//! `inject`: the files and the terminal around `cliquet_inject`.

use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use cliquet_inject::{MAX_BYTES, inject, read, to_yaml};
use serde_json::json;

use crate::output::{Format, harmless, print};

#[derive(clap::Args)]
pub struct Options {
    /// A YAML or JSON file, a folder of them at any depth, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    filename: Vec<PathBuf>,
    /// yaml is one document for each object, and json one List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

pub fn run(options: &Options, namespace: Option<String>) -> Result<ExitCode> {
    let (mut manifests, mut total) = (Vec::new(), 0);
    for path in &options.filename {
        let files = if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] };
        ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
        for file in files {
            let name = if file == Path::new("-") { "standard input".into() } else { file.to_string_lossy() };
            let bytes = contents(&file).with_context(|| format!("cannot read {name}"))?;
            total += bytes.len();
            ensure!(total <= MAX_BYTES, "{name}: the input is over the limit of {} MiB", MAX_BYTES >> 20);
            manifests.extend(read(&name, &bytes)?);
        }
    }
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

/// Stops just past the limit, so that an endless input is refused too.
fn contents(file: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if file == Path::new("-") {
        ensure!(!stdin().is_terminal(), "it is a terminal; pipe manifests in, or name them with -f");
        Box::new(stdin())
    } else {
        Box::new(File::open(file)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In the order of their paths. Hidden entries are skipped, and links to folders are not followed.
fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut files = Vec::new();
    for entry in entries.with_context(|| format!("cannot list {}", folder.display()))? {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type()?.is_dir() {
            files.extend(manifests_in(&path)?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
