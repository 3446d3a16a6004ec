use kube_core::{ResourceExt, manifest::parse};
use serde_json::json;

const CLEAN: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
data:
  script: |
    echo grüß
    ---
---
apiVersion: v1
kind: Secret
metadata:
  name: b
";

fn names(text: &str) -> Vec<String> {
    let describe =
        |it: kube_core::DynamicObject| format!("{} {}", it.types.clone().unwrap().kind, it.name_any());
    parse(text).unwrap().into_iter().map(describe).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = parse(CLEAN).unwrap();
    assert_eq!(clean[0].data, json!({ "data": { "script": "echo grüß\n---\n" } }));
    let marked = format!("\u{feff}{CLEAN}");
    let variants = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.trim_end().into(),
        format!("# Source: chart\n---\n\n---\n# nothing\n---\n{CLEAN}...\n---\nnull\n---\n").into_bytes(),
        CLEAN.replace("\n---\n", "\n--- # next\n").into_bytes(),
        marked.replace("\n---\n", "\n---\n\u{feff}").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("{}\n{:#}", json!(clean[0]), json!(clean[1])).replace("\n  ", "\n\t").into_bytes(),
        json!({ "apiVersion": "v1", "kind": "List", "items": clean }).to_string().into_bytes(),
    ];
    for bytes in variants {
        assert_eq!(parse(&bytes).unwrap(), clean, "{}", String::from_utf8_lossy(&bytes));
    }
    assert_eq!((parse("").unwrap(), parse("# nothing\n").unwrap()), (vec![], vec![]));
}

#[test]
fn json_keeps_its_escapes() {
    let text =
        r#"{"apiVersion":"v1","kind":"A","metadata":{"name":"a"},"text":"\ud83d\ude00 \/ \u003c","n":1e3}"#;
    assert_eq!(parse(text).unwrap()[0].data, json!({ "text": "😀 / <", "n": 1000 }));
}

#[test]
fn a_list_stands_for_its_items() {
    let typed =
        "{ apiVersion: v1, kind: PodList, metadata: { continue: '' }, items: [{ metadata: { name: a } }] }";
    assert_eq!(names(&format!("{{ apiVersion: v1, kind: List, items: [{typed}] }}")), ["Pod a"]);
    assert_eq!(names("{ apiVersion: v1, kind: List, items: }"), [""; 0]);
    assert_eq!(
        names("{ apiVersion: a.b/v1, kind: AllowList, metadata: { name: a }, items: [x] }"),
        ["AllowList a"]
    );
}

#[test]
fn anchors_and_scalars_mean_what_they_mean_to_kubectl() {
    let text = "
apiVersion: v1
kind: Pod
metadata: { name: 123, labels: &labels { version: 1.10 } }
spec: { base: &base { mode: 0644, debug: no }, derived: { <<: *base, debug: 'no' } }";
    let pod = parse(text).unwrap().remove(0);
    assert_eq!((&*pod.name_any(), &*pod.labels()["version"]), ("123", "1.10"));
    let spec = json!({ "base": { "mode": 420, "debug": false }, "derived": { "mode": 420, "debug": "no" } });
    assert_eq!(pod.data["spec"], spec);
}

#[test]
fn an_error_names_the_document_and_the_line_and_quotes_no_value() {
    let start = "apiVersion: v1\nkind: Secret\n";
    let cases = [
        (format!("{start}metadata:\n\tname: s3cret"), 18, "tab"),
        (format!("{start}metadata:\n  name: a\n  lables: s3cret"), 19, "no field \"lables\""),
        (format!("{start}metadata:\n  name: a\n  labels: [s3cret]"), 19, "metadata.labels: expected a map"),
        (format!("{start}metadata:\n  generateName: s3cret"), 18, "no `metadata.name`"),
        (format!("{start}metadata: {{ name: a }}\n{start}"), 18, "put a line `---` there"),
        ("kind: s3cret".into(), 15, "no `apiVersion`"),
        ("s3cret".into(), 15, "expected an object"),
    ];
    for (third, line, words) in cases {
        let error = parse(format!("{CLEAN}---\n{third}")).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with(&format!("document 3, line {line}: ")), "{message}");
        assert!(message.contains(words) && !format!("{message}{error:?}").contains("s3cret"), "{message}");
    }
    let in_json = parse("{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[]}\n\n{\n}").unwrap_err();
    assert_eq!((in_json.document(), in_json.line()), (Some(2), Some(3)));
    assert!(parse(b"a: b\nc: gr\xfc\xdf").unwrap_err().to_string().starts_with("line 2 is neither UTF-8"));
}

#[test]
fn each_limit_is_named_when_it_is_exceeded() {
    let aliases = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let cases = [
        ("#".repeat((16 << 20) + 1), "16 MiB"),
        ("[".repeat(100_000), "limit"),
        (format!("{}{}", "[".repeat(101), "]".repeat(101)), "100 levels"),
        (format!("a0: &a0 x\n{}", aliases.collect::<String>()), "aliases expand to over the limit of 16 MiB"),
    ];
    for (text, words) in cases {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
