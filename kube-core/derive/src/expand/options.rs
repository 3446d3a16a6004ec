//! `#[kube(..)]`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use syn::{Attribute, Error, Expr, Ident, LitBool, LitStr, Meta, Path, Result, Type, meta::ParseNestedMeta};

use super::{
    attribute::{self, code, flag, has_value, once, pair, text},
    definition,
};

const KNOWN: &str = "group, version, kind, namespaced, singular, plural, root, status, scale, printcolumn, \
    shortname, category, selectable, served, storage, deprecated, annotation, label, doc, derive, attr, schema, \
    validation, no_spec, crates";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SchemaMode {
    Derived,
    Manual,
    Disabled,
}

/// The options as they were written.
#[derive(Default)]
pub(super) struct Options {
    group: Option<LitStr>,
    version: Option<LitStr>,
    kind: Option<LitStr>,
    singular: Option<LitStr>,
    plural: Option<LitStr>,
    root: Option<Ident>,
    scale: Option<Value>,
    columns: Vec<Value>,
    categories: Vec<String>,
    selectable: Vec<Value>,
    served: Option<bool>,
    storage: Option<bool>,
    /// Whether the version is deprecated, and the warning.
    deprecated: Option<(bool, Option<String>)>,
    annotations: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    pub(super) namespaced: Option<bool>,
    pub(super) no_spec: Option<bool>,
    pub(super) status: Option<Type>,
    pub(super) shortnames: Vec<String>,
    pub(super) doc: Option<LitStr>,
    pub(super) derives: Vec<Path>,
    pub(super) attributes: Vec<Meta>,
    pub(super) schema: Option<SchemaMode>,
    pub(super) rules: Vec<Expr>,
    pub(super) kube_core: Option<Path>,
}

/// What the kind is called, with defaults filled in.
pub(super) struct Names {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) plural: String,
    pub(super) crd: String,
    pub(super) root: Ident,
    singular: String,
}

impl Options {
    pub(super) fn parse(attributes: &[Attribute]) -> Result<Self> {
        let mut options = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("kube")) {
            attribute.parse_nested_meta(|meta| options.read(&meta))?;
        }
        Ok(options)
    }

    fn read(&mut self, meta: &ParseNestedMeta<'_>) -> Result<()> {
        match attribute::name(meta).as_str() {
            "group" => once(&mut self.group, meta, group(text(meta)?)?)?,
            "version" => once(&mut self.version, meta, label(text(meta)?)?)?,
            "kind" => once(&mut self.kind, meta, kind(text(meta)?)?)?,
            "singular" => once(&mut self.singular, meta, label(text(meta)?)?)?,
            "plural" => once(&mut self.plural, meta, label(text(meta)?)?)?,
            "root" => once(&mut self.root, meta, code(meta)?)?,
            "namespaced" => once(&mut self.namespaced, meta, flag(meta)?)?,
            "no_spec" => once(&mut self.no_spec, meta, flag(meta)?)?,
            "status" => once(&mut self.status, meta, code(meta)?)?,
            "scale" => once(&mut self.scale, meta, definition::object(meta, definition::SCALE)?)?,
            "printcolumn" => self.columns.push(definition::object(meta, definition::COLUMN)?),
            "shortname" => self.shortnames.push(label(text(meta)?)?.value()),
            "category" => self.categories.push(label(text(meta)?)?.value()),
            "selectable" => self.selectable.push(json!({ "jsonPath": text(meta)?.value() })),
            "served" => once(&mut self.served, meta, flag(meta)?)?,
            "storage" => once(&mut self.storage, meta, flag(meta)?)?,
            "deprecated" if has_value(meta) && !meta.input.peek2(LitBool) => {
                once(&mut self.deprecated, meta, (true, Some(text(meta)?.value())))?;
            }
            "deprecated" => once(&mut self.deprecated, meta, (flag(meta)?, None))?,
            "annotation" => self.annotations.extend([pair(meta)?]),
            "label" => self.labels.extend([pair(meta)?]),
            "doc" => once(&mut self.doc, meta, text(meta)?)?,
            "derive" => self.derives.push(code(meta)?),
            "attr" => self.attributes.push(code(meta)?),
            "schema" => once(&mut self.schema, meta, schema_mode(&text(meta)?)?)?,
            "crates" => attribute::crates(&mut self.kube_core, meta)?,
            "validation" => self.rules.push(attribute::expression(meta)?),
            _ => return Err(attribute::unknown(meta, KNOWN)),
        }
        Ok(())
    }

    pub(super) fn names(&self, spec: &Ident) -> Result<Names> {
        let required = |given: &Option<LitStr>, name| {
            given
                .clone()
                .ok_or_else(|| Error::new(spec.span(), format!(r#"missing `#[kube({name} = "..")]`"#)))
        };
        let group = required(&self.group, "group")?.value();
        let version = required(&self.version, "version")?.value();
        let kind = required(&self.kind, "kind")?;
        let root = self.root.clone().map_or_else(|| kind.parse(), Ok).map_err(|_| {
            Error::new(kind.span(), r#"this kind is no Rust name; name the struct with `root = ".."`"#)
        })?;
        if root == *spec {
            let advice =
                format!("the generated struct would be named `{root}` too; rename this type to `{root}Spec`");
            return Err(Error::new(root.span(), advice));
        }
        let kind = kind.value();
        let singular = self.singular.as_ref().map_or_else(|| kind.to_ascii_lowercase(), LitStr::value);
        let plural = self.plural.as_ref().map_or_else(|| pluralize(&singular), LitStr::value);
        let api_version = if group.is_empty() { version.clone() } else { format!("{group}/{version}") };
        Ok(Names {
            crd: format!("{plural}.{group}"),
            group,
            version,
            api_version,
            kind,
            plural,
            root,
            singular,
        })
    }

    /// The CRD without its schema.
    pub(super) fn definition(&self, names: &Names) -> Value {
        let (deprecated, warning) = self.deprecated.clone().unwrap_or_default();
        let mut definition = json!({
            "metadata": { "name": names.crd, "annotations": self.annotations, "labels": self.labels },
            "spec": {
                "group": names.group,
                "scope": if self.namespaced == Some(true) { "Namespaced" } else { "Cluster" },
                "names": {
                    "kind": names.kind,
                    "singular": names.singular,
                    "plural": names.plural,
                    "shortNames": self.shortnames,
                    "categories": self.categories,
                },
                "versions": [{
                    "name": names.version,
                    "served": self.served.unwrap_or(true),
                    "storage": self.storage.unwrap_or(true),
                    "deprecated": deprecated.then_some(true),
                    "deprecationWarning": warning,
                    "additionalPrinterColumns": self.columns,
                    "selectableFields": self.selectable,
                    "subresources": { "status": self.status.as_ref().map(|_| json!({})), "scale": self.scale },
                }],
            },
        });
        // The server leaves out empty lists and maps, so leave them out here too.
        for parent in ["/metadata", "/spec/names", "/spec/versions/0"] {
            if let Some(Value::Object(fields)) = definition.pointer_mut(parent) {
                fields.retain(|_, value| *value != json!([]) && *value != json!({}));
            }
        }
        definition
    }
}

fn pluralize(singular: &str) -> String {
    match singular.as_bytes() {
        [.., b's' | b'x' | b'z'] | [.., b'c' | b's', b'h'] => format!("{singular}es"),
        [.., before, b'y'] if !b"aeiou".contains(before) => format!("{}ies", &singular[..singular.len() - 1]),
        _ => format!("{singular}s"),
    }
}

fn schema_mode(text: &LitStr) -> Result<SchemaMode> {
    match text.value().as_str() {
        "derived" => Ok(SchemaMode::Derived),
        "manual" => Ok(SchemaMode::Manual),
        "disabled" => Ok(SchemaMode::Disabled),
        _ => Err(Error::new(text.span(), "expected one of: derived, manual, disabled")),
    }
}

fn is_dns_part(part: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !part.is_empty() && part.bytes().all(allowed) && !part.starts_with('-') && !part.ends_with('-')
}

fn is_label(name: &str) -> bool {
    is_dns_part(name) && name.len() <= 63 && name.starts_with(|first: char| first.is_ascii_lowercase())
}

fn checked(text: LitStr, valid: bool, expected: &str) -> Result<LitStr> {
    if valid { Ok(text) } else { Err(Error::new(text.span(), format!("expected {expected}"))) }
}

fn label(text: LitStr) -> Result<LitStr> {
    let valid = is_label(&text.value());
    checked(text, valid, "at most 63 lower-case letters, digits and inner hyphens, starting with a letter")
}

fn kind(text: LitStr) -> Result<LitStr> {
    let valid = is_label(&text.value().to_ascii_lowercase());
    checked(text, valid, "at most 63 letters and digits, starting with a letter, such as `CronTab`")
}

/// A CRD's group needs a dot too, but the macro also serves to describe built-in kinds.
fn group(text: LitStr) -> Result<LitStr> {
    let name = text.value();
    checked(
        text,
        name.is_empty() || name.split('.').all(is_dns_part),
        "a lower-case DNS name, such as `example.com`",
    )
}
