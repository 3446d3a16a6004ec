//! Finds the end of a JSON value without parsing it.

use std::ops::Range;

use super::skim::{Cursor, skim};

/// What the scan noted about an object. Ranges count from its first byte.
#[derive(Clone, Debug, Default)]
pub(in crate::decode) struct Marks {
    /// The value of the top-level `metadata`.
    pub(super) metadata: Option<Range<usize>>,
    /// The `managedFields` member inside that value, with one adjoining comma.
    pub(super) managed_fields: Option<Range<usize>>,
    /// The most brackets that were open at once.
    pub(super) depth: usize,
}

impl Marks {
    /// Scans an object that has arrived in full.
    pub(in crate::decode) fn of(bytes: &[u8]) -> Self {
        Scanner::default().scan(bytes).map(|(_, marks)| marks).unwrap_or_default()
    }
}

/// Follows only strings and brackets, in constant memory, and leaves all other syntax for serde to judge.
#[derive(Default)]
pub(super) struct Scanner {
    position: usize,
    depth: usize,
    in_string: bool,
    /// The latest string, with its quotes. At a colon, it is the key.
    string: Range<usize>,
    /// Set from the colon after the top-level `metadata` until its value closes.
    metadata: Option<OpenMetadata>,
    marks: Marks,
}

#[derive(Default)]
struct OpenMetadata {
    start: usize,
    last_comma: Option<usize>,
    /// Where the `managedFields` member began, while the scan is inside it.
    cut_start: Option<usize>,
    cut: Option<Range<usize>>,
}

impl Scanner {
    /// Resumes the scan of the value that `input` starts with. Once it is complete, gives its length and resets.
    pub(super) fn scan(&mut self, input: &[u8]) -> Option<(usize, Marks)> {
        let (mut at, mut depth) = (self.position, self.depth);
        let mut in_string = self.in_string;
        let end = loop {
            // Only the members of the top level and of its metadata are of interest.
            let floor = 2 + usize::from(self.metadata.is_some());
            if depth >= floor {
                let from = Cursor { at, depth, deepest: self.marks.depth, in_string };
                Cursor { at, depth, deepest: self.marks.depth, in_string } = skim(input, from, floor);
            }
            if in_string {
                match string_end(input, at) {
                    Ok(end) => (at, self.string.end, in_string) = (end, end, false),
                    Err(resume) => {
                        at = resume;
                        break None;
                    }
                }
                if depth == 0 {
                    break Some(at);
                }
            }
            let Some(&byte) = input.get(at) else { break None };
            match byte {
                b'"' => (in_string, self.string.start) = (true, at),
                b'{' | b'[' => {
                    depth += 1;
                    self.marks.depth = self.marks.depth.max(depth);
                }
                // A number or a literal ends where its container goes on.
                b'}' | b']' | b',' if depth == 0 => break Some(at),
                b'}' | b']' => {
                    depth -= 1;
                    // Skimming does not note strings, and must not change the outcome.
                    self.string = 0..0;
                    match depth {
                        0 => break Some(at + 1),
                        1 => self.close_member(at),
                        _ => {}
                    }
                }
                b':' | b',' if depth <= 2 => self.separator(input, at, depth),
                _ => {}
            }
            at += 1;
        };
        (self.position, self.depth, self.in_string) = (at, depth, in_string);
        end.map(|end| (end, std::mem::take(self).marks))
    }

    fn separator(&mut self, input: &[u8], at: usize, depth: usize) {
        let after_key = |key: &[u8]| input[at] == b':' && input.get(self.string.clone()) == Some(key);
        if depth == 1 {
            let open = OpenMetadata { start: at + 1, ..OpenMetadata::default() };
            self.metadata = after_key(b"\"metadata\"").then_some(open);
        } else if let Some(open) = &mut self.metadata {
            if input[at] == b',' {
                open.last_comma = Some(at);
                if let Some(start) = open.cut_start.take() {
                    open.cut = Some(start..at + 1);
                }
            } else if after_key(b"\"managedFields\"") {
                open.cut_start = Some(self.string.start);
            }
        }
    }

    fn close_member(&mut self, at: usize) {
        let Some(open) = self.metadata.take() else { return };
        let as_last_member = open.cut_start.map(|start| open.last_comma.unwrap_or(start)..at);
        self.marks.metadata = Some(open.start..at + 1);
        self.marks.managed_fields = as_last_member.or(open.cut);
    }
}

/// The offset after the closing quote, or else the offset at which to resume.
#[inline]
fn string_end(input: &[u8], mut at: usize) -> Result<usize, usize> {
    loop {
        let rest = input.get(at..).ok_or(at)?;
        let found = quote_or_backslash(rest).ok_or(input.len())?;
        if rest[found] == b'"' {
            return Ok(at + found + 1);
        }
        at += found + 2;
    }
}

#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // The lowest set bit marks the first byte of `word` that equals `byte`.
    let matches = |word: u64, byte: u8| {
        let difference = word ^ (ONES * u64::from(byte));
        difference.wrapping_sub(ONES) & !difference & (ONES << 7)
    };
    // Most strings are short keys, which end before a call to memchr would have paid off.
    let mut at = 0;
    while at < 24 {
        let Some(word) = bytes[at..].first_chunk() else { break };
        let word = u64::from_le_bytes(*word);
        let hits = matches(word, b'"') | matches(word, b'\\');
        if hits != 0 {
            return Some(at + hits.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr::memchr2(b'"', b'\\', &bytes[at..]).map(|found| at + found)
}
