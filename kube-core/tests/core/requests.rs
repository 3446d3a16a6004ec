use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube_core::{
    ApiResource, DynamicObject, Expression, GroupVersionKind, Request, Resource,
    params::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, VersionMatch,
        WatchParams,
    },
    request::Error,
    subresource::{EvictParams, LogParams},
};
use serde_json::json;

type Built = Result<http::Request<Vec<u8>>, Error>;

/// The method, the target, each header's value and the body.
fn line(request: Built) -> String {
    let request = request.expect("the request is valid");
    let headers = request.headers().values().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let rest: Vec<_> = headers.chain([String::from_utf8_lossy(request.body())]).collect();
    format!("{} {} {}", request.method(), request.uri(), rest.join(" ")).trim_end().to_owned()
}

#[test]
fn reads_carry_their_options_in_the_query() {
    let (r, list, watch) = (Request::new("/r"), ListParams::default, WatchParams::default);
    let log = LogParams {
        container: Some("a&b".into()),
        since_time: Some(jiff::Timestamp::UNIX_EPOCH),
        ..Default::default()
    };
    for (request, target) in [
        (r.get("a", &GetParams::default()), "/r/a"),
        (r.get("a", &GetParams::any()), "/r/a?&resourceVersion=0"),
        (r.get("system:a b?c#é", &GetParams::default()), "/r/system:a%20b%3Fc%23%C3%A9"),
        (r.get_subresource("status", "a"), "/r/a/status"),
        (r.get_subresource("proxy/stats/summary", "n1"), "/r/n1/proxy/stats/summary"),
        (r.get_subresource("proxy/a b/c?d", "https:web:443"), "/r/https:web:443/proxy/a%20b/c%3Fd"),
        (r.list(&list()), "/r?"),
        (
            r.list(&list().labels("a in (b)").fields("c=d&watch=true")),
            "/r?&fieldSelector=c%3Dd%26watch%3Dtrue&labelSelector=a+in+%28b%29",
        ),
        (r.list(&list().timeout(5).limit(2)), "/r?&timeoutSeconds=5&limit=2"),
        (
            r.list(&list().at("7").matching(VersionMatch::Exact)),
            "/r?&resourceVersion=7&resourceVersionMatch=Exact",
        ),
        (r.list(&list().match_any()), "/r?&resourceVersion=0&resourceVersionMatch=NotOlderThan"),
        (r.list(&list().match_any().limit(2)), "/r?&limit=2"),
        (r.list(&list().at("7").continue_token("a+b=")), "/r?&continue=a%2Bb%3D"),
        (
            r.watch(&watch(), "7"),
            "/r?&watch=true&timeoutSeconds=290&allowWatchBookmarks=true&resourceVersion=7",
        ),
        (
            r.watch(&watch().timeout(600).disable_bookmarks(), ""),
            "/r?&watch=true&timeoutSeconds=600&resourceVersion=",
        ),
        (
            r.watch(&WatchParams::streaming_lists().timeout(1), ""),
            "/r?&watch=true&timeoutSeconds=1&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&resourceVersion=",
        ),
        (r.logs("a", &log), "/r/a/log?&container=a%26b&sinceTime=1970-01-01T00%3A00%3A00Z"),
        (
            r.logs(
                "a",
                &LogParams {
                    since_seconds: Some(5),
                    tail_lines: Some(2),
                    previous: true,
                    timestamps: true,
                    ..log.clone()
                },
            ),
            "/r/a/log?&container=a%26b&previous=true&sinceSeconds=5&tailLines=2&timestamps=true",
        ),
    ] {
        assert_eq!(line(request), format!("GET {target}"));
    }
}

#[test]
fn writes_have_their_method_media_type_and_body() {
    let (r, body) = (Request::new("/r"), || b"{}".to_vec());
    let post = PostParams { dry_run: true, field_manager: Some("me".into()) };
    let (plain, apply) = (PatchParams::default(), PatchParams::apply("me").force().validation_strict());
    let guarded = DeleteParams::orphan()
        .dry_run()
        .grace_period(0)
        .preconditions(Preconditions { uid: Some("u".into()), resource_version: None });
    for (request, expected) in [
        (r.create(&post, body()), "POST /r?&dryRun=All&fieldManager=me application/json {}"),
        (r.replace("a", &PostParams::default(), body()), "PUT /r/a? application/json {}"),
        (
            r.replace_subresource("scale", "a", &PostParams::default(), body()),
            "PUT /r/a/scale? application/json {}",
        ),
        (
            r.create_subresource("proxy/run", "a", &PostParams::default(), body()),
            "POST /r/a/proxy/run? application/json {}",
        ),
        (r.patch("a", &plain, &Patch::Merge(json!({}))), "PATCH /r/a? application/merge-patch+json {}"),
        (
            r.patch("a", &plain, &Patch::Json::<()>(Default::default())),
            "PATCH /r/a? application/json-patch+json []",
        ),
        (
            r.patch_subresource("status", "a", &plain, &Patch::Strategic(json!({}))),
            "PATCH /r/a/status? application/strategic-merge-patch+json {}",
        ),
        (
            r.patch("a", &apply, &Patch::Apply("é\u{85}")),
            r#"PATCH /r/a?&force=true&fieldManager=me&fieldValidation=Strict application/apply-patch+yaml "é\u0085""#,
        ),
        (
            r.delete("a", &guarded),
            r#"DELETE /r/a? application/json {"dryRun":["All"],"gracePeriodSeconds":0,"propagationPolicy":"Orphan","preconditions":{"uid":"u"}}"#,
        ),
        (
            r.delete_collection(&DeleteParams::default(), &ListParams::default().labels("a")),
            "DELETE /r?&labelSelector=a application/json {}",
        ),
    ] {
        assert_eq!(line(request), expected);
    }
    assert!(
        line(r.evict("a", &EvictParams::default())).starts_with("POST /r/a/eviction? application/json {")
    );
}

#[test]
fn metadata_requests_differ_only_in_what_they_accept() {
    let (r, patch) = (Request::new("/r"), Patch::Merge(json!({})));
    let (gp, lp, wp, pp) = Default::default();
    for (metadata, full, suffix) in [
        (r.get_metadata("a", &gp), r.get("a", &gp), ""),
        (r.list_metadata(&lp), r.list(&lp), "List"),
        (r.watch_metadata(&wp, "7"), r.watch(&wp, "7"), ""),
        (r.patch_metadata("a", &pp, &patch), r.patch("a", &pp, &patch), ""),
    ] {
        let mut metadata = metadata.unwrap();
        let accept = metadata.headers_mut().remove("accept").unwrap();
        assert_eq!(accept, format!("application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"));
        assert_eq!(line(Ok(metadata)), line(full));
    }
}

#[test]
fn paths_follow_the_group_and_the_namespace() {
    assert_eq!(Pod::url_path(&(), None), "/api/v1/pods");
    assert_eq!(Deployment::url_path(&(), Some("shop")), "/apis/apps/v1/namespaces/shop/deployments");
    assert_eq!(Pod::url_path(&(), Some("a?b#c")), "/api/v1/namespaces/a%3Fb%23c/pods");
}

#[test]
fn what_would_change_the_meaning_of_a_request_is_refused() {
    let (r, list) = (Request::new("/r"), ListParams::default);
    let within = |namespace| Request::new(Pod::url_path(&(), Some(namespace))).list(&list());
    let plural = |plural| {
        let kind = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("", "v1", "Pod"), plural);
        Request::new(DynamicObject::url_path(&kind, Some("shop"))).list(&list())
    };
    let selecting = |expression: Expression| r.list(&list().labels_from(&expression.into()));
    let long_manager = PostParams { field_manager: Some("m".repeat(129)), dry_run: false };
    for (request, cause) in [
        (r.delete("", &DeleteParams::default()), r#"the name "" is empty"#),
        (r.get("..", &GetParams::default()), r#"the name ".." would address another path"#),
        (r.get_subresource("status", "a/b"), r#"the name "a/b" may not hold"#),
        (r.get_subresource("proxy/../../b", "a"), r#"the subresource's segment ".." would"#),
        (r.get_subresource("proxy/%2e%2e", "a"), r#"the subresource's segment "%2e%2e" may not hold"#),
        (r.get_subresource("/status", "a"), r#"the subresource's segment "" is empty"#),
        (r.get_subresource("proxy//b", "a"), r#"the subresource's segment "" is empty"#),
        (r.get_subresource("", "a"), r#"the subresource's segment "" is empty"#),
        (within(""), r#"the namespace "" is empty"#),
        (within("."), r#"the namespace "." would"#),
        (within("a/secrets"), r#"the namespace "a/secrets" may not hold"#),
        (within("%2e"), r#"the namespace "%2e" may not hold"#),
        (plural(""), "is empty"),
        (plural("pods/a"), "may not hold"),
        (Request::new("/r?watch=true").list(&list()), "hold no '?'"),
        (selecting(Expression::Equal("a".into(), "b,c".into())), "no label can have"),
        (selecting(Expression::In("a".into(), ["b),c in (d".into()].into())), "no label can have"),
        (selecting(Expression::Exists("!a".into())), "no label can have"),
        (selecting(Expression::Exists(String::new())), "no label can have"),
        (r.list(&list().matching(VersionMatch::NotOlderThan)), "needs a resource version"),
        (r.list(&list().at("0").matching(VersionMatch::Exact)), "other than 0"),
        (r.watch(&WatchParams::streaming_lists().disable_bookmarks(), ""), "need bookmarks"),
        (r.patch("a", &PatchParams::default().force(), &Patch::Merge(())), "only Patch::Apply"),
        (r.create(&long_manager, Vec::new()), "at most 128"),
    ] {
        assert!(
            matches!(&request, Err(Error::Validation(message)) if message.contains(cause)),
            "{cause}: {request:?}"
        );
    }
}
