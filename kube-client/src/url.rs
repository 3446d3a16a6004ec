//! URLs of servers and proxies, which may hold a password and so are never quoted.

use http::{Uri, uri::InvalidUri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

pub(crate) const SERVER_SCHEMES: &[&str] = &["https", "http"];
pub(crate) const PROXY_SCHEMES: &[&str] = &["http", "https", "socks5", "socks5h"];

/// What may be typed in a path but not sent.
const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// A setting holds no usable URL.
#[derive(Debug, thiserror::Error)]
#[error("{setting} {problem}")]
pub(crate) struct UrlError {
    setting: &'static str,
    problem: UrlProblem,
}

#[derive(Debug, thiserror::Error)]
enum UrlProblem {
    #[error("must have one of the schemes {}", .0.join(", "))]
    Scheme(&'static [&'static str]),
    #[error("is not a URL: {0}")]
    Syntax(InvalidUri),
    #[error("has no host")]
    NoHost,
    #[error("has an invalid port")]
    InvalidPort,
}

/// Parses the URL in `setting`, which must have one of `schemes`. As in Go, a bare `host:port` means `http`.
pub(crate) fn parse(
    setting: &'static str,
    text: &str,
    schemes: &'static [&'static str],
) -> Result<Uri, UrlError> {
    let error = |problem| UrlError { setting, problem };
    let text = text.trim();
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = scheme.to_ascii_lowercase();
    if !schemes.contains(&scheme.as_str()) {
        return Err(error(UrlProblem::Scheme(schemes)));
    }
    let authority_end = rest.find(['/', '?', '#']).unwrap_or(rest.len());
    let (authority, path) = rest.split_at(authority_end);
    let encoded = format!("{scheme}://{authority}{}", utf8_percent_encode(path, UNSENDABLE));
    let url: Uri = encoded.parse().map_err(|cause| error(UrlProblem::Syntax(cause)))?;

    let host = url.host().filter(|host| !host.is_empty());
    let after_host =
        host.and_then(|host| host_and_port(&url).strip_prefix(host)).ok_or(error(UrlProblem::NoHost))?;
    // `Uri` accepts any text after the colon, and then reports that there is no port.
    let states_port = !matches!(after_host, "" | ":");
    if states_port && url.port().is_none() {
        return Err(error(UrlProblem::InvalidPort));
    }
    Ok(url)
}

/// The scheme, host, port and path of a URL, without its user, password and query.
pub(crate) fn without_secrets(url: &Uri) -> Uri {
    let builder = Uri::builder().scheme(url.scheme_str().unwrap_or("http")).authority(host_and_port(url));
    builder.path_and_query(url.path()).build().unwrap_or_default()
}

/// The user and password of a URL, decoded.
pub(crate) fn user_info(url: &Uri) -> Option<(String, String)> {
    let (info, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = info.split_once(':').unwrap_or((info, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

/// The host, without the brackets of an IPv6 address.
pub(crate) fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// The port, or the default one of the scheme.
pub(crate) fn port(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(match url.scheme_str() {
        Some("https") => 443,
        Some("socks5" | "socks5h") => 1080,
        _ => 80,
    })
}

fn host_and_port(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}
