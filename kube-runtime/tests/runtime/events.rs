//! The Event recorder against a real API server.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{core::v1::ObjectReference, events::v1::Event as Stored};
use kube_client::{Api, ResourceExt, api::ListParams};
use kube_runtime::events::{Event, EventType, Recorder, Reporter};
use kube_testkit::{ControlPlane, allow};

fn warning(reason: &str, note: &str) -> Event {
    let (reason, note) = (reason.into(), Some(note.into()));
    Event { type_: EventType::Warning, reason, note, action: "Reconcile".into(), secondary: None }
}

fn object(namespace: Option<&str>, name: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("example.com/v1".into()),
        kind: Some("Widget".into()),
        namespace: namespace.map(Into::into),
        name: Some(name.into()),
        ..ObjectReference::default()
    }
}

async fn setup(reporter: impl Into<Reporter>) -> Result<(Recorder, String, Api<Stored>)> {
    let cluster = ControlPlane::shared().await?;
    let namespace = cluster.namespace().await?;
    let user = cluster.user([allow("events.k8s.io", &["events"], &["create", "patch"])]).await?;
    let events = Api::namespaced(cluster.client().await?, &namespace);
    Ok((Recorder::new(user.client().await?, reporter.into()), namespace, events))
}

/// The note and count of each stored Event, sorted.
async fn counts(events: &Api<Stored>) -> Result<Vec<(String, i32)>> {
    let count = |event: Stored| (event.note.unwrap(), event.series.map_or(1, |series| series.count));
    let mut counts: Vec<_> =
        events.list(&ListParams::default()).await?.items.into_iter().map(count).collect();
    counts.sort();
    Ok(counts)
}

#[tokio::test]
async fn identical_events_become_a_series_and_a_new_note_is_a_new_event() -> Result<()> {
    let (recorder, namespace, events) = setup("example.com/tester").await?;
    let (widget, full) = (object(Some(&namespace), "w"), warning("Failed", "disk full"));
    try_join_all((0..5).map(|_| recorder.publish(&full, &widget))).await?;
    let edited = ObjectReference { resource_version: Some("7".into()), ..widget };
    recorder.clone().publish(&full, &edited).await?;
    recorder.publish(&warning("Failed", "no route"), &edited).await?;
    assert_eq!(counts(&events).await?, [("disk full".into(), 6), ("no route".into(), 1)]);

    events.delete_collection(&Default::default(), &ListParams::default()).await?;
    recorder.publish(&full, &edited).await?;
    assert_eq!(counts(&events).await?, [("disk full".into(), 7)], "an expired Event is created again");
    Ok(())
}

#[tokio::test]
async fn a_burst_is_limited_without_silencing_other_reasons() -> Result<()> {
    let (recorder, namespace, events) = setup("tester").await?;
    let widget = object(Some(&namespace), "w");
    let flood: Vec<_> = (0..100).map(|attempt| warning("Failed", &format!("attempt {attempt}"))).collect();
    try_join_all(flood.iter().map(|event| recorder.publish(event, &widget))).await?;
    assert_eq!(counts(&events).await?.len(), 25);
    recorder.publish(&warning("Recovered", "well again"), &widget).await?;
    assert_eq!(counts(&events).await?.len(), 26);
    Ok(())
}

#[tokio::test]
async fn long_text_is_cut_at_a_character_boundary() -> Result<()> {
    let long = "€".repeat(2000);
    let (recorder, namespace, events) =
        setup(Reporter { controller: "tester".into(), instance: Some(long.clone()) }).await?;
    let event = Event { action: long.clone(), ..warning(&long, &long) };
    recorder.publish(&event, &object(Some(&namespace), "w")).await?;
    let stored = events.list(&ListParams::default()).await?.items.remove(0);
    assert_eq!(stored.note, Some("€".repeat(341)));
    assert_eq!(
        [stored.reason, stored.action, stored.reporting_instance],
        [(); 3].map(|()| Some("€".repeat(42)))
    );
    Ok(())
}

#[tokio::test]
async fn any_objects_name_gives_a_valid_event_name() -> Result<()> {
    let (recorder, namespace, events) = setup("tester").await?;
    let names = ["system:Node Reader", "..-é-..", "", &"a".repeat(253), &"a-".repeat(200), &"b.".repeat(200)];
    for name in names {
        recorder.publish(&warning("Seen", "note"), &object(Some(&namespace), name)).await?;
    }
    let stored = events.list(&ListParams::default()).await?.items;
    assert_eq!(stored.len(), names.len());
    assert!(stored.iter().any(|event| event.name_any().starts_with("system-node-reader.")));
    Ok(())
}

#[tokio::test]
async fn an_event_about_a_cluster_scoped_object_goes_to_the_default_namespace() -> Result<()> {
    let (recorder, unique, events) = setup("tester").await?;
    recorder.publish(&warning("Seen", "note"), &object(None, &unique)).await?;
    let about_it = ListParams::default().fields(&format!("regarding.name={unique}"));
    let stored = Api::<Stored>::all(events.into_client()).list(&about_it).await?.items;
    assert_eq!(stored.iter().map(ResourceExt::namespace).collect::<Vec<_>>(), [Some("default".into())]);
    Ok(())
}

#[tokio::test]
async fn any_reporters_name_gives_a_valid_one_and_a_valid_one_is_kept() -> Result<()> {
    let (_, namespace, events) = setup("tester").await?;
    let long_name = format!("{} tail", "n".repeat(62));
    let long_prefix = format!("{}.tail/x", "p".repeat(252));
    let cases = [
        ("example.com/Back_ups.v2", "example.com/Back_ups.v2"),
        ("My Operator", "My-Operator"),
        (" (operator) ", "operator"),
        ("my_crate::Backups", "my_crate--Backups"),
        ("Example.COM/backups", "example.com/backups"),
        ("github.com/acme/backups", "github.com-acme/backups"),
        ("/backups/", "backups"),
        ("backups/", "backups"),
        ("example.com/?", "example.com/controller"),
        ("", "controller"),
        ("оператор", "controller"),
        (&long_name, &"n".repeat(62)),
        (&long_prefix, &format!("{}/x", "p".repeat(252))),
    ];
    for (number, (given, expected)) in cases.into_iter().enumerate() {
        let recorder = Recorder::new(events.client().clone(), given.into());
        recorder.publish(&warning("Seen", "note"), &object(Some(&namespace), &number.to_string())).await?;
        let stored = events.list(&ListParams::default().fields(&format!("regarding.name={number}"))).await?;
        assert_eq!(stored.items[0].reporting_controller.as_deref(), Some(expected));
        assert_eq!(recorder.reporter().controller, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_blank_or_odd_instance_reason_and_action_are_accepted() -> Result<()> {
    for (given, expected) in [("", "Unknown"), (" \n", "Unknown"), ("two words\0é", "two words\0é")] {
        let reporter = Reporter { controller: String::new(), instance: Some(given.into()) };
        let (recorder, namespace, events) = setup(reporter).await?;
        let event = Event { action: given.into(), ..warning(given, "") };
        recorder.publish(&event, &object(Some(&namespace), "w")).await?;
        let stored = events.list(&ListParams::default()).await?.items.remove(0);
        assert_eq!([stored.reason.unwrap(), stored.action.unwrap()], [expected; 2]);
        assert!(!stored.reporting_instance.unwrap().trim().is_empty());
    }
    Ok(())
}
