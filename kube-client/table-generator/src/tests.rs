use std::path::Path;

use anyhow::Result;

use super::{Options, generate};

const META: &str = r#"
type TypeMeta struct{}
type ObjectMeta struct {
	Name string `json:"name,omitempty" protobuf:"bytes,1,opt,name=name"`
}"#;

fn write(folder: &Path, text: &str) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    Ok(std::fs::write(folder.join("types.go"), text)?)
}

/// The table of releases in which a `Toy` has these fields after its metadata.
fn table_of(releases: &[&str], declarations: &str) -> Result<String> {
    let root = tempfile::tempdir()?;
    let mut options = Options { apimachinery: root.path().join("machinery"), oldest: 33, api: Vec::new() };
    write(&options.apimachinery.join("pkg/apis/meta/v1"), META)?;
    for (number, fields) in releases.iter().enumerate() {
        let source = format!(
            r#"
import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)
const GroupName = "toys.example.com"
type ToyList struct{{}}
type Toy struct {{
	metav1.TypeMeta `json:",inline"`
	/*
		Not `a:"field"`
	*/
	metav1.ObjectMeta `json:"metadata,omitempty" protobuf:"bytes,1,opt,name=metadata"` // a remark
	{fields}
}}
{declarations}"#
        );
        let checkout = root.path().join(number.to_string());
        write(&checkout.join("toys/v1"), &source)?;
        options.api.push(checkout);
    }
    generate(&options)
}

fn field(go_type: &str, json: &str, number: u8) -> String {
    format!("Field {go_type} `json:\"{json}\" protobuf:\"bytes,{number},opt,name=other\"`")
}

#[test]
fn each_go_type_gives_its_form() -> Result<()> {
    let declarations = "type Mode string\ntype Words []string\ntype Part struct{}";
    for (go_type, json, expected) in [
        ("int32", "size,omitempty", r#""size", OmitZero, Int32"#),
        ("*int32", "size,omitempty", r#""size", Single, Int32"#),
        ("int64", "size", r#""size", Single, Int64"#),
        ("Mode", "mode,omitempty", r#""mode", OmitZero, Text"#),
        ("[]byte", "key,omitempty", r#""key", OmitZero, Bytes"#),
        ("[]Mode", "modes", r#""modes", List, Text"#),
        ("map[Mode]Words", "extra", r#""extra", Map, TextList"#),
        ("metav1.Time", "at", r#""at", Required, Time"#),
        ("metav1.Time", "at,omitempty", r#""at", Single, Time"#),
        ("Part", "part,omitempty", r#""part", Single, Nested(&TOYS_V1_PART)"#),
        ("Part", ",inline", r#""", Inline, Nested(&TOYS_V1_PART)"#),
    ] {
        let table = table_of(&[&field(go_type, json, 2)], declarations)?;
        assert!(table.contains(r#"kind("toys.example.com/v1", "Toy", &TOYS_V1_TOY)"#), "{table}");
        assert!(table.contains(&format!("field(2, {expected}),")), "{table}");
    }
    Ok(())
}

#[test]
fn the_fields_of_all_releases_are_kept() -> Result<()> {
    let table = table_of(&[&field("bool", "old", 2), &field("bool", "new", 3)], "")?;
    assert!(table.contains(r#"field(2, "old""#) && table.contains(r#"field(3, "new""#), "{table}");
    Ok(())
}

#[test]
fn a_kind_that_cannot_be_read_rightly_stays_on_json() -> Result<()> {
    let (value, pointer) = (field("int32", "size,omitempty", 2), field("*int32", "size,omitempty", 2));
    let table = table_of(&[&value, &pointer], "")?;
    assert!(
        table.contains("Toy stays on JSON: releases differ in size") && !table.contains("kind(\""),
        "{table}"
    );
    let table = table_of(&[&field("[]Toy", "toys", 2)], "")?;
    assert!(table.contains("Toy stays on JSON: Toy contains itself"), "{table}");
    Ok(())
}

#[test]
fn a_field_that_the_decoder_does_not_know_is_an_error_that_names_it() {
    for (line, cause) in [
        (field("float64", "share", 2), "does not know the type float64"),
        (field("string", "late", 64), "not from 1 to 63"),
        ("Untagged string `json:\"untagged\"`".into(), "no protobuf tag"),
    ] {
        let message = format!("{:#}", table_of(&[&line], "").expect_err("the field is refused"));
        assert!(message.contains(&line) && message.contains(cause), "{message}");
    }
}
