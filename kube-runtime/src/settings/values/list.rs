//! Lists as people type them: in YAML or JSON, or plainly, with commas or one item to a line.
//!
//! In a plain list, quotes and comments mean what they do in YAML. An item in quotes may hold commas and `#`.

use super::{
    Invalid, document,
    node::{Node, is_null},
    scalar::refuse,
};

pub(super) fn parse(text: &str) -> Result<Node, Invalid> {
    if is_document(text) {
        // In `- #ops` and `[#ops]` too, YAML would see no item.
        let first_items = content_lines(text).filter_map(|line| line.strip_prefix(['-', '[']));
        first_items.map(str::trim_start).filter(|item| item.starts_with('#')).try_for_each(check_comment)?;
        return document::parse(text);
    }
    lines(text).filter(|line| line.starts_with('#')).try_for_each(check_comment)?;
    let mut items = Vec::new();
    for line in content_lines(text) {
        split_line(line, &mut items)?;
    }
    Ok(match &items[..] {
        [Node::Raw(only)] if is_null(only) => Node::Null,
        _ => Node::List(items),
    })
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).map(str::trim)
}

/// The lines that are neither blank nor comments.
fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    lines(text).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn is_document(text: &str) -> bool {
    let mut lines = content_lines(text);
    let Some(first) = lines.next() else { return false };
    if first.starts_with('[') {
        return !starts_with_bracketed_item(first, lines.next());
    }
    matches!(first.split_whitespace().next(), Some("-" | "---"))
}

/// Whether the opening bracket is part of an item, as in `[::1]:80` or `[a-z]+`, and so starts no YAML list.
///
/// That is so if the brackets hold a single word and the text goes on after them.
fn starts_with_bracketed_item(first_line: &str, second_line: Option<&str>) -> bool {
    let Some((inside, after)) = before_comment(first_line).split_once(']') else { return false };
    let is_word = inside.len() > 1 && !inside[1..].contains([',', ' ', '"', '\'', '[', '{']);
    let line_goes_on = !after.trim_matches([',', ']', ' ']).is_empty();
    let has_more_lines = second_line.is_some_and(|line| !matches!(line, "..." | "---"));
    is_word && (line_goes_on || has_more_lines)
}

fn split_line(line: &str, items: &mut Vec<Node>) -> Result<(), Invalid> {
    let mut rest = line;
    loop {
        let (item, after) = first_item(rest)?;
        items.extend(item);
        let Some(next) = after.strip_prefix(',') else { return Ok(()) };
        if starts_with_comment(next) {
            return check_comment(next.trim_start());
        }
        rest = next.trim_start();
    }
}

/// The item that `text` starts with, unless it is blank, and the text from the comma or comment that ends it.
fn first_item(text: &str) -> Result<(Option<Node>, &str), Invalid> {
    if !text.starts_with(['"', '\'']) {
        let (item, after) = text.split_at(item_length(text));
        let item = item.trim();
        return Ok(((!item.is_empty()).then(|| Node::from_text(item)), after));
    }
    let Some(quoted_length) = quoted_length(text) else {
        return Err(refuse(text, "has no closing quote"));
    };
    let (quoted, after_quote) = text.split_at(quoted_length);
    let (item, after) = text.split_at(quoted_length + item_length(after_quote));
    let item = item.trim_end();
    if item == quoted {
        Ok((Some(document::parse(quoted)?), after))
    } else if item.ends_with(['"', '\'']) {
        Err(refuse(item, "is ambiguous: put a comma between items"))
    } else {
        // The quotes are part of the item, as in `"Ann Lee" <ann@example.com>`.
        Ok((Some(Node::from_text(item)), after))
    }
}

/// The bytes up to the first comma or comment.
fn item_length(text: &str) -> usize {
    let up_to_comma = &text[..text.find(',').unwrap_or(text.len())];
    before_comment(up_to_comma).len()
}

/// The bytes of the quoted scalar that `text` starts with, both quotes included.
fn quoted_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let quote = *bytes.first()?;
    let mut position = 1;
    loop {
        match (quote, bytes.get(position..)?) {
            // An escape.
            (b'"', [b'\\', ..]) | (b'\'', [b'\'', b'\'', ..]) => position += 2,
            (_, [byte, ..]) if *byte == quote => return Some(position + 1),
            _ => position += 1,
        }
    }
}

/// A comment starts at a `#` that follows white space, so a URL keeps its fragment.
fn before_comment(text: &str) -> &str {
    let mut hashes = text.match_indices('#').map(|(position, _)| &text[..position]);
    hashes.find(|before| before.ends_with(char::is_whitespace)).unwrap_or(text)
}

fn starts_with_comment(text: &str) -> bool {
    text.starts_with(char::is_whitespace) && text.trim_start().starts_with('#')
}

/// Where an item could stand, `#ops` is as likely one as a comment.
fn check_comment(comment: &str) -> Result<(), Invalid> {
    if comment.trim_start_matches('#').starts_with(|next: char| !next.is_whitespace()) {
        return Err(refuse(
            comment,
            "is ambiguous: quote it if it is an item, or start a comment with \"# \"",
        ));
    }
    Ok(())
}
