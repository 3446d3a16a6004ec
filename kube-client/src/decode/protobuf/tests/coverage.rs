//! Holds the table against k8s-openapi's types, so that no field is lost in silence.

use std::collections::BTreeSet;

use super::openapi::{self, Struct, Version};
use crate::decode::protobuf::{
    deserializer::MAX_INLINE_DEPTH,
    schema::{FieldSchema, Form, Kind, Message, Type},
    table::KINDS,
};

/// The kinds of k8s-openapi that are read from JSON, with every version feature and from `v1_37` on. docs/client.md
/// lists them too.
const ON_JSON: [&str; 2] = ["APIService", "CustomResourceDefinition"];
const ON_JSON_FROM_1_37: [&str; 5] =
    ["Node", "ResourceClaim", "ResourceClaimTemplate", "ResourceSlice", "Workload"];

/// The members that a message has in JSON.
fn members(message: &'static Message) -> Vec<&'static FieldSchema> {
    let expand = |field: &'static FieldSchema| match (field.form, field.value) {
        (Form::Inline, Type::Nested(inlined)) => members(inlined),
        _ => vec![field],
    };
    message.fields.iter().flat_map(expand).collect()
}

/// Adds the path of each member of `rust` that the table lacks, or has with another type.
fn find_gaps(
    version: &Version,
    rust: &Struct,
    message: &'static Message,
    path: &str,
    gaps: &mut Vec<String>,
) {
    let fields = members(message);
    for member in &rust.members {
        let path = format!("{path}.{}", member.json_name);
        let named: Vec<_> = fields.iter().filter(|field| field.name == member.json_name).collect();
        if named.is_empty() {
            gaps.push(format!("{path} is missing"));
        }
        for field in named {
            let inner = |container| member.rust_type.strip_prefix(container)?.strip_suffix('>');
            let value_type = match field.form {
                Form::List => inner("std::vec::Vec<"),
                Form::Map => inner("std::collections::BTreeMap<std::string::String, "),
                _ => Some(member.rust_type.as_str()),
            };
            match (field.value, value_type.and_then(|name| version.structs.get(name))) {
                (Type::Nested(nested), Some(rust)) => find_gaps(version, rust, nested, &path, gaps),
                (leaf, _) if value_type.is_some_and(|name| is_read_as(leaf, name)) => {}
                _ => gaps.push(format!("{path} is a {}", member.rust_type)),
            }
            // The check of a frame would pass an object that then does not decode.
            if member.is_required && field.form != Form::Required {
                gaps.push(format!("{path} is required"));
            }
        }
    }
}

fn is_read_as(leaf: Type, rust_type: &str) -> bool {
    let name = rust_type.rsplit("::").next().unwrap();
    match leaf {
        Type::Text => name == "String",
        Type::Bytes => name == "ByteString",
        Type::Bool => name == "bool",
        Type::Int32 => name == "i32",
        Type::Int64 => name == "i64",
        Type::Quantity => name == "Quantity",
        Type::IntOrString => name == "IntOrString",
        Type::Time => name == "Time",
        Type::MicroTime => name == "MicroTime",
        Type::Json => name == "RawExtension" || name == "FieldsV1",
        Type::TextList => rust_type == "std::vec::Vec<std::string::String>",
        // k8s-openapi has a wrapper of any JSON for a struct without fields.
        Type::Nested(message) => message.fields.is_empty() && rust_type.starts_with("crate::api::"),
    }
}

#[test]
fn each_kind_of_each_version_feature_is_covered_in_full_or_stays_on_json() {
    let versions = openapi::versions();
    assert!(versions.len() >= 2);
    let mut gaps = Vec::new();
    for version in &versions {
        let (mut on_json, is_from_1_37) = (BTreeSet::new(), version.name.as_str() >= "v1_37");
        let kinds: Vec<_> =
            version.structs.values().filter_map(|rust| Some((rust, rust.kind.as_ref()?))).collect();
        assert!(kinds.len() > 60, "only {} kinds were found in {}", kinds.len(), version.name);
        for (rust, (api_version, name)) in kinds {
            match Kind::covered(api_version, name, is_from_1_37) {
                Some(kind) => {
                    find_gaps(
                        version,
                        rust,
                        kind.message,
                        &format!("{} {api_version} {name}", version.name),
                        &mut gaps,
                    );
                }
                None => drop(on_json.insert(name.as_str())),
            }
        }
        let expected = ON_JSON.into_iter().chain(ON_JSON_FROM_1_37.into_iter().filter(|_| is_from_1_37));
        assert_eq!(on_json, expected.collect(), "{}", version.name);
    }
    assert!(gaps.is_empty(), "generate the table again, as CONTRIBUTING.md says:\n{}", gaps.join("\n"));
}

/// These types are also read without the table, by `messages.rs`, which a new field must be added to.
#[test]
fn metadata_has_no_field_that_its_own_decoder_lacks() {
    let newest = openapi::versions().into_iter().max_by(|a, b| a.name.cmp(&b.name)).unwrap();
    let members =
        |name| &newest.structs[&format!("crate::apimachinery::pkg::apis::meta::v1::{name}")].members;
    let counts =
        ["ListMeta", "ObjectMeta", "OwnerReference", "ManagedFieldsEntry"].map(|name| members(name).len());
    assert_eq!(counts, [5, 15, 6, 7]);
}

#[test]
fn a_field_that_the_table_lacks_or_mistakes_is_found() {
    let version = openapi::versions().pop().unwrap();
    let secret = &version.structs["crate::api::core::v1::Secret"];
    let mut gaps = Vec::new();
    find_gaps(&version, secret, Kind::covered("v1", "ConfigMap", false).unwrap().message, "", &mut gaps);
    assert_eq!(gaps.len(), 3, "{gaps:?}");
    assert!(gaps[0].starts_with(".data is a ") && gaps[2] == ".type is missing", "{gaps:?}");
}

#[test]
fn the_table_is_as_the_decoder_expects() {
    fn check(message: &Message, inline_depth: usize) {
        assert!(inline_depth <= MAX_INLINE_DEPTH);
        assert!(message.fields.is_sorted_by(|a, b| a.number < b.number));
        for field in message.fields {
            assert!(message.field(field.number.into()).is_some_and(|found| std::ptr::eq(found, field)));
            if let Type::Nested(nested) = field.value {
                check(nested, if field.form == Form::Inline { inline_depth + 1 } else { 0 });
            }
        }
    }
    assert!(KINDS.is_sorted_by_key(|kind| (kind.api_version, kind.name)));
    for kind in KINDS {
        assert_eq!(kind.message.field(1).unwrap().name, "metadata");
        check(kind.message, 0);
    }
}
