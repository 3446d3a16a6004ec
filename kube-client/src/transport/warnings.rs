//! The server's `Warning` headers, such as those about deprecated APIs and unknown fields.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
};

use clru::CLruCache;
use http::{HeaderMap, header::WARNING};
use parking_lot::Mutex;

use crate::secret_data::Secrecy;

/// How many different warnings are remembered. One that has been forgotten is logged again.
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(super) struct WarningLog {
    hasher: RandomState,
    /// The hashes of the warnings that have been logged.
    seen: Mutex<CLruCache<u64, ()>>,
}

impl Default for WarningLog {
    fn default() -> Self {
        Self { hasher: RandomState::new(), seen: Mutex::new(CLruCache::new(MAX_REMEMBERED)) }
    }
}

impl WarningLog {
    pub(super) fn log(&self, headers: &HeaderMap, secrecy: Secrecy) {
        for header in headers.get_all(WARNING) {
            for text in parse(&String::from_utf8_lossy(header.as_bytes())) {
                let text = secrecy.clean_warning(&text);
                if self.is_new(text) {
                    tracing::warn!(target: "kube_client::warning", "{text}");
                }
            }
        }
    }

    fn is_new(&self, text: &str) -> bool {
        self.seen.lock().put(self.hasher.hash_one(text), ()).is_none()
    }
}

/// The texts of a header such as `299 - "one", 299 - "two"`. Other codes come from caches, not from Kubernetes.
fn parse(header: &str) -> Vec<String> {
    let mut texts = Vec::new();
    let mut rest = header;
    while let Some((prefix, quoted)) = rest.split_once('"') {
        let mut characters = quoted.chars();
        let mut text = String::new();
        while let Some(character) = characters.next().filter(|&character| character != '"') {
            let character = if character == '\\' { characters.next() } else { Some(character) };
            text.extend(character.filter(|character| !character.is_control()));
        }
        if prefix.trim_start_matches([',', ' ']).starts_with("299 ") && !text.is_empty() {
            texts.push(text);
        }
        rest = characters.as_str();
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_split_and_unquoted() {
        let header = r#"299 - "field \"a, b\"" "Sat, 25 Aug 2012", 110 cache "stale", 299 - "cut \"#;
        assert_eq!(parse(header), [r#"field "a, b""#, "cut "]);
        assert!(parse("299 - unquoted").is_empty());
    }

    #[test]
    fn memory_is_bounded() {
        let warnings = WarningLog::default();
        for number in 0..3 * MAX_REMEMBERED.get() {
            assert!(warnings.is_new(&number.to_string()));
            assert!(!warnings.is_new(&number.to_string()));
            assert!(warnings.seen.lock().len() <= MAX_REMEMBERED.get());
        }
    }
}
