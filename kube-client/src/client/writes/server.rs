//! Which clients reach the same cluster.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{Config, config::AuthInfo};

/// Is the same for clients that are known to reach the same cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServerId(Source);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Source {
    Config(u64),
    Service(u64),
}

impl ServerId {
    /// The address is not enough: a gateway may choose the cluster by a header, or by the credentials.
    pub(crate) fn of_config(config: &Config) -> Self {
        // The random key keeps the hash from saying anything of the credentials.
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let credentials = AuthInfo {
            impersonate: None,
            impersonate_uid: None,
            impersonate_groups: None,
            impersonate_user_extra: None,
            ..config.auth_info.clone()
        };
        let Ok(credentials) = serde_json::to_value(credentials) else { return Self::unique() };
        let route = (&config.cluster_url, &config.proxy_url, &config.tls_server_name, &config.headers);
        Self(Source::Config(HASHER.hash_one((route, credentials))))
    }

    /// For a stack of the program's own, which may send a request anywhere.
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Source::Service(NEXT.fetch_add(1, Ordering::Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(url: &'static str, token: &str, impersonated: Option<&str>) -> ServerId {
        let mut config = Config::new(http::Uri::from_static(url));
        config.auth_info.token = Some(token.into());
        config.auth_info.impersonate = impersonated.map(str::to_owned);
        ServerId::of_config(&config)
    }

    #[test]
    fn the_address_and_the_credentials_name_a_cluster() {
        let first = id("https://east.test", "a", None);
        assert_eq!(first, id("https://east.test", "a", Some("tenant")));
        assert_ne!(first, id("https://west.test", "a", None));
        assert_ne!(first, id("https://east.test", "b", None));
    }
}
