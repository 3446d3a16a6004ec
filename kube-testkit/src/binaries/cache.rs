//! Folders of fetched programs, shared between processes.
//!
//! Only the holder of an entry's lock file writes to the entry. An entry counts as filled once it has its marker file,
//! so a reader needs no lock.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{announce, error::FetchError, is_executable};

/// Written last, so that a fetch which was cut short counts for nothing.
const MARKER: &str = "complete";
const LOCK_POLL: Duration = Duration::from_millis(100);

/// A folder of the cache whose `bin` holds some programs.
pub(super) struct Entry {
    pub(super) root: PathBuf,
    pub(super) programs: &'static [&'static str],
    lock: PathBuf,
}

impl Entry {
    pub(super) fn new(cache: &Path, name: &str, programs: &'static [&'static str]) -> Self {
        Self { root: cache.join(name), programs, lock: cache.join(format!("{name}.lock")) }
    }

    pub(super) fn bin(&self) -> PathBuf {
        self.root.join("bin")
    }

    /// Gives the folder with the programs. If they are not there, one caller at a time runs `fill`.
    pub(super) async fn get_or_fill<F>(&self, fill: impl FnOnce() -> F) -> Result<PathBuf, FetchError>
    where
        F: Future<Output = Result<(), FetchError>>,
    {
        if !self.is_complete() {
            let _lock = self.lock().await.map_err(|error| self.unwritable(error))?;
            if !self.is_complete() {
                fill().await?;
                fs::write(self.root.join(MARKER), "").map_err(|error| self.unwritable(error))?;
            }
        }
        Ok(self.bin())
    }

    /// Removes what an earlier attempt left.
    pub(super) fn clear(&self) -> Result<(), FetchError> {
        match fs::remove_dir_all(&self.root) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.unwritable(error)),
            _ => Ok(()),
        }
    }

    /// Fails if what came from `origin` lacks a program.
    pub(super) fn check(&self, origin: &str) -> Result<(), FetchError> {
        let absent = self.programs.iter().find(|program| !is_executable(&self.bin().join(program)));
        match absent {
            Some(program) => Err(FetchError::ProgramMissing { origin: origin.into(), program }),
            None => Ok(()),
        }
    }

    fn is_complete(&self) -> bool {
        self.root.join(MARKER).exists() && self.check("the cache").is_ok()
    }

    /// The kernel releases this lock when its holder dies.
    async fn lock(&self) -> io::Result<File> {
        self.lock.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::create(&self.lock)?;
        let mut announced = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {}
            }
            if !announced {
                announced = true;
                announce(&format!("waiting for another test to fill {}", self.root.display()));
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    fn unwritable(&self, source: io::Error) -> FetchError {
        FetchError::UnwritableCache { folder: self.root.clone(), source }
    }
}
