use std::{sync::Arc, time::Duration};

use tokio::time::advance;

use super::{Thing, Writer, packed_cache, thing};
use crate::{
    cache::{Store, copies::PERIOD},
    object::ObjectRef,
    watch::list_watch::{Event, WatchStep},
};

fn filled() -> (Store<Thing<u32>>, Writer<Thing<u32>>) {
    let (store, mut writer) = packed_cache();
    for name in ["a", "b"] {
        writer.apply(&Event::Apply(thing(name, 1)));
    }
    (store, writer)
}

fn get(store: &Store<Thing<u32>>, name: &str) -> Arc<Thing<u32>> {
    store.get(&ObjectRef::new(name)).unwrap()
}

fn is_kept(object: &Arc<Thing<u32>>) -> bool {
    Arc::strong_count(object) > 1
}

#[tokio::test(start_paused = true)]
async fn four_lookups_within_a_minute_two_scans_or_one_whole_read_earn_a_copy() {
    let (store, _writer) = filled();
    assert_eq!([(); 3].map(|()| is_kept(&get(&store, "a"))), [false; 3]);
    advance(PERIOD).await;
    assert_eq!([(); 5].map(|()| is_kept(&get(&store, "a"))), [false, false, false, true, true]);
    assert!(!is_kept(&get(&store, "b")));

    let (store, _writer) = filled();
    assert_eq!([(); 2].map(|()| is_kept(&store.find(|_| true).unwrap())), [false, true]);

    let (store, _writer) = filled();
    assert_eq!(store.state().iter().filter(|object| is_kept(object)).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_copy_goes_with_its_state_of_the_object() {
    let (store, mut writer) = filled();
    let before = store.state();
    writer.apply(&Event::Apply(thing("a", 2)));
    writer.apply(&Event::Delete(thing("b", 1)));
    // It takes the slot of the deleted object.
    writer.apply(&Event::Apply(thing("c", 3)));
    assert!(!before.iter().any(is_kept));
    assert_eq!((get(&store, "a").spec, get(&store, "c").spec), (2, 3));
}

#[tokio::test(start_paused = true)]
async fn a_copy_lasts_while_it_is_read_and_goes_on_a_quiet_watch() {
    let (store, mut writer) = filled();
    drop(store.state());
    let (read, unread) = (get(&store, "a"), get(&store, "b"));
    for _ in 0..2 {
        assert!(is_kept(&unread));
        advance(PERIOD + Duration::from_secs(1)).await;
        writer.0.apply_step(WatchStep::Bookmark { version: "2".into() }, |_| {});
        assert!(Arc::ptr_eq(&read, &get(&store, "a")));
    }
    assert!(!is_kept(&unread));
}

#[test]
fn a_copy_is_the_one_that_stays_decoded_and_none_outlives_the_writer() {
    let (store, writer) = filled();
    drop(store.state());
    let copy = get(&store, "a");
    writer.0.cache().keep_decoded();
    assert!(Arc::ptr_eq(&copy, &writer.0.cache().get((None, "a")).unwrap().object().unwrap()));

    let (store, writer) = filled();
    let before = store.state();
    drop(writer);
    assert!(!before.iter().chain(&store.state()).any(is_kept));
}

#[test]
fn readers_get_the_object_that_a_reconcile_holds_until_it_changes_and_nothing_keeps_it() {
    let (store, mut writer) = filled();
    let lend = || store.lend(&store.get_stored((None, "a")).unwrap()).unwrap();
    let held = lend();
    assert!((0..10).all(|_| Arc::ptr_eq(&held, &get(&store, "a"))));
    assert!(!is_kept(&held));

    writer.apply(&Event::Apply(thing("a", 2)));
    assert_eq!((held.spec, get(&store, "a").spec), (1, 2));
    drop(lend());
    assert_eq!(get(&store, "a").spec, 2);
}
