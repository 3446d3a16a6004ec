use std::{fmt, path::Path};

use crate::{Error, Result};

/// The version of the etcd behind a control plane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdVersion {
    /// The 3 of 3.5.16.
    pub major: u32,
    /// The 5 of 3.5.16.
    pub minor: u32,
    /// The 16 of 3.5.16.
    pub patch: u32,
}

impl EtcdVersion {
    /// Whether the API server's watch cache serves streaming lists on this etcd: from 3.4.31 and 3.5.13 on.
    ///
    /// Kinds that have no watch cache, such as Events, stream on any etcd.
    pub fn supports_streaming_lists(self) -> bool {
        match (self.major, self.minor) {
            (3, 4) => self.patch >= 31,
            (3, 5) => self.patch >= 13,
            series => series > (3, 5),
        }
    }

    pub(super) async fn of(etcd: &Path) -> Result<Self> {
        let output = tokio::process::Command::new(etcd).arg("--version").output().await;
        let output = output.map_err(Error::io(format!("run {}", etcd.display())))?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let cause = "does not state an etcd version".into();
        Self::parse(&log).ok_or(Error::Start { program: etcd.into(), cause, log })
    }

    fn parse(output: &str) -> Option<Self> {
        let version = output.lines().find_map(|line| line.strip_prefix("etcd Version:"))?;
        let mut numbers = version.trim().split(['.', '-', '+']).map(|number| number.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next()??, patch: numbers.next()?? })
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_lists_need_a_late_patch_of_old_series() {
        for (version, expected) in
            [("3.4.16", false), ("3.4.31", true), ("3.5.12", false), ("3.5.13", true), ("3.6.0-rc.1", true)]
        {
            let parsed = EtcdVersion::parse(&format!("etcd Version: {version}\nGit SHA: none\n")).unwrap();
            assert_eq!(parsed.supports_streaming_lists(), expected, "{version}");
        }
        assert_eq!(EtcdVersion::parse("etcd Version: three"), None);
    }
}
