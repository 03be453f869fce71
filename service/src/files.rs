//! Files and sockets on the node.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tokio::net::UnixListener;

/// The extension of a file that is being written. Readers of CDI files and of claim records skip it.
const UNFINISHED: &str = "tmp";

/// Replaces a file so that a reader, also after a power cut, sees all of the old or all of the new.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<()> {
    let temporary = path.with_extension(UNFINISHED);
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(contents)?;
        file.sync_all()?;
        std::fs::rename(&temporary, path)?;
        sync_parent(path)
    };
    write()
        .inspect_err(|_| drop(std::fs::remove_file(&temporary)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file for good, and what a crash left of writing it. A missing one is no error.
pub fn remove_durably(path: &Path) -> Result<()> {
    let _ = std::fs::remove_file(path.with_extension(UNFINISHED));
    match std::fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.and_then(|()| sync_parent(path)),
    }
    .with_context(|| format!("cannot remove {}", path.display()))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Creates a folder and its parents.
pub fn create_folder(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// The folder of each process in a mount of `/proc`.
pub fn processes(proc: &Path) -> Result<impl Iterator<Item = PathBuf>> {
    let entries = std::fs::read_dir(proc).with_context(|| format!("cannot list {}", proc.display()))?;
    let is_process =
        |entry: &std::fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    Ok(entries.flatten().filter(is_process).map(|entry| entry.path()))
}

/// Listens on a Unix socket, in place of any that an earlier process left.
pub fn listen(path: &Path) -> Result<UnixListener> {
    path.parent().map_or(Ok(()), create_folder)?;
    remove_durably(path)?;
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}
