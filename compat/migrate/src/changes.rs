//! Changes to files that can be taken back.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::error::{Error, Result};

/// In the order in which they were made.
#[derive(Default)]
pub(crate) struct Changes(Vec<(PathBuf, Before)>);

enum Before {
    File(Vec<u8>),
    NoFile,
    NoFolder,
}

impl Changes {
    /// Notes the state of a file that is about to change.
    pub(crate) fn remember(&mut self, path: &Path) -> Result<()> {
        let before = read_if_present(path).map_err(Error::at(path))?.map_or(Before::NoFile, Before::File);
        self.0.push((path.to_owned(), before));
        Ok(())
    }

    pub(crate) fn write(&mut self, path: &Path, text: &str) -> Result<()> {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            fs::create_dir(folder).map_err(Error::at(folder))?;
            self.0.push((folder.to_owned(), Before::NoFolder));
        }
        self.remember(path)?;
        fs::write(path, text).map_err(Error::at(path))
    }

    /// Goes on past a path that cannot be restored, and names the first such.
    pub(crate) fn undo(self) -> Result<()> {
        let undone = self.0.iter().rev().map(|(path, before)| restore(path, before).map_err(Error::at(path)));
        undone.collect::<Vec<_>>().into_iter().collect()
    }
}

/// A file that did not change is left alone: it may be one that could not be written.
fn restore(path: &Path, before: &Before) -> io::Result<()> {
    match before {
        Before::File(bytes) if read_if_present(path)?.as_ref() != Some(bytes) => fs::write(path, bytes),
        Before::NoFile if path.exists() => fs::remove_file(path),
        Before::NoFolder => fs::remove_dir(path),
        Before::File(_) | Before::NoFile => Ok(()),
    }
}

fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    path.try_exists()?.then(|| fs::read(path)).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoing_restores_files_and_removes_what_is_new() {
        let root = tempfile::tempdir().unwrap();
        let (manifest, lock) = (root.path().join("Cargo.toml"), root.path().join("Cargo.lock"));
        fs::write(&manifest, "old").unwrap();

        let mut changes = Changes::default();
        changes.remember(&lock).unwrap();
        fs::write(&lock, "by cargo").unwrap();
        changes.write(&root.path().join("a/b/lib.rs"), "new").unwrap();
        changes.write(&root.path().join("a/c/lib.rs"), "new").unwrap();
        changes.write(&manifest, "new").unwrap();
        changes.undo().unwrap();

        assert_eq!(fs::read_dir(&root).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(manifest).unwrap(), "old");
    }
}
