//! Walks and prints the chain of an error's sources.

use std::{error::Error, fmt};

use crate::Status;

/// A chain is cut here, in case it is a cycle.
const MAX_LINKS: usize = 64;

/// `error`, and then each of its sources.
pub fn links<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&link| link.source()).take(MAX_LINKS)
}

/// The server's answers among `error` and its sources. A transparent wrapper hides the client's error from the chain,
/// but not the status behind it.
pub fn statuses<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a Status> {
    links(error)
        .filter_map(|link| link.downcast_ref::<Box<Status>>().map(AsRef::as_ref).or(link.downcast_ref()))
}

/// The text of a caught panic.
#[doc(hidden)]
pub fn panic_message(payload: &(dyn std::any::Any + Send)) -> String {
    let text = payload
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").to_owned()
}

/// Displays an error and its sources on one line.
///
/// Many errors quote their source in their own message. Such a source is not printed again.
#[derive(Clone, Copy, Debug)]
pub struct ErrorChain<'a>(pub &'a (dyn Error + 'static));

impl fmt::Display for ErrorChain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = self.0.to_string();
        for source in links(self.0).skip(1) {
            let cause = source.to_string();
            if line.is_empty() {
                line = cause;
            } else if !quotes(&line, &cause) {
                line = format!("{line}: {cause}");
            }
        }
        f.write_str(&line)
    }
}

/// Whether `line` holds `cause` as whole words. A short cause such as "no" is not quoted by "cannot".
fn quotes(line: &str, cause: &str) -> bool {
    line.match_indices(cause).any(|(start, _)| {
        let before = &line[..start];
        let after = &line[start + cause.len()..];
        !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Link(&'static str, #[source] Option<Box<dyn Error + Send + Sync>>);

    fn printed(messages: &[&'static str]) -> String {
        let wrap = |source, message: &&'static str| Some(Box::new(Link(message, source)) as _);
        let error = messages.iter().rev().fold(None, wrap).unwrap();
        ErrorChain(&*error).to_string()
    }

    #[test]
    fn each_cause_is_printed_once() {
        assert_eq!(printed(&["cannot save", "disk full"]), "cannot save: disk full");
        assert_eq!(printed(&["cannot save (disk full)", "disk full"]), "cannot save (disk full)");
        assert_eq!(printed(&["a: b", "b", "c"]), "a: b: c");
    }

    #[test]
    fn a_cause_that_is_only_part_of_a_word_is_kept() {
        assert_eq!(printed(&["cannot save", "no"]), "cannot save: no");
    }
}
