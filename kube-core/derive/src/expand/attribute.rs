//! Reading single options of an attribute.

use quote::ToTokens;
use syn::{
    Error, Expr, LitBool, LitStr, Path, Result, Token, meta::ParseNestedMeta, parenthesized, parse::Parse,
};

pub(super) fn name(meta: &ParseNestedMeta<'_>) -> String {
    meta.path.to_token_stream().to_string()
}

pub(super) fn unknown(meta: &ParseNestedMeta<'_>, expected: &str) -> Error {
    Error::new_spanned(&meta.path, format!("unknown option `{}`; expected one of: {expected}", name(meta)))
}

pub(super) fn repeated(meta: &ParseNestedMeta<'_>) -> Error {
    Error::new_spanned(&meta.path, format!("`{}` is given twice", name(meta)))
}

/// Stores the value of an option that may be given only once.
pub(super) fn once<T>(slot: &mut Option<T>, meta: &ParseNestedMeta<'_>, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(repeated(meta)),
    }
}

/// `option = "text"`
pub(super) fn text(meta: &ParseNestedMeta<'_>) -> Result<LitStr> {
    value(meta)?.parse()
}

/// `option = "Code"` or `option = Code`
pub(super) fn code<T: Parse>(meta: &ParseNestedMeta<'_>) -> Result<T> {
    let input = value(meta)?;
    if !input.peek(LitStr) {
        return input.parse();
    }
    let quoted: LitStr = input.parse()?;
    quoted.parse().map_err(|error| Error::new(quoted.span(), error))
}

/// `option = any(Rust).expression`
pub(super) fn expression(meta: &ParseNestedMeta<'_>) -> Result<Expr> {
    value(meta)?.parse()
}

/// `option` or `option = false`
pub(super) fn flag(meta: &ParseNestedMeta<'_>) -> Result<bool> {
    Ok(!has_value(meta) || meta.value()?.parse::<LitBool>()?.value)
}

/// `option("key", "value")`
pub(super) fn pair(meta: &ParseNestedMeta<'_>) -> Result<(String, String)> {
    let inner;
    parenthesized!(inner in meta.input);
    let texts = inner.parse_terminated(<LitStr as Parse>::parse, Token![,])?;
    match texts.iter().collect::<Vec<_>>()[..] {
        [key, value] => Ok((key.value(), value.value())),
        _ => Err(meta.error(format!(r#"expected `{}("key", "value")`"#, name(meta)))),
    }
}

pub(super) fn has_value(meta: &ParseNestedMeta<'_>) -> bool {
    meta.input.peek(Token![=])
}

fn value<'a>(meta: &ParseNestedMeta<'a>) -> Result<syn::parse::ParseStream<'a>> {
    let needs_value = |_| Error::new_spanned(&meta.path, format!(r#"expected `{} = ".."`"#, name(meta)));
    meta.value().map_err(needs_value)
}

/// `crates(kube_core = "path")`. Generated code reaches the other crates through that one.
pub(super) fn crates(kube_core: &mut Option<Path>, meta: &ParseNestedMeta<'_>) -> Result<()> {
    meta.parse_nested_meta(|meta| match name(&meta).as_str() {
        "kube_core" => once(kube_core, &meta, code(&meta)?),
        "k8s_openapi" | "schemars" | "serde" | "serde_json" | "std" => code::<Path>(&meta).map(drop),
        _ => Err(unknown(&meta, "kube_core, k8s_openapi, schemars, serde, serde_json, std")),
    })
}
