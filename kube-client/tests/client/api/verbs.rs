use std::fmt::Debug;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Secret},
    rbac::v1::Role,
};
use kube_client::{
    Api, Error, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DeserializeGuard, DynamicObject, GetParams, ListEvent, ListParams,
        ObjectList, ObjectMeta, PartialObjectMetaExt, Patch, PatchParams, PostParams, Preconditions,
        Selector, ValidationDirective, VersionMatch, WatchEvent, WatchParams,
        entry::{CommitError, CommitValidationError},
    },
    core::Expression,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::{
    Gadget, GadgetStatus, OWN_OBJECTS, Outcome, config_map, config_maps, from_json, gadget, next_change,
    refusal, sandbox,
};

fn names<K: Resource>(list: &ObjectList<K>) -> Vec<String> {
    list.iter().map(ResourceExt::name_any).collect()
}

async fn life_cycle<K>(api: Api<K>, make: impl Fn(&str) -> K) -> Outcome
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let (post, all) = (PostParams::default(), ListParams::default());
    let start = api.list(&all).await?.metadata.resource_version.ok_or("a list has a version")?;
    let mut events = api.watch(&WatchParams::default().fields(OWN_OBJECTS), &start).await?;

    api.create(&PostParams { dry_run: true, ..post.clone() }, &make("a")).await?;
    assert!(api.get_opt("a").await?.is_none());
    assert!(api.get_metadata_opt("a").await?.is_none());
    assert!(refusal(api.get("a").await).is_not_found());

    let mut created = api.create(&post, &make("a")).await?;
    let taken = refusal(api.create(&post, &make("a")).await);
    assert!(taken.is_already_exists() && !taken.is_conflict());
    let since_creation = GetParams::at(&created.resource_version().unwrap_or_default());
    assert_eq!(api.get_with("a", &since_creation).await?.meta(), created.meta());

    created.labels_mut().insert("tier".into(), "edge".into());
    let replaced = api.replace("a", &post, &created).await?;
    assert_eq!(replaced.labels()["tier"], "edge");
    assert!(refusal(api.replace("a", &post, &created).await).is_conflict());

    let outdated = Preconditions { resource_version: created.resource_version(), uid: None };
    assert!(refusal(api.delete("a", &DeleteParams::default().preconditions(outdated)).await).is_conflict());
    api.delete("a", &DeleteParams::default().dry_run()).await?;
    let same = Preconditions { resource_version: None, uid: created.uid() };
    let gone = api.delete("a", &DeleteParams::background().preconditions(same)).await?;
    assert!(gone.right().is_some_and(|status| status.is_success()));

    assert!(
        matches!(next_change(&mut events).await?, WatchEvent::Added(seen) if seen.uid() == created.uid())
    );
    assert!(
        matches!(next_change(&mut events).await?, WatchEvent::Modified(seen) if seen.meta() == replaced.meta())
    );
    assert!(
        matches!(next_change(&mut events).await?, WatchEvent::Deleted(seen) if seen.uid() == created.uid())
    );

    for name in ["b", "c", "d", "e", "f"] {
        api.create(&post, &make(name)).await?;
    }
    let kept = api.metadata().delete("b", &DeleteParams::foreground()).await?.left();
    assert!(kept.is_some_and(|kept| kept.finalizers() == ["foregroundDeletion"]));
    assert!(api.metadata().delete("e", &DeleteParams::default()).await?.is_right());
    let (delete, only) =
        (DeleteParams::default(), |name| all.clone().fields(&format!("metadata.name={name}")));
    assert_eq!(
        api.delete_collection(&delete, &only("c")).await?.left().as_ref().map(names),
        Some(vec!["c".into()])
    );
    let deleted = api.metadata().delete_collection(&delete, &only("d")).await?;
    assert_eq!(deleted.left().as_ref().map(names), Some(vec!["d".into()]));
    // Whether `b` is still there depends on whether the server has a garbage collector.
    assert_eq!(names(&api.list(&all.fields(&format!("{OWN_OBJECTS},metadata.name!=b"))).await?), ["f"]);
    Ok(())
}

#[tokio::test]
async fn every_verb_works_on_a_built_in_kind() -> Outcome {
    life_cycle(config_maps().await?, config_map).await
}

#[tokio::test]
async fn every_verb_works_on_a_custom_kind() -> Outcome {
    let (client, namespace) = sandbox().await?;
    life_cycle(Api::namespaced(client, &namespace), gadget).await
}

#[tokio::test]
async fn every_verb_works_on_dynamic_objects() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let resource = ApiResource::erase::<ConfigMap>(&());
    let make = |name: &str| DynamicObject::new(name, &resource).data(json!({ "data": { "key": "value" } }));
    let api = Api::namespaced_with(client, &namespace, &resource);
    life_cycle(api.clone(), make).await?;
    assert_eq!(api.get("f").await?.try_parse::<ConfigMap>()?.data, config_map("f").data);
    Ok(())
}

#[tokio::test]
async fn a_listed_dynamic_object_knows_its_kind_and_can_be_applied_back() -> Outcome {
    let (client, namespace) = sandbox().await?;
    Api::namespaced(client.clone(), &namespace).create(&PostParams::default(), &config_map("a")).await?;
    let api =
        Api::<DynamicObject>::namespaced_with(client, &namespace, &ApiResource::erase::<ConfigMap>(&()));
    let only_ours = ListParams::default().fields("metadata.name=a");

    let listed = api.list(&only_ours).await?.items.remove(0);
    let streamed = Box::pin(api.list_stream(&only_ours)).try_next().await?.unwrap();
    for mut object in [listed, streamed] {
        object.metadata = ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() };
        let applied = api.patch("a", &PatchParams::apply("test"), &Patch::Apply(&object)).await?;
        assert_eq!(applied.types, object.types);
    }
    Ok(())
}

#[tokio::test]
async fn each_type_of_patch_has_its_own_effect() -> Outcome {
    let maps = config_maps().await?;
    let plain = PatchParams::default();
    let applied = |value: &str| {
        Patch::Apply(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "a" }, "data": { "key": value } }),
        )
    };
    let value = |map: ConfigMap| map.data.unwrap_or_default().remove("key").unwrap_or_default();

    let awkward = "\u{7f}\u{85} \u{2028} \u{fffe}\u{1f980}";
    assert_eq!(value(maps.patch("a", &PatchParams::apply("one"), &applied(awkward)).await?), awkward);
    assert!(refusal(maps.patch("a", &PatchParams::apply("two"), &applied("2")).await).is_conflict());
    assert_eq!(value(maps.patch("a", &PatchParams::apply("two").force(), &applied("2")).await?), "2");
    assert_eq!(value(maps.patch("a", &PatchParams::apply("two").dry_run(), &applied("3")).await?), "3");
    assert_eq!(value(maps.get("a").await?), "2");

    let finalizer = |name: &str| json!({ "metadata": { "finalizers": [name] } });
    maps.patch("a", &plain, &Patch::Merge(finalizer("example.com/a"))).await?;
    assert_eq!(
        maps.patch("a", &plain, &Patch::Strategic(finalizer("example.com/b"))).await?.finalizers().len(),
        2
    );
    assert_eq!(
        maps.patch("a", &plain, &Patch::Merge(finalizer("example.com/c"))).await?.finalizers(),
        ["example.com/c"]
    );
    let remove = Patch::Json::<()>(from_json(json!([{ "op": "remove", "path": "/metadata/finalizers/0" }])));
    assert!(maps.patch("a", &plain, &remove).await?.finalizers().is_empty());

    let labels = ObjectMeta { labels: Some([("tier".into(), "edge".into())].into()), ..Default::default() };
    let labels = Patch::Apply(labels.into_request_partial::<ConfigMap>());
    assert_eq!(
        maps.patch_metadata("a", &PatchParams::apply("three"), &labels).await?.labels()["tier"],
        "edge"
    );

    let misspelt = Patch::Merge(json!({ "dta": {} }));
    maps.patch("a", &plain.clone().validation_ignore(), &misspelt).await?;
    assert!(refusal(maps.patch("a", &plain.validation_strict(), &misspelt).await).message.contains("dta"));
    Ok(())
}

#[tokio::test]
async fn an_apis_field_validation_covers_every_write_unless_a_patch_has_its_own() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let resource = ApiResource::erase::<super::Gadget>(&());
    let lenient = Api::<DynamicObject>::namespaced_with(client, &namespace, &resource);
    let strict = lenient.clone().with_field_validation(ValidationDirective::Strict);
    let typo = json!({ "spec": { "replicas": 1, "typo": 1 }, "status": { "replicas": 1, "typo": 1 } });
    let (post, plain, patch) = (PostParams::default(), PatchParams::default(), Patch::Merge(typo.clone()));
    let new = |name| DynamicObject::new(name, &resource).data(typo.clone());

    let stored = lenient.create(&post, &new("a")).await?.data(typo.clone());
    for status in [
        refusal(strict.create(&post, &new("b")).await),
        refusal(strict.create(&PostParams { dry_run: true, ..Default::default() }, &new("b")).await),
        refusal(strict.replace("a", &post, &stored).await),
        refusal(strict.replace_status("a", &post, &stored).await),
        refusal(strict.patch_metadata("a", &plain, &patch).await),
    ] {
        assert!(status.message.contains("unknown field"), "{status}");
    }
    strict.patch("a", &plain.validation_ignore(), &patch).await?;
    assert_eq!(strict.list(&ListParams::default()).await?.items.len(), 1);
    Ok(())
}

#[tokio::test]
async fn pages_add_up_to_one_snapshot() -> Outcome {
    // A server counts the remaining items only for a list with no selector, so the kind is one that nothing else creates.
    let (client, namespace) = sandbox().await?;
    let secrets = Api::<Secret>::namespaced(client, &namespace);
    let secret = |name: &str| from_json(json!({ "metadata": { "name": name } }));
    for name in ["a", "b", "c", "d", "e"] {
        secrets.create(&PostParams::default(), &secret(name)).await?;
    }
    let pairs = ListParams::default().limit(2);
    let first = secrets.list_metadata(&pairs.clone().match_any()).await?;
    assert_eq!((names(&first), first.metadata.remaining_item_count), (vec!["a".into(), "b".into()], Some(3)));
    let token = first.metadata.continue_.ok_or("the first page has a token")?;
    let second: Vec<_> =
        secrets.list_page(&pairs.clone().continue_token(&token)).await?.try_collect().await?;
    let [ListEvent::Metadata(page), ListEvent::Object(c), ListEvent::Object(_)] = &second[..] else {
        panic!("{second:?}")
    };
    assert_eq!((&page.resource_version, c.name_any().as_str()), (&first.metadata.resource_version, "c"));

    let mut stream = secrets.metadata().list_stream(&pairs).map_ok(|found| found.name_any());
    assert_eq!(stream.try_next().await?.as_deref(), Some("a"));
    secrets.create(&PostParams::default(), &secret("late")).await?;
    assert_eq!(stream.try_collect::<Vec<_>>().await?, ["b", "c", "d", "e"]);

    let before = ListParams::default().at(&page.resource_version.clone().unwrap_or_default());
    assert_eq!(secrets.list(&before.matching(VersionMatch::Exact)).await?.items.len(), 5);
    Ok(())
}

#[tokio::test]
async fn typed_selectors_mean_the_same_here_and_on_the_server() -> Outcome {
    let maps = config_maps().await?;
    for (name, labels) in
        [("a", json!({})), ("b", json!({ "k": "" })), ("c", json!({ "k": "1" })), ("d", json!({ "k": "2" }))]
    {
        maps.create(
            &PostParams::default(),
            &from_json(json!({ "metadata": { "name": name, "labels": labels } })),
        )
        .await?;
    }
    let all = maps.list(&ListParams::default()).await?;
    let mut selectors: Vec<Selector> =
        vec![Expression::In("k".into(), [].into()).into(), Expression::NotIn("k".into(), [].into()).into()];
    for text in ["k", "!k", "k=", "k==1", "k!=1", "k in (1,2)", "k in (,1)", "k in ()", "k notin (1), k", ""]
    {
        selectors.push(text.parse()?);
    }
    for selector in selectors {
        let here: Vec<_> =
            all.iter().filter(|map| selector.matches(map.labels())).map(ResourceExt::name_any).collect();
        assert_eq!(
            names(&maps.list(&ListParams::default().labels_from(&selector)).await?),
            here,
            "{selector}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn names_with_characters_of_urls_reach_their_own_object() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let roles = Api::<Role>::namespaced(client, &namespace);
    for name in ["a", "a?watch=true", "a#b", "system:a b+é&c"] {
        roles.create(&PostParams::default(), &from_json(json!({ "metadata": { "name": name } }))).await?;
        assert_eq!(roles.get_metadata(name).await?.name_any(), name);
    }
    roles.delete("a#b", &DeleteParams::default()).await?;
    assert_eq!(names(&roles.list(&ListParams::default()).await?), ["a", "a?watch=true", "system:a b+é&c"]);
    Ok(())
}

#[tokio::test]
async fn a_cluster_scoped_kind_ignores_the_namespace_of_its_scope() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let namespaces = Api::<Namespace>::in_scope(client.clone(), Some("other"), &());
    assert_eq!(namespaces.get(&namespace).await?.name_any(), namespace);
    assert_eq!(Api::<ConfigMap>::in_scope(client, Some("other"), &()).namespace(), Some("other"));
    Ok(())
}

#[tokio::test]
async fn an_entry_keeps_the_fields_that_its_type_lacks() -> Outcome {
    #[derive(kube_core::Resource, Clone, Debug, Deserialize, Serialize)]
    #[resource(inherit = Role)]
    struct Verbs {
        metadata: ObjectMeta,
        rules: Vec<OnlyVerbs>,
    }

    #[derive(Clone, Debug, Deserialize, Serialize)]
    struct OnlyVerbs {
        verbs: Vec<String>,
    }

    let (client, namespace) = sandbox().await?;
    let rule = |resource: &str, verbs: &[&str]| json!({ "apiGroups": [""], "resources": [resource], "verbs": verbs });
    let roles = Api::<Role>::namespaced(client.clone(), &namespace);
    let role =
        json!({ "metadata": { "name": "a" }, "rules": [rule("pods", &["get"]), rule("secrets", &["list"])] });
    roles.create(&PostParams::default(), &from_json(role)).await?;

    let views = Api::<Verbs>::namespaced(client, &namespace);
    let mut entry = views.entry("a").await?.or_insert(|| unreachable!());
    entry.get_mut().rules.remove(0);
    entry.commit(&PostParams::default()).await?;
    entry.get_mut().rules[0].verbs.push("watch".into());
    entry.commit(&PostParams::default()).await?;

    let metadata = roles.metadata();
    let mut entry = metadata.entry("a").await?.or_insert(|| unreachable!());
    entry.get_mut().labels_mut().insert("k".into(), "v".into());
    entry.commit(&PostParams::default()).await?;
    let stored = roles.get("a").await?;
    assert_eq!(
        (json!(stored.rules), stored.labels().len()),
        (json!([rule("secrets", &["list", "watch"])]), 1)
    );
    Ok(())
}

#[tokio::test]
async fn an_entry_creates_then_replaces_and_notices_races() -> Outcome {
    let maps = config_maps().await?;
    let post = PostParams::default();
    let label = |value: &'static str| {
        move |map: &mut ConfigMap| drop(map.labels_mut().insert("k".into(), value.into()))
    };

    let mut entry = maps.entry("a").await?.and_modify(label("unused")).or_insert(ConfigMap::default);
    entry.commit(&PostParams { dry_run: true, ..post.clone() }).await?;
    assert!(maps.get_opt("a").await?.is_none());
    entry.commit(&post).await?;
    assert_eq!(entry.get(), &maps.get("a").await?);
    assert!(entry.get().labels().is_empty());

    maps.entry("a").await?.and_modify(label("rival")).or_insert(|| unreachable!()).commit(&post).await?;
    entry.commit(&post).await?;
    let lost = entry.and_modify(label("late")).commit(&post).await;
    assert!(matches!(lost, Err(CommitError::Save(Error::Api(status))) if status.is_conflict()));
    assert_eq!(maps.get("a").await?.labels()["k"], "rival");

    let misnamed = maps.entry("b").await?.or_insert(|| config_map("c")).commit(&post).await;
    assert!(matches!(misnamed, Err(CommitError::Validate(CommitValidationError::NameMismatch { .. }))));
    Ok(())
}

#[tokio::test]
async fn an_object_that_does_not_fit_fails_a_list_but_not_a_stream_or_a_guard() -> Outcome {
    #[derive(Clone, Debug, Deserialize, kube_core::Resource)]
    #[resource(inherit = ConfigMap)]
    struct WithData {
        metadata: ObjectMeta,
        #[serde(rename = "data")]
        _data: serde::de::IgnoredAny,
    }
    let (client, namespace) = sandbox().await?;
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    for map in [config_map("a"), ConfigMap { data: None, ..config_map("b") }, config_map("c")] {
        maps.create(&PostParams::default(), &map).await?;
    }
    let strict = Api::<WithData>::namespaced(client.clone(), &namespace);
    let all = ListParams::default().fields(OWN_OBJECTS);
    let error = strict.list(&all).await.err().ok_or("the list must fail")?;
    assert_eq!(error.to_string(), format!("cannot decode {namespace}/b: missing field `data`"));
    let streamed: Vec<_> = strict.list_stream(&all.clone().limit(2)).map(|item| item.is_ok()).collect().await;
    assert_eq!(streamed, [true, false, true]);

    let guarded = Api::<DeserializeGuard<WithData>>::namespaced(client, &namespace).list(&all).await?;
    assert_eq!(names(&guarded), ["a", "b", "c"]);
    assert_eq!(guarded.iter().map(|guard| guard.0.is_ok()).collect::<Vec<_>>(), streamed);
    Ok(())
}

#[tokio::test]
async fn a_kind_that_is_not_served_is_not_found() -> Outcome {
    let (client, _) = sandbox().await?;
    let absent =
        ApiResource::from_gvk(&kube_client::api::GroupVersionKind::gvk("absent.example.com", "v1", "Thing"));
    let things = Api::<DynamicObject>::all_with(client, &absent);
    assert!(refusal(things.list_metadata(&ListParams::default()).await).is_not_found());
    assert_eq!(refusal(things.watch(&WatchParams::default(), "0").await).code, 404);
    Ok(())
}

#[tokio::test]
async fn an_apply_creates_takes_fields_over_and_keeps_the_status_apart() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let gadgets = Api::<Gadget>::namespaced(client, &namespace);
    let mut read_back = gadgets.apply("first", &gadget("a")).await?;
    read_back.spec.replicas = 2;
    read_back.status = Some(GadgetStatus { replicas: 7 });
    let updated = gadgets.apply("second", &read_back).await?;
    assert_eq!((updated.spec.replicas, updated.status.is_none()), (2, true));
    assert!(refusal(gadgets.apply("second", &read_back).await).is_conflict());

    assert!(refusal(gadgets.apply_status("second", &read_back).await).is_conflict());

    read_back.metadata.resource_version = None;
    read_back.spec.replicas = 3;
    let reported = gadgets.apply_status("second", &read_back).await?;
    assert_eq!((reported.spec.replicas, reported.status.map(|status| status.replicas)), (2, Some(7)));

    read_back.metadata.name = None;
    let unnamed =
        gadgets.apply("first", &read_back).await.err().ok_or("an object without a name was applied")?;
    assert!(unnamed.to_string().contains("metadata.name"), "{unnamed}");
    Ok(())
}

#[tokio::test]
async fn metadata_that_was_read_can_be_applied() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let gadgets = Api::<Gadget>::namespaced(client.clone(), &namespace);
    gadgets.apply("first", &gadget("a")).await?;
    let mut metadata = gadgets.get_metadata("a").await?;
    metadata.labels_mut().insert("seen".into(), "yes".into());
    Api::namespaced(client, &namespace).apply("second", &metadata).await?;
    assert_eq!(gadgets.get("a").await?.labels()["seen"], "yes");
    Ok(())
}

#[tokio::test]
async fn a_reference_to_another_kind_or_a_wrong_scope_is_named() -> Outcome {
    let (client, namespace) = sandbox().await?;
    let gadget = Api::<Gadget>::namespaced(client.clone(), &namespace).apply("test", &gadget("a")).await?;
    let error = client.fetch::<ConfigMap>(&gadget.object_ref(&())).await.unwrap_err().to_string();
    assert!(error.contains("names a Gadget, and not a ConfigMap"), "{error}");
    let error = Api::<ConfigMap>::all(client).get("a").await.unwrap_err().to_string();
    assert!(error.contains("needs `Api::namespaced`"), "{error}");
    Ok(())
}
