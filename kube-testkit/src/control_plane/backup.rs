//! Copies of etcd's data folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::{Error, Result};

/// A copy of etcd's data, from [`ControlPlane::backup`](crate::ControlPlane::backup).
///
/// It can be restored any number of times. Its files go when it or its control plane is dropped.
#[derive(Debug)]
pub struct Backup {
    /// The data folder that was copied.
    original: PathBuf,
    copy: TempDir,
}

impl Backup {
    /// Copies the folder `data` into a new folder in `parent`. Nothing may write to `data` meanwhile.
    pub(super) async fn create(data: &Path, parent: &Path) -> Result<Self> {
        let copy = tempfile::tempdir_in(parent).map_err(Error::io("create a folder for the backup"))?;
        copy_folder(data, copy.path()).await.map_err(Error::io("copy etcd's data"))?;
        Ok(Self { original: data.into(), copy })
    }

    pub(super) fn is_copy_of(&self, data: &Path) -> bool {
        self.original == data
    }

    /// Replaces the folder that was copied. etcd must not be running.
    pub(super) async fn put_back(&self) -> Result<()> {
        tokio::fs::remove_dir_all(&self.original).await.map_err(Error::io("remove etcd's data"))?;
        copy_folder(self.copy.path(), &self.original).await.map_err(Error::io("put etcd's data back"))
    }
}

async fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    let (from, to) = (from.to_owned(), to.to_owned());
    tokio::task::spawn_blocking(move || copy_recursively(&from, &to)).await?
}

fn copy_recursively(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    // etcd checks the permissions of its folders.
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_recursively(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), target)?;
        }
    }
    Ok(())
}
