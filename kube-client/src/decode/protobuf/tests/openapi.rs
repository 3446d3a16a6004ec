//! The schema of k8s-openapi's types, read from its generated source.
//!
//! A build has the types of one version feature, and nothing that lists them. The source has those of every version.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

/// The types of one version feature, by the names under which its source refers to them.
pub(super) struct Version {
    pub(super) name: String,
    pub(super) structs: BTreeMap<String, Struct>,
}

pub(super) struct Struct {
    /// The API version and kind, if it is a kind that can be listed.
    pub(super) kind: Option<(String, String)>,
    pub(super) members: Vec<Member>,
}

pub(super) struct Member {
    pub(super) json_name: String,
    /// Without any `Option` around it.
    pub(super) rust_type: String,
    /// Whether the struct fails to decode without it.
    pub(super) is_required: bool,
}

pub(super) fn versions() -> Vec<Version> {
    let source = source_folder();
    let names =
        std::fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let read = |name: String| {
        let mut structs = BTreeMap::new();
        add_structs(&source.join(&name), "crate", &mut structs);
        Version { name, structs }
    };
    names.filter(|name| name.starts_with("v1_")).map(read).collect()
}

fn source_folder() -> PathBuf {
    // Without a platform, cargo would download the dependencies of every other one.
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--filter-platform=host-tuple"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    let package = packages.find(|package| package["name"] == "k8s-openapi").unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src")
}

fn add_structs(folder: &Path, module: &str, structs: &mut BTreeMap<String, Struct>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            add_structs(&path, &format!("{module}::{}", path.file_name().unwrap().display()), structs);
        } else if let Some((name, parsed)) = parse_struct(&std::fs::read_to_string(path).unwrap()) {
            structs.insert(format!("{module}::{name}"), parsed);
        }
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// `None` for a file without a struct that has named fields.
fn parse_struct(source: &str) -> Option<(&str, Struct)> {
    let name = between(source, "\npub struct ", "\n")?.strip_suffix(" {")?;
    let fields =
        between(source, "\npub struct ", "\n}")?.lines().filter_map(|line| line.strip_prefix("    pub "));
    let keys: BTreeMap<&str, &str> = source
        .lines()
        .filter_map(|line| line.trim().strip_suffix(',')?.split_once(" => Field::Key_"))
        .map(|(json_name, field)| (field, json_name.trim_matches('"')))
        .collect();
    let members = fields.map(|line| {
        let (field, rust_type) = line.trim_end_matches(',').split_once(": ").unwrap();
        let inner = rust_type.strip_prefix("Option<").and_then(|inner| inner.strip_suffix('>'));
        Member {
            json_name: keys[field].to_owned(),
            rust_type: inner.unwrap_or(rust_type).to_owned(),
            is_required: inner.is_none() && !source.contains(&format!("value_{field}.unwrap_or_default()")),
        }
    });
    let constant =
        |name| between(source, &format!("const {name}: &'static str = \""), "\"").map(str::to_owned);
    let kind = constant("API_VERSION").zip(constant("KIND"));
    let is_listable = source.contains("impl crate::ListableResource");
    Some((name, Struct { kind: kind.filter(|_| is_listable), members: members.collect() }))
}
