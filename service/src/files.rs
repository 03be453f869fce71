//! Files and sockets on the node.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use tokio::net::UnixListener;

/// Replaces a file so that a reader, also after a power cut, sees all of the old or all of the new.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        // Readers of CDI files and of claim records skip this extension.
        let temporary = path.with_extension("tmp");
        let mut file = File::create(&temporary)?;
        file.write_all(contents)?;
        file.sync_all()?;
        std::fs::rename(&temporary, path)?;
        sync_parent(path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file for good. A missing one is no error.
pub fn remove_durably(path: &Path) -> Result<()> {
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

/// Listens on a Unix socket, in place of any that an earlier process left.
pub fn listen(path: &Path) -> Result<UnixListener> {
    path.parent().map_or(Ok(()), create_folder)?;
    remove_durably(path)?;
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}
