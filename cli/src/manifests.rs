//! The files that `-f` names.

use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cliquet_inject::{Error, MAX_BYTES, Manifest};

#[derive(clap::Args)]
pub struct Files {
    /// A YAML or JSON file, a folder of them at any depth, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    filename: Vec<PathBuf>,
}

impl Files {
    pub fn read(&self, read: fn(&str, &[u8]) -> Result<Vec<Manifest>, Error>) -> Result<Vec<Manifest>> {
        let (mut manifests, mut total) = (Vec::new(), 0);
        for path in &self.filename {
            let files = if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] };
            ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
            for file in files {
                let name =
                    if file == Path::new("-") { "standard input".into() } else { file.to_string_lossy() };
                let bytes = contents(&file).with_context(|| format!("cannot read {name}"))?;
                total += bytes.len();
                ensure!(total <= MAX_BYTES, "{name}: the input is over the limit of {} MiB", MAX_BYTES >> 20);
                manifests.extend(read(&name, &bytes)?);
            }
        }
        Ok(manifests)
    }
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
