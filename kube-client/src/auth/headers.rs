//! The headers that say who a request is from.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::error::{InvalidToken, InvalidUser};
use crate::entries::AuthInfo;

/// What must be escaped in the key of an extra attribute, which becomes part of a header's name.
const NOT_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// `name` is what errors call the token.
pub(super) fn bearer(name: &str, token: &str) -> Result<HeaderValue, InvalidToken> {
    match token.trim() {
        "" => Err(InvalidToken::Empty(name.to_owned())),
        token => sensitive(&format!("Bearer {token}"))
            .ok_or_else(|| InvalidToken::ControlCharacter(name.to_owned())),
    }
}

pub(crate) fn basic(user: &str, password: &str) -> HeaderValue {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    sensitive(&format!("Basic {encoded}")).expect("base64 is valid in a header")
}

/// The `Impersonate-*` headers for a user's `as` fields.
pub(crate) fn impersonation(user: &AuthInfo) -> Result<HeaderMap, InvalidUser> {
    let mut headers = HeaderMap::new();
    let mut add = |field: &'static str, name: &str, value: &str| {
        let unsendable = || InvalidUser::ImpersonationHeader(field);
        let name = HeaderName::try_from(format!("impersonate-{name}")).map_err(|_| unsendable())?;
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unsendable())?;
        headers.try_append(name, value).map_err(|_| unsendable())
    };
    for (field, name, value) in [("as", "user", &user.impersonate), ("as-uid", "uid", &user.impersonate_uid)]
    {
        if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
            add(field, name, value)?;
        }
    }
    for group in user.impersonate_groups.iter().flatten() {
        add("as-groups", "group", group)?;
    }
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        for value in values {
            add("as-user-extra", &format!("extra-{}", utf8_percent_encode(key, NOT_IN_NAMES)), value)?;
        }
    }
    if !headers.is_empty() && !headers.contains_key("impersonate-user") {
        return Err(InvalidUser::ImpersonationWithoutUser);
    }
    Ok(headers)
}
