//! Where a value is, for messages: `config.yaml at backends[0].port`.

use std::fmt::{self, Write};

#[derive(Clone, Copy)]
pub(super) enum Segment<'a> {
    Key(&'a str),
    Index(usize),
}

/// A key of the ConfigMap, then the fields and indexes that lead to a part of its value.
///
/// A path grows outwards as an error is returned, so the segments are stored in reverse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Path(Vec<String>);

impl Path {
    pub(super) fn prepend(&mut self, segment: Segment<'_>) {
        self.0.push(match segment {
            Segment::Key(key) => key.to_owned(),
            Segment::Index(index) => format!("[{index}]"),
        });
    }

    /// The ConfigMap's key.
    pub(super) fn key(&self) -> Option<&str> {
        self.0.last().map(String::as_str)
    }

    /// The innermost segment.
    pub(super) fn last(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    pub(super) fn is_whole_key(&self) -> bool {
        self.0.len() == 1
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, segment) in self.0.iter().rev().enumerate() {
            match depth {
                0 => {}
                1 => f.write_str(" at ")?,
                _ if segment.starts_with('[') => {}
                _ => f.write_char('.')?,
            }
            f.write_str(segment)?;
        }
        Ok(())
    }
}
