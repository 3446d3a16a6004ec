//! What is derived from the key of `create_once`. All of it is a stored format.

use kube_client::core::ApiResource;
use ring::digest::{SHA256, digest};

/// A CronJob's or a StatefulSet's name must leave room for the suffixes of what is made from it.
const LONGEST_DERIVED_NAME: usize = 52;
const NAME_HASH_DIGITS: usize = 10;
const KEY_HASH_DIGITS: usize = 32;
const KEY_ID_DIGITS: usize = 12;

/// The value of the label [`KEY`](super::marks::KEY). A key may be any text, which a label's value may not.
pub(super) fn key_label(key: &str) -> String {
    sha256_hex(key, KEY_HASH_DIGITS)
}

/// What stands for a key in the owner's record. A key counts once for each cluster, kind and namespace. The owner's own
/// cluster and namespace are `None`.
pub(super) fn key_id(
    cluster: Option<&str>,
    kind: &ApiResource,
    namespace: Option<&str>,
    label: &str,
) -> String {
    let (cluster, namespace) = (cluster.unwrap_or_default(), namespace.unwrap_or_default());
    sha256_hex(&format!("{cluster}/{}/{}/{namespace}/{label}", kind.group, kind.plural), KEY_ID_DIGITS)
}

/// The name of a child that is made once and has none of its own. A prefix that is valid for the kind stays as it is.
pub(super) fn derived_name(kind: &ApiResource, prefix: &str, owner_uid: &str, key: &str) -> String {
    let rule = NameRule::of(kind);
    let mut prefix = shortened(prefix).to_owned();
    if !rule.allows(&prefix) {
        let plain = prefix.to_ascii_lowercase().replace(|letter| !is_plain(letter), "-");
        let plain = plain.trim_matches('-');
        prefix = match rule.allows(plain) {
            true => plain.to_owned(),
            false => shortened(&format!("{}-{plain}", kind.kind.to_ascii_lowercase())).to_owned(),
        };
    }
    format!("{prefix}-{}", sha256_hex(&format!("{owner_uid}/{key}"), NAME_HASH_DIGITS))
}

fn shortened(prefix: &str) -> &str {
    let room = LONGEST_DERIVED_NAME - NAME_HASH_DIGITS - 1;
    prefix[..prefix.floor_char_boundary(room)].trim_end_matches(['-', '.'])
}

#[derive(Clone, Copy)]
enum NameRule {
    /// RFC 1035: a DNS label that begins with a letter.
    Host,
    /// RFC 1123.
    Label,
    Subdomain,
    PathSegment,
}

impl NameRule {
    fn of(kind: &ApiResource) -> Self {
        match (&*kind.group, &*kind.plural) {
            ("", "services") => Self::Host,
            ("", "namespaces") | ("apps", "statefulsets") => Self::Label,
            ("rbac.authorization.k8s.io", _) => Self::PathSegment,
            _ => Self::Subdomain,
        }
    }

    fn allows(self, name: &str) -> bool {
        let is_label = |text: &str| {
            text.starts_with(is_plain)
                && text.ends_with(is_plain)
                && text.chars().all(|letter| is_plain(letter) || letter == '-')
        };
        match self {
            Self::Host => is_label(name) && name.starts_with(|letter: char| letter.is_ascii_lowercase()),
            Self::Label => is_label(name),
            Self::Subdomain => name.split('.').all(is_label),
            Self::PathSegment => !name.contains(['/', '%']),
        }
    }
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_lowercase() || letter.is_ascii_digit()
}

fn sha256_hex(text: &str, digits: usize) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref().iter().take(digits / 2).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        core::v1::{Namespace, Secret, Service},
        rbac::v1::Role,
    };

    use super::*;

    /// These texts are in users' clusters. If one changed, every child that is made once would be made again.
    #[test]
    fn the_stored_hashes_stay() {
        let (secret, label) = (ApiResource::erase::<Secret>(&()), key_label("password"));
        assert_eq!(label, "5e884898da28047151d0e56f8dc62927");
        assert_eq!(derived_name(&secret, "shop-", "u-1", "nightly"), "shop-8616ac4af4");
        assert_eq!(key_id(None, &secret, Some("shop"), &label), "e66c26fc28e2");
    }

    #[test]
    fn a_derived_name_is_short_and_well_formed() {
        let secret = ApiResource::erase::<Secret>(&());
        let name = derived_name(&secret, &format!("{}.rest", "a".repeat(40)), "u-1", "any text / at all");
        assert_eq!((name.len(), &name[39..41]), (51, "a-"));
    }

    #[test]
    fn a_prefix_changes_only_where_the_kind_would_refuse_it() {
        for (kind, prefix, expected) in [
            (ApiResource::erase::<Secret>(&()), "shop-v1.2", "shop-v1.2"),
            (ApiResource::erase::<Secret>(&()), "system:Shop", "system-shop"),
            (ApiResource::erase::<Secret>(&()), "日本", "secret"),
            (ApiResource::erase::<Role>(&()), "system:Shop", "system:Shop"),
            (ApiResource::erase::<Namespace>(&()), "1.shop", "1-shop"),
            (ApiResource::erase::<Service>(&()), "shop-v1.2", "shop-v1-2"),
            (ApiResource::erase::<Service>(&()), "1.shop", "service-1-shop"),
        ] {
            assert_eq!(derived_name(&kind, prefix, "u-1", "nightly"), format!("{expected}-8616ac4af4"));
        }
    }
}
