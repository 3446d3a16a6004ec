//! Keeps names inside their own segment of a URL path.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_decode_str, utf8_percent_encode};

use crate::request_error::Error;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

pub(crate) fn encode(segment: &str) -> PercentEncode<'_> {
    utf8_percent_encode(segment, ESCAPED)
}

/// Refuses text that the server, or a proxy before it, would take for another path.
pub(crate) fn check_segment(what: &str, segment: &str) -> Result<(), Error> {
    let problem = match segment {
        "" => "is empty",
        "." | ".." => "would address another path",
        _ if segment.contains(['/', '%']) => "may not hold '/' or '%'",
        _ => return Ok(()),
    };
    Err(Error::Validation(format!("the {what} {segment:?} {problem}")))
}

/// Checks a collection's path, which [`Resource::url_path`](crate::Resource::url_path) encodes but cannot refuse.
pub(crate) fn check_collection(path: &str) -> Result<(), Error> {
    let Some(relative) = path.strip_prefix('/').filter(|rest| !rest.contains(['?', '#'])) else {
        return Err(Error::Validation(format!(
            "the path {path:?} must start with '/' and hold no '?' or '#'"
        )));
    };
    let mut what = "path segment";
    for segment in relative.split('/') {
        check_segment(what, &percent_decode_str(segment).decode_utf8_lossy())?;
        what = if segment == "namespaces" { "namespace" } else { "path segment" };
    }
    Ok(())
}
