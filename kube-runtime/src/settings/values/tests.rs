use std::{fmt::Debug, time::Duration};

use k8s_openapi::ByteString;
use proptest::{prelude::*, test_runner::RngSeed};
use serde::Deserialize;

use super::*;

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    Values::from_iter([("k", text)]).require("k")
}

#[track_caller]
fn reads<T: DeserializeOwned + PartialEq + Debug>(texts: &[&str], expected: T) {
    for text in texts {
        assert_eq!(read::<T>(text).as_ref(), Ok(&expected), "{text:?}");
    }
}

#[track_caller]
fn refuses<T: DeserializeOwned + Debug>(texts: &[&str], why: &str) {
    for text in texts {
        let error = read::<T>(text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("key k: {text:?}")) && error.contains(why), "{error}");
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    Fast,
    Limited(u8),
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Proxy {
    tag: String,
    enabled: bool,
    timeout: Duration,
    ports: Vec<u16>,
    backends: Vec<Proxy>,
}

#[test]
fn a_parsing_function_is_not_blamed_for_null() {
    let values = Values::from_iter([("null", "null"), ("blank", " "), ("word", "nil")]);
    assert_eq!(values.get_with("null", str::parse::<u8>), Ok(None));
    assert_eq!(values.get_with("blank", str::parse::<u8>), Ok(None));
    assert!(values.get_with("word", str::parse::<u8>).is_err());
}

#[test]
fn values_are_read_as_people_type_them() {
    reads(&["true", "True", " TRUE\r\n", "yes", "On", "1"], true);
    reads(&["false", "False\n", "no", "OFF", "0"], false);
    reads(&["1500", " 1500 \n", "+1500", "1_500", "1500.0", "\u{feff}1500", "1500\u{a0}"], 1500u32);
    reads(&["0.25", ".25", "2.5e-1\n"], 0.25);
    reads(&["90s", "1m30s", "1m 30s\n", "1.5m", "90 seconds", "90S", "90000ms"], Duration::from_secs(90));
    reads(&["0", "0s"], Duration::ZERO);
    reads(&["1.10\n", "  1.10"], "1.10".to_owned());
    reads(&["fast", "FAST\n"], Mode::Fast);
    reads(&["limited: 3", r#"{"limited": 3}"#], Mode::Limited(3));
    reads(&["80, 443", "80,443,\n", "# web\r\n80\r\n443", "[80, 443]", "  - 80\n  - 443\n"], vec![80, 443]);
    reads(&["", " \n"], None::<u8>);
    reads(&["", "[]"], Vec::<u8>::new());
}

#[test]
fn an_ambiguous_value_is_an_error_that_names_it() {
    refuses::<u32>(&["1,000", "1.000", "010"], "ambiguous");
    refuses::<f64>(&["1,5", "1,000.5"], "ambiguous");
    refuses::<Duration>(&["30", "1.5", "5M"], "ambiguous");
}

#[test]
fn a_wrong_value_is_an_error_that_names_it() {
    refuses::<u8>(&["256", "-1", "", "ten", "_1"], "fits u8");
    refuses::<f32>(&["NaN", "inf", "1e99"], "finite");
    refuses::<bool>(&["maybe", ""], "true or false");
    refuses::<Duration>(&["soon", "-5s", "99999999999999999999h"], "not a duration");
    assert_eq!(read::<(u8, u8)>("1,2,3").unwrap_err().to_string(), "key k: has 3 items, not 2");
}

#[test]
fn keys_are_fields_and_the_rest_are_unknown() {
    let values = Values::from_iter([
        ("tag", "v2\n"),
        ("timeout", "5s"),
        ("timout", "6s"),
        ("_example", "anything"),
        ("backends", "- tag: a\n  colour: red"),
    ]);
    let proxy: Proxy = values.deserialize().unwrap();
    assert_eq!((&*proxy.tag, proxy.timeout.as_secs(), &*proxy.backends[0].tag), ("v2", 5, "a"));
    assert_eq!(values.unknown_keys(), ["timout", "backends at [0].colour"]);
}

#[test]
fn a_document_reads_the_same_however_it_was_saved() {
    let yaml = "tag: 1.10\nenabled: True\ntimeout: 2s\nports:\n  - 80\n";
    let json = "{\n\t\"tag\": \"1.10\",\n\t\"enabled\": true,\n\t\"timeout\": \"2s\",\n\t\"ports\": [80]\n}";
    let timeout = Duration::from_secs(2);
    let expected = Proxy { tag: "1.10".into(), enabled: true, timeout, ports: vec![80], backends: vec![] };
    let windows = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let indented = yaml.lines().map(|line| format!("  {line}  \n")).collect::<String>();
    let merged = "base: &base {tag: 1.10, enabled: yes}\n<<: *base\ntimeout: 2s\nports: [80]";
    for text in [yaml, json, &windows, &indented, &format!("---\n{yaml}"), merged] {
        assert_eq!(
            Values::from_iter([("c", text)]).document::<Proxy>("c").as_ref(),
            Ok(&expected),
            "{text:?}"
        );
    }

    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [("c".into(), ByteString(utf16)), ("latin1".into(), ByteString(b"tag: caf\xe9".into()))];
    let values = Values::from(&ConfigMap { binary_data: Some(files.into()), ..ConfigMap::default() });
    assert_eq!(values.document("c"), Ok(expected));
    assert!(values.document::<Proxy>("latin1").unwrap_err().to_string().contains("save it as UTF-8"));
    reads(&["", "# nothing set\n"], Proxy::default());
}

#[test]
fn an_error_in_a_document_names_the_key_and_the_field() {
    let error = |text: &str| Values::from_iter([("c.yaml", text)]).document::<Proxy>("c.yaml").unwrap_err();
    let nested = error("backends:\n- ports: [80, http]");
    assert_eq!(nested.key(), Some("c.yaml"));
    assert!(
        nested.to_string().starts_with(r#"key c.yaml at backends[0].ports[1]: "http" is not"#),
        "{nested}"
    );
    for malformed in ["tag: [", "tag: a\ntag: b", "tag: a\n---\ntag: b", &"[".repeat(100_000)] {
        assert!(error(malformed).to_string().contains("not valid YAML or JSON"), "{malformed}");
    }
    let missing = Values::from_iter([("c.yml", "")]).document::<Proxy>("c.yaml").unwrap_err();
    assert_eq!(missing.to_string(), r#"key c.yaml: is missing (the keys are ["c.yml"])"#);
}

#[test]
fn an_untyped_document_keeps_its_quoting() {
    let value = Values::from_iter([("c", "a: 1\nb: '1'\nc: no\nd: [1.5, null, true]")]).document("c");
    assert_eq!(value, Ok(serde_json::json!({"a": 1, "b": "1", "c": "no", "d": [1.5, null, true]})));
}

#[test]
fn a_whole_number_may_have_an_exponent_or_zeros_after_the_point() {
    reads(
        &["1.048576e+06", "1.048576E6", "1048576.00", "10485760e-1", "0.1048576e7", "1048576."],
        1_048_576u64,
    );
    reads(&["-1e+06"], -1_000_000i32);
    reads(&["9.007199254740993e+15"], (1u64 << 53) + 1);
    reads(&["1.8446744073709551615e+19"], u64::MAX);
    reads(&["[1e+06, 2.5e+06]", "1e+06, 2.5e+06"], vec![1_000_000, 2_500_000]);
    let not_whole = ["1.0485765e+06", "1.5", "1e-1", "1.0000000000000000001e+06", "e5", "1e", "1.0.0"];
    refuses::<u64>(&not_whole, "not a whole number");
    refuses::<u64>(&["1e+20", "1e999999999999", "-1e+06"], "fits u64");
    refuses::<u64>(&["1.000.000", "01e3"], "ambiguous");
}

#[test]
fn a_plain_list_may_have_comments_quotes_and_brackets() {
    let list = |items: &[&str]| items.iter().map(ToString::to_string).collect::<Vec<_>>();
    let commented =
        ["a # main\nb", "a\t#main, c\nb # it's", "a, # first\nb", "a\rb", "--- # hosts\n- a\n-\tb"];
    reads(&commented, list(&["a", "b"]));
    reads(&[r#""a","b""#, "'a', 'b',", "\"a\" # x\n'b'", r#"a, "b""#], list(&["a", "b"]));
    reads(
        &[r##""a, b", "# c", 'it''s', "\"", "", "null""##],
        list(&["a, b", "# c", "it's", "\"", "", "null"]),
    );
    reads(&["null", "~\n", "NULL # none", "# none"], list(&[]));
    reads(&["[::1]:80, [::2]:80", "[::1]:80 # a\n[::2]:80"], list(&["[::1]:80", "[::2]:80"]));
    reads(&["[::1], [::2]", "[::1]\n[::2]"], list(&["[::1]", "[::2]"]));
    reads(&["[a]", "[a] # only", "[\na\n]", "[a]\n..."], list(&["a"]));
    for item in ["http://a/#top", "[a-z]+", "it's", r#""Lee, Ann" <ann@example.com>"#] {
        reads(&[item], list(&[item]));
    }
    reads(&[r#""80", '443'"#], vec![80, 443]);

    for (text, why) in [
        (r#""a, b"#, "no closing quote"),
        (r#""a" "b""#, "ambiguous"),
        ("red, #fff", "ambiguous"),
        ("#ops, #oncall", "ambiguous"),
        ("general\n#ops", "ambiguous"),
        ("- general\n- #ops", "ambiguous"),
        ("[a, b", "not valid YAML"),
        ("[a, b] c", "not valid YAML"),
    ] {
        let error = read::<Vec<String>>(text).unwrap_err().to_string();
        assert!(error.contains(why), "{text}: {error}");
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
struct Workload {
    image: String,
    replicas: u32,
    paused: bool,
    timeout: Duration,
    limit: Option<u32>,
    hosts: Vec<String>,
}

impl Default for Workload {
    fn default() -> Self {
        let timeout = Duration::from_secs(5);
        Self {
            image: "web".into(),
            replicas: 3,
            paused: true,
            timeout,
            limit: Some(1),
            hosts: vec!["a".into()],
        }
    }
}

#[test]
fn an_empty_field_has_its_default_unless_its_type_can_be_empty() {
    let empty =
        ["image:", r#"{"image": null}"#, "replicas: \"\"", "image: ~\npaused: ' '\ntimeout:\nreplicas:"];
    reads(&empty, Workload::default());
    let cleared = Workload { image: String::new(), limit: None, hosts: vec![], ..Workload::default() };
    reads(&["image: ''\nlimit:\nhosts:\nreplicas:"], cleared);
    reads(&["- image:\n  replicas: ''\n".repeat(1000).as_str()], vec![Workload::default(); 1000]);

    let values = Values::from_iter([("replicas", ""), ("paused", "null\n"), ("timeout", " "), ("typo", "")]);
    assert_eq!(values.deserialize(), Ok(Workload::default()));
    assert_eq!(values.unknown_keys(), ["typo"]);
    assert_eq!(values.get::<bool>("paused"), Ok(None));
}

#[test]
fn an_empty_field_hides_no_error() {
    #[derive(Debug, Deserialize)]
    struct Required {
        #[serde(rename = "port")]
        _port: u16,
    }
    let error = read::<Required>("port:").unwrap_err().to_string();
    assert_eq!(error, "key k at port: is empty, where a single value is expected");
    let error = read::<Workload>("image:\nreplicas: many").unwrap_err().to_string();
    assert!(error.starts_with(r#"key k at replicas: "many""#), "{error}");
    assert!(read::<Mode>("limited:").unwrap_err().to_string().contains("is empty"));

    let too_many: String = (0..257).map(|key| format!("k{key}:\n")).collect();
    assert!(read::<BTreeMap<String, u8>>(&too_many).unwrap_err().to_string().contains("is empty"));
}

#[test]
fn a_flattened_field_has_its_default_and_reads_an_exponent() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Outer {
        #[serde(flatten)]
        inner: Workload,
    }
    let inner = Workload { image: String::new(), limit: None, ..Workload::default() };
    reads(&["image: ''\nlimit:\nreplicas: ''\npaused:"], Outer { inner });
    reads(&["replicas: 1e+06"], Outer { inner: Workload { replicas: 1_000_000, ..Workload::default() } });
}

#[test]
fn a_number_in_a_document_keeps_its_spelling() {
    for text in [
        "é: ü\ntag: 1.10 # comment",
        "a: &version 1.10\ntag: *version",
        "a: &a {tag: 1.10}\nb: &b {<<: *a}\n<<: [*b]",
        "tag: !!float 1.10",
        "tag: !!float '1.10'",
        "tag: !!float |-\n  1.10\n",
        "tag:\n  &version\n  1.10\n\n",
        "%YAML 1.2\n---\n{tag: 1.10 , é: 1}",
    ] {
        assert_eq!(read::<Proxy>(text).map(|proxy| proxy.tag).as_deref(), Ok("1.10"), "{text}");
    }
    let spellings = ["0x1F", "010", "1e3", "1_000", "True", ".inf", "+1"];
    reads(&[&format!("[{}]", spellings.join(", "))], spellings.map(String::from));
}

#[test]
fn deep_nesting_is_read_or_refused_and_overflows_no_stack() {
    for depth in [64, 65, 1000] {
        let nested = format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        let result = Values::from_iter([("k", nested)]).document::<serde_json::Value>("k");
        assert_eq!(result.is_ok(), depth == 64, "{depth}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_a_value_or_an_error_with_its_key(text in "([-:#&*!?{}\\[\\],. \n\"'\\\\é]|tag|[0-9]{1,20}|ms|h){0,12}") {
        let errors = [read::<Proxy>(&text).err(), read::<Duration>(&text).err(), read::<Vec<Mode>>(&text).err()];
        prop_assert!(errors.iter().flatten().all(|error| error.key() == Some("k")));
    }
}
