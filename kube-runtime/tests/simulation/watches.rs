//! A watcher's timing, and its answers to servers that misbehave.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt};
use kube_runtime::{
    Controller, Informer, WatchStreamExt, reflector,
    watcher::{self, Error, Event, watcher},
};
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::{
    engine::{rest, within},
    model::{CONFIG_MAPS, Server, State, Streaming, Trouble},
};

type Events = BoxStream<'static, watcher::Result<Event<ConfigMap>>>;

fn server_with(names: &[&str]) -> Server {
    let server = Server::default();
    names.iter().for_each(|name| server.state().put(CONFIG_MAPS, name, json!({})));
    server
}

fn watch(server: &Server, config: watcher::Config) -> Events {
    watcher(Api::all(server.client()), config).boxed()
}

/// What comes within `seconds`, in short.
async fn gather(events: &mut Events, seconds: u64) -> Vec<String> {
    let describe = |item: watcher::Result<Event<ConfigMap>>| match item {
        Ok(Event::Init) => "init".to_owned(),
        Ok(Event::InitDone) => "done".to_owned(),
        Ok(Event::InitApply(object) | Event::Apply(object)) => object.name_any(),
        Ok(Event::Delete(object)) => format!("-{}", object.name_any()),
        Err(_) => "error".to_owned(),
    };
    events.take_until(tokio::time::sleep(Duration::from_secs(seconds))).map(describe).collect().await
}

fn gaps_between_requests(server: &Server) -> Vec<Duration> {
    server.state().requests.windows(2).map(|pair| pair[1].0 - pair[0].0).collect()
}

#[tokio::test(start_paused = true)]
async fn the_delay_grows_while_every_attempt_is_forbidden_or_closes_at_once() {
    for trouble in [Trouble::Status(403), Trouble::CloseAtOnce] {
        let server = server_with(&["a"]);
        let mut events = watch(&server, watcher::Config::default());
        gather(&mut events, 2).await;
        {
            let mut state = server.state();
            state.trouble = Some((trouble, 100));
            state.end_watches();
            state.requests.clear();
        }
        assert!(gather(&mut events, 200).await.iter().all(|item| item == "error" || item == "init"));
        // Checks run beside a watch, at a pace of their own.
        server.state().requests.retain(|(_, uri)| !uri.contains("fieldSelector"));
        let gaps = gaps_between_requests(&server);
        assert!(gaps[..6].is_sorted() && gaps[0] < Duration::from_secs(1), "{gaps:?}");
        assert!(gaps[6..].iter().all(|gap| (22..=30).contains(&gap.as_secs())), "{gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_backoff_overlaps_the_watchers_own() {
    let server = server_with(&[]);
    server.state().trouble = Some((Trouble::Refuse, 100));
    gather(&mut watch(&server, watcher::Config::default()).default_backoff().boxed(), 100).await;
    let gaps = gaps_between_requests(&server);
    assert!(gaps.len() > 10 && gaps.iter().all(|gap| *gap < Duration::from_millis(5010)), "{gaps:?}");
}

#[tokio::test(start_paused = true)]
async fn a_server_that_was_down_for_20_s_is_watched_again_within_10_s() {
    let server = server_with(&["a"]);
    let mut events = watch(&server, watcher::Config::default()).default_backoff().boxed();
    gather(&mut events, 5).await;
    server.state().trouble = Some((Trouble::Refuse, 100));
    server.state().break_watches();
    gather(&mut events, 20).await;
    {
        let mut state = server.state();
        state.put(CONFIG_MAPS, "b", json!({}));
        state.compact();
        state.trouble = None;
    }
    assert_eq!(gather(&mut events, 10).await, ["init", "a", "b", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_is_too_large_leads_to_a_fresh_list() {
    let server = server_with(&["a", "b", "c"]);
    let mut events = watch(&server, watcher::Config::default()).reflect(reflector::store().1).boxed();
    gather(&mut events, 5).await;
    server.state().trouble = Some((Trouble::Refuse, 100));
    server.state().restore();
    gather(&mut events, 5).await;
    server.state().put(CONFIG_MAPS, "z", json!({}));
    server.state().trouble = None;
    assert_eq!(gather(&mut events, 10).await, ["init", "z", "-a", "-b", "-c", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_hangs_times_out_and_is_tried_again() {
    let server = server_with(&["a"]);
    server.state().trouble = Some((Trouble::Hang, 100));
    let (mut events, start) = (watch(&server, watcher::Config::default()), Instant::now());
    let first = timeout(Duration::from_secs(600), events.next()).await.unwrap();
    assert!(matches!(first, Some(Err(Error::Stalled(_)))), "{first:?}");
    assert_eq!(start.elapsed().as_secs(), 65);
    server.state().trouble = None;
    assert_eq!(gather(&mut events, 2).await, ["init", "a", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_streaming_lists_is_listed_by_pages() {
    let server = server_with(&["a", "b"]);
    server.state().streaming = Streaming::Ignored;
    let mut events = watch(&server, watcher::Config::default().streaming_lists());
    assert_eq!(gather(&mut events, 11).await, ["init", "a", "b", "init", "a", "b", "done"]);
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_spares_a_quiet_watch_the_relist() {
    let server = server_with(&["a"]);
    let mut events = watch(&server, watcher::Config::default());
    gather(&mut events, 5).await;
    {
        let mut state = server.state();
        state.put(crate::model::SECRETS, "elsewhere", json!({}));
        state.send_bookmarks();
        state.compact();
        state.end_watches();
        state.put(CONFIG_MAPS, "b", json!({}));
    }
    assert_eq!(gather(&mut events, 5).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn lists_that_expire_every_time_slow_down_and_are_reported() {
    let server = server_with(&["a"]);
    server.state().forgetful = true;
    let items = gather(&mut watch(&server, watcher::Config::default()), 300).await;
    let lists = items.iter().filter(|item| *item == "done").count();
    assert!((10..20).contains(&lists), "{lists} lists");
    assert_eq!(items[..9], ["init", "a", "done"].repeat(3));
    assert!(items.contains(&"error".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_list_without_a_version_syncs_the_cache_and_is_watched_from_no_version() {
    let server = server_with(&["a"]);
    server.state().versionless = true;
    let informer = Informer::new(Api::<ConfigMap>::all(server.client()), watcher::Config::default());
    let mut changes = informer.subscribe().map(|change| change.name().to_owned());
    assert_eq!(within(5, &mut changes).await, ["a"]);
    assert!(informer.store().is_ok());
    server.state().put(CONFIG_MAPS, "b", json!({}));
    assert_eq!(within(100, &mut changes).await, ["b"]);

    let requests = &server.state().requests;
    assert_eq!(requests.len(), 2, "{requests:?}");
    // To the server, an empty version is none.
    assert!(requests[1].1.ends_with("&resourceVersion="), "{requests:?}");
}

#[tokio::test(start_paused = true)]
async fn a_controller_whose_watch_is_refused_is_ready_for_30_s_although_its_lists_succeed() {
    let server = server_with(&["a"]);
    server.state().watch_trouble = Some(Trouble::Status(403));
    let controller = Controller::new(Api::all(server.client()), watcher::Config::default());
    let monitor = controller.monitor();
    let mut runs = controller.run_requests(rest, Arc::new(()));
    within(29, &mut runs).await;
    assert!(monitor.check_ready().is_ok());
    within(1, &mut runs).await;
    for _ in 0..100 {
        within(1, &mut runs).await;
        assert!(monitor.check_ready().is_err());
    }
}

/// The requests that are no watches.
fn lists(server: &Server) -> Vec<String> {
    let state = server.state();
    state.requests.iter().map(|(_, uri)| uri.clone()).filter(|uri| !uri.contains("watch=")).collect()
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_watch_that_can_replay_an_event_makes_no_list_and_repeats_nothing() {
    let interruptions: [fn(&mut State); 4] = [
        State::break_watches,
        State::end_watches,
        |state| state.watch_trouble = Some(Trouble::Status(429)),
        |state| state.trouble = Some((Trouble::Refuse, 100)),
    ];
    let server = server_with(&["a"]);
    let mut events = watch(&server, watcher::Config::default());
    gather(&mut events, 2).await;
    server.state().put(CONFIG_MAPS, "b", json!({}));
    server.state().delete(CONFIG_MAPS, "a");
    assert_eq!(gather(&mut events, 2).await, ["b", "-a"]);
    server.state().requests.clear();
    for interrupt in interruptions.repeat(2) {
        interrupt(&mut server.state());
        server.state().break_watches();
        assert!(gather(&mut events, 10).await.iter().all(|item| item == "error"));
        server.state().trouble = None;
        server.state().watch_trouble = None;
        assert!(gather(&mut events, 40).await.is_empty());
    }
    server.state().put(CONFIG_MAPS, "c", json!({}));
    assert_eq!(gather(&mut events, 1).await, ["c"]);
    assert_eq!(lists(&server), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_with_nothing_to_replay_goes_on_while_its_check_is_turned_away() {
    let troubles: [fn(&mut State) -> &mut Option<Trouble>; 2] =
        [|it| &mut it.list_trouble, |it| &mut it.page_trouble];
    for (trouble_of, trouble) in
        troubles.into_iter().flat_map(|it| [(it, Trouble::Status(429)), (it, Trouble::Hang)])
    {
        let server = server_with(&["a", "b"]);
        let mut events = watch(&server, watcher::Config::default().page_size(1));
        gather(&mut events, 5).await;
        *trouble_of(&mut server.state()) = Some(trouble);
        server.state().end_watches();
        for name in ["c", "d"] {
            assert!(gather(&mut events, 20).await.is_empty());
            server.state().put(CONFIG_MAPS, name, json!({}));
            assert_eq!(gather(&mut events, 1).await, [name]);
        }
        *trouble_of(&mut server.state()) = None;
        server.state().requests.clear();
        assert!(gather(&mut events, 200).await.is_empty());
        assert!(lists(&server).iter().any(|uri| uri.contains("continue=")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_gives_the_same_version_to_other_content_is_noticed() {
    for (was_watched, keeps_history) in [(true, true), (true, false), (false, true), (false, false)] {
        let server = server_with(&["a", "b"]);
        let backup = server.state().backup();
        let mut events = watch(&server, watcher::Config::default());
        if was_watched {
            gather(&mut events, 2).await;
        }
        server.state().put(CONFIG_MAPS, "a", json!({ "data": { "from": "before" } }));
        gather(&mut events, 2).await;

        server.state().restore_from(backup);
        server.state().put(CONFIG_MAPS, "a", json!({ "data": { "from": "after" } }));
        if !keeps_history {
            server.state().compact();
        }
        assert_eq!(
            gather(&mut events, 11).await,
            ["init", "a", "b", "done"],
            "{was_watched} {keeps_history}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_server_that_stays_silent_is_listed_after_five_seconds() {
    let server = server_with(&["a", "b"]);
    let backup = server.state().backup();
    let mut events = watch(&server, watcher::Config::default());
    gather(&mut events, 2).await;
    server.state().put(CONFIG_MAPS, "lost", json!({}));
    gather(&mut events, 2).await;
    server.state().restore_from(backup);
    assert_eq!(gather(&mut events, 6).await, ["init", "a", "b", "done"]);
}

#[tokio::test(start_paused = true)]
async fn where_only_lists_get_through_one_is_made_every_two_minutes() {
    let server = server_with(&["a"]);
    let mut events = watch(&server, watcher::Config::default());
    gather(&mut events, 2).await;
    server.state().watch_trouble = Some(Trouble::Status(503));
    server.state().break_watches();
    let items = gather(&mut events, 300).await;
    assert_eq!(items.iter().filter(|item| *item == "done").count(), 2);
}
