//! Types that hold only some of the numbers or strings of their JSON type.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    num::{NonZeroI32, NonZeroU8},
};

use k8s_openapi::{
    api::core::v1::ServicePort,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{MicroTime, Time},
        util::intstr::IntOrString,
    },
    jiff::civil,
};
use kube_core::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Installed;

shapes! {
    #[serde(untagged)]
    enum Switchable {
        Enabled(bool),
        Offset(NonZeroI32),
        Address(IpAddr),
    }

    #[serde(untagged)]
    enum Target {
        Port(IntOrString),
        Enabled(bool),
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Scalar", namespaced)]
    struct ScalarSpec {
        /// A description of its own leaves the schema equal to that of a quantity.
        surge: Option<IntOrString>,
        /// A description of its own leaves the schema equal to that of a quantity.
        memory: Option<Quantity>,
        surges: Option<BTreeMap<String, Vec<Option<IntOrString>>>>,
        port: Option<ServicePort>,
        ip: Option<IpAddr>,
        ipv4: Option<Ipv4Addr>,
        ipv6: Option<Ipv6Addr>,
        range: Option<(IpAddr, IpAddr)>,
        offset: Option<NonZeroI32>,
        count: Option<NonZeroU8>,
        letter: Option<char>,
        unit: Option<()>,
        time: Option<Time>,
        micro: Option<MicroTime>,
        // This is the schema that schemars gives with its feature for jiff.
        #[schemars(with = "Option<String>", extend("format" = "partial-time"))]
        daily: Option<civil::Time>,
        #[schemars(with = "Option<String>", extend("format" = "partial-date-time"))]
        local: Option<civil::DateTime>,
        switchable: Option<Switchable>,
        target: Option<Target>,
    }
}

#[tokio::test]
async fn the_server_accepts_a_scalar_exactly_if_its_type_holds_it() {
    let kind = Installed::<Scalar>::new().await;
    let big = 5_000_000_000_i64;
    let addresses = json!([
        "10.0.0.1",
        "255.255.255.255",
        "::1",
        "2001:DB8::1",
        "::ffff:10.0.0.1",
        "nope",
        "",
        "010.0.0.1",
        "10.0.0.256",
        "10.0.0",
        "10.0.0.0/8",
        "10.0.0.1:80",
        "10.0.0.1\n",
        "[::1]",
        "fe80::1%eth0",
        "::ffff:010.0.0.1",
        "00001::",
        null,
    ]);
    let times = json!([
        "2026-01-01T00:00:00Z",
        "2026-01-01T00:00:00+05:30",
        "9999-12-30T00:00:00Z",
        "9999-12-31T23:59:59Z",
        "2026-02-30T00:00:00Z",
        "2026-01-01T00:00:00+99:00",
        "2026-01-01T00:00:00.0000000000Z",
        "2026-01-01",
        null,
    ]);
    let mut wrong = Vec::new();
    for (field, values) in [
        ("surge", json!([i32::MAX, i32::MIN, "25%", "5000000000", big, -big, 1.5, null])),
        ("memory", json!([big, "1Gi"])),
        ("surges", json!([{ "a": [1, "1%", null] }, { "a": [big] }])),
        ("port", json!([{ "port": 80, "targetPort": "web" }, { "port": 80, "targetPort": big }])),
        ("ip", addresses.clone()),
        ("ipv4", addresses.clone()),
        ("ipv6", addresses),
        ("range", json!([["10.0.0.1", "::1"], ["10.0.0.1", "nope"]])),
        ("offset", json!([1, -1, 0, big])),
        ("count", json!([1, 0, 256])),
        ("letter", json!(["é", "", "ab"])),
        ("unit", json!([null, 1, {}])),
        ("time", times.clone()),
        ("micro", times),
        ("daily", json!(["02:30", "23:59:59.5", "24:00", "2:30 pm", "nope"])),
        ("local", json!(["2026-01-01T02:30:00", "2026-01-01 02:30", "2026-13-01T00:00:00", "nope"])),
        ("switchable", json!([true, -1, "::1", "10.0.0.1", 0, 1.5, "nope", []])),
        ("target", json!([false, 80, "web", big, 1.5, [], {}])),
    ] {
        for value in values.as_array().unwrap() {
            let spec = json!({ field: value });
            let decodes = serde_json::from_value::<ScalarSpec>(spec.clone()).is_ok();
            let answer = kind.stored(&spec).await;
            if answer.is_ok() != decodes {
                wrong.push(format!("{spec}: {answer:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "the server and serde disagree on {wrong:#?}");
}

shapes! {
    /// These are the formats of `Url`, `Uuid` and `Zoned`.
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Formatted", namespaced)]
    struct FormattedSpec {
        #[schemars(url)]
        url: Option<String>,
        #[schemars(extend("format" = "uuid"))]
        uuid: Option<String>,
        #[schemars(extend("format" = "zoned-date-time"))]
        zoned: Option<String>,
        #[schemars(regex(pattern = r"^10\."))]
        private: Option<Ipv4Addr>,
        /// Its default does not have the format, which must not get the CRD refused.
        #[serde(default)]
        #[schemars(extend("format" = "ip"))]
        bind: String,
    }
}

#[tokio::test]
async fn a_format_is_checked_beside_the_fields_own_pattern_and_default() {
    let kind = Installed::<Formatted>::new().await;
    for (field, good, bad) in [
        ("url", "https://example.com/a", "/a"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567e89b-12d3-a456-426614174000"),
        ("zoned", "2026-01-01T00:00:00+01:00[Europe/Paris]", "2026-01-01T00:00:00+01:00"),
        ("private", "10.0.0.1", "11.0.0.1"),
        ("private", "10.0.0.1", "10.0.0.01"),
        ("bind", "", "nope"),
    ] {
        let spec = |text: &str| -> Value { json!({ field: text }) };
        kind.round_trips(&spec(good)).await;
        assert!(kind.stored(&spec(bad)).await.is_err(), "{field}: {bad}");
    }
}
