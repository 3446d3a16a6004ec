//! Builds and rewrites expressions of CEL.

/// Field names that CEL reads as something else.
const RESERVED_WORDS: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

/// `has` tests only the last field of a path, and fails if an earlier one is missing.
pub(super) fn has_all(variable: &str, path: &[String]) -> String {
    let tests = (1..=path.len()).map(|length| format!("has({})", select(variable, &path[..length])));
    tests.collect::<Vec<_>>().join(" && ")
}

pub(super) fn select(variable: &str, path: &[String]) -> String {
    path.iter().fold(variable.to_owned(), |parent, name| format!("{parent}.{}", identifier(name)))
}

/// The name under which Kubernetes shows a field to CEL.
pub(super) fn identifier(name: &str) -> String {
    if RESERVED_WORDS.contains(&name) {
        return format!("__{name}__");
    }
    name.replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__")
        .replace('/', "__slash__")
}

pub(super) fn path_segment(name: &str) -> String {
    if name.contains('.') { format!("['{name}']") } else { format!(".{name}") }
}

pub(super) fn mentions(expression: &str, variable: &str) -> bool {
    rebind(expression, variable, "") != expression
}

/// `expression` with `replacement` for each use of `variable`. Strings, and fields of that name, stay.
pub(super) fn rebind(expression: &str, variable: &str, replacement: &str) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let (mut result, mut rest) = (String::new(), expression);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => string_length(rest, result.ends_with(['r', 'R'])),
            _ if is_in_word(first) => rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        let is_use = token == variable && !result.trim_end().ends_with('.');
        result.push_str(if is_use { replacement } else { token });
        rest = after;
    }
    result
}

/// The bytes of the string literal that `text` starts with, its quotes included.
fn string_length(text: &str, is_raw: bool) -> usize {
    let quote = ["\"\"\"", "'''"].into_iter().find(|quote| text.starts_with(quote)).unwrap_or(&text[..1]);
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((position, character)) = characters.next() {
        if text[position..].starts_with(quote) {
            return position + quote.len();
        }
        if character == '\\' && !is_raw {
            characters.next();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::rebind;

    #[test]
    fn only_uses_of_the_variable_are_rebound() {
        let expression = r#"self.self == 'self \' self' && r'\' + self != """é " self""" && myself"#;
        let expected = r#"a.b.self == 'self \' self' && r'\' + a.b != """é " self""" && myself"#;
        assert_eq!(rebind(expression, "self", "a.b"), expected);
    }
}
