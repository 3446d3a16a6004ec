use serde_json::json;

use super::*;

fn objects(all: impl IntoIterator<Item = Value>) -> Objects {
    let items = all
        .into_iter()
        .map(|json| Object { cluster: 0, collection: String::new(), json, has_foreign_status: false })
        .collect();
    Objects { items, ..Objects::new(1) }
}

/// An owner, its Secret and two Jobs. All that may vary between runs is made from `run`.
fn shop(run: u32) -> Vec<Value> {
    let (uid, namespace) = (format!("uid-of-shop-{run}"), format!("run-{run}"));
    let mut conditions =
        [json!({ "type": "A", "lastTransitionTime": "2026-01-01T00:00:00Z" }), json!({ "type": "B" })];
    conditions.rotate_left(run as usize % 2);
    let job = |suffix: u32, token: &str| {
        let metadata = json!({ "name": format!("shop-7{suffix}"), "ownerReferences": [{ "uid": uid }] });
        json!({ "kind": "Job", "metadata": metadata, "spec": { "a-seed": suffix, "token": token } })
    };
    vec![
        json!({
            "kind": "Shop",
            "metadata": { "name": "shop", "namespace": namespace, "uid": uid, "generation": run },
            "status": { "observedGeneration": run, "conditions": conditions, "last": format!("ran shop-7{}", 100 + run) },
        }),
        json!({ "kind": "Secret", "metadata": { "name": "shop" }, "data": { "password": format!("p{run}"), "user": "a" } }),
        job(100 + run, "monday"),
        job(if run == 2 { 0 } else { 200 + run }, "tuesday"),
    ]
}

fn learn(one: Vec<Value>, other: Vec<Value>) -> Result<Expected, Vec<Difference>> {
    Expected::learn([Outcome::new(&objects(one), "run-1"), Outcome::new(&objects(other), "run-2")], &[])
}

/// How a third run differs after `change`.
fn after(change: impl FnOnce(&mut Vec<Value>), ignored: &[IgnoredField]) -> Vec<String> {
    let expected = learn(shop(1), shop(2)).unwrap_or_else(|differences| panic!("{}", differences[0]));
    let mut third = shop(3);
    change(&mut third);
    expected
        .compare(Outcome::new(&objects(third), "run-3"), ignored)
        .iter()
        .map(Difference::to_string)
        .collect()
}

#[test]
fn uids_times_generated_names_and_random_values_make_no_difference() {
    let later = |all: &mut Vec<Value>| {
        all[0]["status"]["conditions"][1]["lastTransitionTime"] = "2027-01-01T00:00:00+01:00".into();
        all.reverse();
    };
    assert_eq!(after(later, &[]), [""; 0]);
}

#[test]
fn each_kind_of_difference_is_named() {
    type Change = fn(&mut Vec<Value>);
    let cases: [(Change, &str); 8] = [
        (|all| all.push(all[2].clone()), "duplicated: Job shop-* exists 3 times, not 2"),
        (|all| all.truncate(3), "missing: Job shop-* exists 1 times, not 2"),
        (|all| drop(all.remove(1)), "missing: Secret shop"),
        (
            |all| all.push(json!({ "kind": "Pod", "metadata": { "name": "a" } })),
            "orphaned: Pod a has no owner",
        ),
        (
            |all| {
                let metadata =
                    json!({ "name": "a", "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["x"] });
                all.push(json!({ "kind": "Pod", "metadata": metadata }));
            },
            r#"left with a finalizer: Pod a is being deleted, and still has ["x"]"#,
        ),
        (
            |all| all[0]["status"]["observedGeneration"] = 1.into(),
            r#"/status/observedGeneration is "<outdated>""#,
        ),
        (
            |all| all[2]["metadata"]["ownerReferences"][0]["uid"] = "x".into(),
            r#"is "x", not "<UID of Shop shop>""#,
        ),
        (|all| remove(&mut all[1], "/data/password"), "/data/password is absent"),
    ];
    for (change, expected) in cases {
        let found = after(change, &[]);
        assert!(found.len() == 1 && found[0].contains(expected), "{found:?} for {expected}");
    }
}

#[test]
fn a_secrets_values_are_not_shown() {
    let found = after(|all| all[1]["data"]["user"] = "hunter2".into(), &[]);
    assert_eq!(found, ["changed: Secret shop\n    /data/user is <hidden>, not <hidden>"]);
}

#[test]
fn an_ignored_field_may_be_anything() {
    let ignored = ["/status/a~1b", "/status/conditions/*/message"];
    let ignored = ignored.map(|path| IgnoredField { kind: "Shop".into(), path: path.into() });
    let change = |all: &mut Vec<Value>| {
        all[0]["status"]["a/b"] = 1.into();
        all[0]["status"]["conditions"][1]["message"] = "after two tries".into();
    };
    assert_eq!(after(change, &ignored), [""; 0]);
    assert_eq!(after(change, &ignored[..1]).len(), 1);
}

#[test]
fn clean_runs_that_differ_in_their_objects_teach_nothing() {
    let differences = learn(shop(1), shop(2)[..3].to_vec()).err().unwrap();
    assert!(differences[0].to_string().starts_with("missing: Job shop-*"), "{}", differences[0]);
}

/// A Secret with a password, and a ConfigMap that holds `derived`.
fn login(password: &str, derived: &str) -> Objects {
    use base64::{Engine, prelude::BASE64_STANDARD};
    objects([
        json!({ "kind": "Secret", "metadata": { "name": "a" }, "data": { "key": BASE64_STANDARD.encode(password) } }),
        json!({ "kind": "ConfigMap", "metadata": { "name": "a" }, "data": { "derived": derived } }),
    ])
}

fn messages(differences: Vec<Difference>) -> Vec<String> {
    differences.iter().map(Difference::to_string).collect()
}

#[test]
fn a_value_must_go_with_the_random_one_that_it_holds() {
    // From `base64` and `sha256sum`.
    let forms = [
        ["db://aaaaaaaa@host", "db://bbbbbbbb@host", "db://cccccccc@host"],
        ["YWFhYWFhYWE=", "YmJiYmJiYmI=", "Y2NjY2NjY2M="],
        ["1f3ce40415a2", "fb398cc690e1", "9fa10fc879d1"],
    ];
    for [a, b, c] in forms {
        let clean = [login("aaaaaaaa", a), login("bbbbbbbb", b)];
        let expected = Expected::learn(clean.each_ref().map(|it| Outcome::new(it, "run")), &[]).ok().unwrap();
        let differences =
            |derived| messages(expected.compare(Outcome::new(&login("cccccccc", derived), "run"), &[]));
        assert_eq!(differences(c), [""; 0]);
        assert_eq!(
            differences(a),
            ["mismatched: ConfigMap a /data/derived should be derived from Secret a /data/key"]
        );
    }
}

#[test]
fn a_varying_value_must_change_in_the_steps_in_which_it_does_in_clean_runs() {
    fn step([before, after]: &[Objects; 2]) -> Outcome<'_> {
        Outcome { before: Some(before), ..Outcome::new(after, "run") }
    }
    let one = [login("aaaaaaaa", "11111111"), login("aaaaaaaa", "22222222")];
    let other = [login("bbbbbbbb", "33333333"), login("bbbbbbbb", "44444444")];
    let expected = Expected::learn([step(&one), step(&other)], &[]).ok().unwrap();
    let after = |objects| messages(expected.compare(step(&[login("cccccccc", "55555555"), objects]), &[]));
    assert_eq!(after(login("cccccccc", "66666666")), [""; 0]);
    assert_eq!(
        after(login("dddddddd", "55555555")),
        [
            "replaced: Secret a /data/key should have kept its value",
            "stale: ConfigMap a /data/derived should have got a new value"
        ]
    );
}

#[test]
fn objects_in_a_generated_namespace_are_compared() {
    let tenant = |run: u32, user: &str| {
        let lounge = format!("run-{run}-x{run}y");
        vec![
            json!({ "kind": "Namespace", "metadata": { "name": lounge } }),
            json!({ "kind": "ConfigMap", "metadata": { "name": "a", "namespace": lounge }, "data": { "user": user } }),
        ]
    };
    let expected =
        learn(tenant(1, "ann"), tenant(2, "ann")).unwrap_or_else(|differences| panic!("{}", differences[0]));
    let differences =
        |user| messages(expected.compare(Outcome::new(&objects(tenant(3, user)), "run-3"), &[]));
    assert_eq!(differences("ann"), [""; 0]);
    assert_eq!(
        differences("bob"),
        ["changed: ConfigMap <namespace>-*/a\n    /data/user is \"bob\", not \"ann\""]
    );
}
