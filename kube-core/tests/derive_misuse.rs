//! Where the derive macros point when they are misused.
//!
//! The macros' source is compiled into this test, where spans know their text and position. As a
//! dependency of the macro crate's own tests, `span-locations` would reach every other macro too.

#[path = "../derive/src/expand/mod.rs"]
mod expand;

/// Expects an error that holds `message` and covers exactly the text between `«` and `»`.
#[track_caller]
fn fails(
    derive: fn(proc_macro2::TokenStream, syn::Path) -> syn::Result<proc_macro2::TokenStream>,
    marked: &str,
    message: &str,
) {
    let source = marked.replace(['«', '»'], "");
    let error = derive(source.parse().expect(marked), syn::parse_quote!(::kube_core)).expect_err(marked);
    let range = error.span().byte_range();
    assert_eq!(
        format!("{}«{}»{}", &source[..range.start], &source[range.clone()], &source[range.end..]),
        marked
    );
    assert!(error.to_string().contains(message), "{marked}: {error}");
}

#[test]
fn a_bad_option_is_pointed_at() {
    for (option, message) in [
        ("«namespace»", "unknown option `namespace`; expected one of: group,"),
        (r#"«kind» = "Other""#, "`kind` is given twice"),
        ("«plural»", r#"expected `plural = ".."`"#),
        ("plural = «3»", "expected string literal"),
        (r#"plural = «"Foos"»"#, "lower-case"),
        (r#"shortname = «"a/b"»"#, "lower-case"),
        (r#"status = «"not a type"»"#, "unexpected token"),
        (r#"root = «"FooSpec"»"#, "would be named `FooSpec` too"),
        (r#"served = «"no"»"#, "expected boolean"),
        (r#"schema = «"auto"»"#, "derived, manual, disabled"),
        (r#"«label("key")»"#, r#"label("key", "value")"#),
        (r#"crates(«tokio» = "x")"#, "unknown option `tokio`"),
        ("«validation»", "expected `validation ="),
        (r#"printcolumn = «"{"»"#, "invalid JSON"),
        (r##"printcolumn = «r#"{"name":"A","type":"string"}"#»"##, "missing key `jsonPath`"),
        (r##"printcolumn = «r#"{"path":".a"}"#»"##, "unknown key `path`"),
        (r#"printcolumn(name = "A", type_ = «"text"», json_path = ".a")"#, "string, integer"),
        (r#"printcolumn(name = "A", «name» = "B")"#, "given twice"),
        (r#"printcolumn(priority = «"high"»)"#, "an integer"),
        (r#"«scale»(spec_replicas_path = ".spec.n")"#, "missing `status_replicas_path`"),
        (r#"scale(spec_replicas_path = «"spec.n"»)"#, "starts with `.spec.`"),
    ] {
        let item = format!(
            r#"#[kube(group = "a.io", version = "v1", kind = "Foo")] #[kube({option})] struct FooSpec;"#
        );
        fails(expand::custom_resource, &item, message);
    }
}

#[test]
fn a_bad_name_or_item_is_pointed_at() {
    for (item, message) in [
        (r#"#[kube(group = "a.io", kind = "Foo")] struct «FooSpec»;"#, "missing `#[kube(version"),
        (r#"#[kube(group = «"A.io/v1"»)] struct FooSpec;"#, "DNS name"),
        (r#"#[kube(kind = «"Foo Bar"»)] struct FooSpec;"#, "letters and digits"),
        (
            r#"#[kube(group = "a.io", version = "v1", kind = «"Foo"»)] struct Foo;"#,
            "rename this type to `FooSpec`",
        ),
        (r#"#[kube(group = "a.io", version = "v1", kind = «"Foo-Bar"»)] struct Spec;"#, "`root"),
        ("struct FooSpec«<T>»(T);", "cannot be generic"),
        ("«union» FooSpec { a: u8 }", "a struct or an enum"),
    ] {
        fails(expand::custom_resource, item, message);
    }
}

#[test]
fn a_misplaced_rule_is_pointed_at() {
    for (item, message) in [
        ("#[x_kube(«immutable»)] struct A { a: u8 }", "expected one of: validation, merge_strategy, crates"),
        (r#"struct A { #[x_kube(«rule» = "self > 0")] a: u8 }"#, "validation, merge_strategy, immutable"),
        ("struct A { #[x_kube(immutable, «immutable»)] a: u8 }", "given twice"),
        ("struct A { #[serde(flatten)] #[x_kube(«immutable»)] b: B }", "a flattened field"),
        (r#"enum A { #[«x_kube»(validation = "true")] B }"#, "put `x_kube` on its fields"),
        ("struct A(u8, #[«x_kube»(immutable)] u8);", "name the fields"),
        ("«union» A { a: u8 }", "a struct or an enum"),
    ] {
        fails(expand::kube_schema, item, message);
    }
}

#[test]
fn a_bad_resource_is_pointed_at() {
    for (item, message) in [
        ("struct «View» { metadata: ObjectMeta }", "missing `#[resource(inherit"),
        ("#[resource(«inherits» = Pod)] struct View;", "unknown option"),
        ("#[resource(inherit = Pod)] struct «View» { meta: ObjectMeta }", "a field `metadata"),
        ("#[resource(inherit = Pod)] enum «View» {}", "expected a struct"),
    ] {
        fails(expand::resource, item, message);
    }
}
