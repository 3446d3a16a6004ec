use super::*;
use crate::watch::list_watch::{doubts::FIRST_DELAY, pacing::START_UP};

/// A machine whose list ended at version 7, and the time.
fn watching(config: Config) -> (Machine, Instant) {
    let (mut machine, now) = (Machine::new(config), Instant::now());
    machine.next_request(Instant::now());
    assert_eq!(machine.handle_open(now), Start::List);
    machine.handle_page_metadata(None, Some("7".into()));
    assert_eq!(machine.handle_end(now), End::Listed);
    (machine, now)
}

fn page(machine: &mut Machine) -> ListParams {
    match machine.next_request(Instant::now()) {
        Request::Page(params) => params,
        other => panic!("expected a page, got {other:?}"),
    }
}

fn watch(machine: &mut Machine) -> (bool, String) {
    match machine.next_request(Instant::now()) {
        Request::Watch(params, version) => (params.send_initial_events, version),
        other => panic!("expected a watch, got {other:?}"),
    }
}

fn delay(machine: &Machine, now: Instant) -> Duration {
    machine.not_before().map_or(Duration::ZERO, |time| time - now)
}

#[test]
fn a_watch_resumes_from_the_last_version() {
    let (mut machine, now) = watching(Config::default());
    assert_eq!(watch(&mut machine), (false, "7".into()));
    assert_eq!(machine.handle_open(now), Start::Watch);
    machine.handle_version(Some("9"));
    machine.handle_version(None);
    assert_eq!(machine.handle_end(now), End::Interrupted);
    assert_eq!(machine.not_before(), None);
    assert_eq!(watch(&mut machine), (false, "9".into()));
}

#[test]
fn an_expired_token_leads_to_one_unpaged_list() {
    let (mut machine, now) = (Machine::new(Config::default()), Instant::now());
    assert_eq!(page(&mut machine).limit, Some(500));
    machine.handle_open(now);
    machine.handle_page_metadata(Some("next".into()), Some("7".into()));
    assert_eq!(machine.handle_end(now), End::Routine);
    assert_eq!(page(&mut machine).continue_token.as_deref(), Some("next"));
    assert!(!machine.handle_fault(Fault::Expired, now));
    let again = page(&mut machine);
    assert_eq!((again.limit, again.continue_token), (None, None));
}

#[test]
fn a_token_that_repeats_is_an_error() {
    let (mut machine, now) = (Machine::new(Config::default()), Instant::now());
    for expected in [End::Routine, End::RepeatedToken] {
        page(&mut machine);
        machine.handle_open(now);
        machine.handle_page_metadata(Some("same".into()), Some("7".into()));
        assert_eq!(machine.handle_end(now), expected);
    }
}

#[test]
fn only_the_first_list_may_be_stale() {
    let config = Config::default().any_semantic();
    assert_eq!(page(&mut Machine::new(config.clone())).resource_version.as_deref(), Some("0"));
    let (mut machine, now) = watching(config);
    machine.next_request(Instant::now());
    machine.handle_fault(Fault::Expired, now);
    assert_eq!(page(&mut machine).resource_version, None);
}

#[test]
fn only_the_first_expiry_relists_at_once() {
    let (mut machine, now) = watching(Config::default());
    for waits in [false, true] {
        machine.next_request(Instant::now());
        assert!(!machine.handle_fault(Fault::Expired, now));
        assert_eq!(machine.not_before().is_some(), waits);
    }
}

#[test]
fn refusals_wait_longer_until_a_healthy_stretch() {
    let (mut machine, now) = watching(Config::default());
    for _ in 0..8 {
        machine.next_request(Instant::now());
        machine.handle_open(now);
        assert_eq!(machine.handle_end(now), End::ClosedEarly);
    }
    assert!(delay(&machine, now) > Duration::from_secs(20));

    for (lasted, forgiven) in [(Duration::from_secs(5), false), (HEALTHY_STRETCH, true)] {
        if machine.is_listing() {
            list(&mut machine, now, Some("8"));
        }
        machine.next_request(Instant::now());
        machine.handle_open(now);
        machine.handle_version(Some(&lasted.as_secs().to_string()));
        assert!(machine.handle_fault(Fault::Denied, now + lasted));
        assert_eq!(delay(&machine, now + lasted) < Duration::from_secs(1), forgiven);
    }
}

#[test]
fn an_outage_is_probed_often_and_a_long_one_is_followed_by_a_glance() {
    let (mut machine, now) = watching(Config::default());
    for _ in 0..20 {
        assert!(matches!(machine.next_request(now), Request::Watch(..)));
        assert!(machine.handle_fault(Fault::Unavailable, now));
        assert!(delay(&machine, now) <= Duration::from_secs(5));
    }
    open_watch(&mut machine, now + RESTART);
    assert_eq!(machine.next_check(), Some((now + RESTART, Depth::Glance)));
}

/// Opens a watch at `now`, and returns how long it goes on before a check.
fn open_watch(machine: &mut Machine, now: Instant) -> Option<Duration> {
    assert!(matches!(machine.next_request(now), Request::Watch(..)));
    machine.handle_open(now);
    machine.next_check().map(|(due, _)| due - now)
}

fn list(machine: &mut Machine, now: Instant, version: Option<&str>) {
    assert!(matches!(machine.next_request(now), Request::Page(_)));
    machine.handle_open(now);
    machine.handle_page_metadata(None, version.map(String::from));
    assert_eq!(machine.handle_end(now), End::Listed);
}

#[test]
fn a_watch_that_does_not_end_at_its_timeout_is_resumed_and_then_checked() {
    for (lasted, is_suspect) in [(2, true), (59, true), (60, false), (62, false), (64, true)] {
        let (mut machine, now) = watching(Config::default().timeout(60));
        assert_eq!(open_watch(&mut machine, now), None);
        let now = now + Duration::from_secs(lasted);
        assert_eq!(machine.handle_end(now), if is_suspect { End::Interrupted } else { End::Routine });
        assert_eq!(
            open_watch(&mut machine, now).is_some_and(|left| left <= FIRST_DELAY),
            is_suspect,
            "{lasted}"
        );
    }
}

#[test]
fn a_watch_that_took_long_to_open_is_checked_or_gives_way_to_a_replay() {
    let (mut machine, now) = watching(Config::default().timeout(60));
    machine.next_request(now);
    assert_eq!(machine.handle_open(now + RESTART), Start::Watch);
    assert!(machine.next_check().is_some());

    let (mut machine, now) = watching(Config::default().timeout(60));
    open_watch(&mut machine, now);
    event(&mut machine, 9, false);
    let now = now + Duration::from_secs(60);
    assert_eq!(machine.handle_end(now), End::Routine);
    machine.next_request(now);
    assert_eq!(machine.handle_open(now + RESTART), Start::TooLate);
    assert_eq!(watch(&mut machine).1, "8");
}

fn event(machine: &mut Machine, version: u128, is_deletion: bool) -> Verdict {
    machine.handle_event(Some(&version.to_string()), Some(Seen { version, is_deletion, content: 0 }))
}

#[test]
fn a_replay_begins_at_the_last_change_and_falls_back_to_the_last_event_and_then_to_the_bookmark() {
    let (mut machine, now) = watching(Config::default());
    open_watch(&mut machine, now);
    for (version, is_deletion) in [(10, false), (20, false), (30, true)] {
        assert_eq!(event(&mut machine, version, is_deletion), Verdict::New);
    }
    machine.handle_version(Some("40"));
    machine.handle_fault(Fault::Unavailable, now);
    for start in ["19", "29"] {
        assert_eq!(watch(&mut machine).1, start);
        assert!(!machine.handle_fault(Fault::Expired, now));
    }
    assert_eq!(watch(&mut machine).1, "40");
    machine.handle_open(now);
    assert!(machine.next_check().is_some());
}

#[test]
fn checks_grow_rarer_while_watches_keep_being_cut() {
    let (mut machine, mut now) = watching(Config::default());
    let mut delays = Vec::new();
    open_watch(&mut machine, now);
    for _ in 0..7 {
        machine.handle_fault(Fault::Unavailable, now + LONGEST_BREAK);
        let delay = open_watch(&mut machine, now).unwrap();
        delays.push(delay.as_secs());
        now += delay;
        machine.handle_check_start(Depth::Whole);
    }
    assert!(delays[0] <= 10 && (60..=300).contains(&delays[6]), "{delays:?}");
}

#[test]
fn a_list_with_a_slow_page_is_checked() {
    let (mut machine, mut now) = (Machine::new(Config::default()), Instant::now());
    for token in [Some("next".to_owned()), None] {
        assert!(matches!(machine.next_request(now), Request::Page(_)));
        now += RESTART;
        machine.handle_open(now);
        machine.handle_page_metadata(token, Some("7".into()));
        machine.handle_end(now);
    }
    assert!(open_watch(&mut machine, now).is_some());
}

#[test]
fn silence_leads_to_a_glance_whatever_the_timeout() {
    let (mut machine, mut now) = watching(Config::default().timeout(5));
    for _ in 0..SUSPECT_SILENCE.as_secs() / 5 {
        assert_eq!(open_watch(&mut machine, now), None);
        now += Duration::from_secs(5);
        machine.handle_end(now);
    }
    open_watch(&mut machine, now);
    assert_eq!(machine.next_check(), Some((now, Depth::Glance)));
}

#[test]
fn a_list_without_a_version_is_watched_from_none_and_never_resumed() {
    let (mut machine, now) = (Machine::new(Config::default().timeout(60)), Instant::now());
    list(&mut machine, now, None);
    assert!(matches!(machine.next_request(now), Request::Watch(_, version) if version.is_empty()));
    machine.handle_open(now);
    machine.handle_version(Some("3"));
    assert_eq!(machine.handle_end(now + Duration::from_secs(60)), End::Routine);
    list(&mut machine, now + Duration::from_secs(60), None);
}

#[test]
fn a_watch_that_keeps_breaking_at_one_version_relists() {
    let (mut machine, now) = watching(Config::default());
    for _ in 0..BREAKS_BEFORE_RELIST {
        watch(&mut machine);
        machine.handle_open(now);
        machine.handle_fault(Fault::Unavailable, now);
    }
    assert_eq!(page(&mut machine).continue_token, None);
}

#[test]
fn a_refused_streaming_list_falls_back_and_is_tried_in_the_next_cycle() {
    let (mut machine, now) = (Machine::new(Config::default().streaming_lists()), Instant::now());
    assert_eq!(watch(&mut machine), (true, String::new()));
    assert!(machine.handle_fault(Fault::Throttled, now));
    assert!(watch(&mut machine).0);
    assert!(!machine.handle_fault(Fault::Other, now));
    page(&mut machine);
    machine.handle_open(now);
    machine.handle_page_metadata(None, Some("7".into()));
    machine.handle_end(now);
    machine.next_request(Instant::now());
    machine.handle_fault(Fault::Expired, now);
    assert!(watch(&mut machine).0);
}

#[test]
fn an_ignored_streaming_list_is_not_tried_again() {
    let (mut machine, now) = (Machine::new(Config::default().streaming_lists()), Instant::now());
    machine.next_request(Instant::now());
    machine.handle_open(now);
    assert_eq!(machine.patience(), MARKER_PATIENCE);
    machine.handle_streaming_ignored();
    page(&mut machine);
    machine.handle_fault(Fault::Expired, now);
    page(&mut machine);
}

#[test]
fn a_server_that_restarts_again_and_again_is_never_waited_for_long() {
    let (mut machine, now) = watching(Config::default());
    for _ in 0..10 {
        watch(&mut machine);
        machine.handle_open(now);
        let now = now + HEALTHY_STRETCH / 2;
        for _broken_then_refused in 0..2 {
            machine.handle_fault(Fault::Unavailable, now);
            assert!(delay(&machine, now) <= Duration::from_secs(5));
            machine.next_request(Instant::now());
        }
        assert!(!machine.handle_fault(Fault::Expired, now));
        assert_eq!(machine.not_before(), None);
        page(&mut machine);
        machine.handle_open(now);
        machine.handle_page_metadata(None, Some("8".into()));
        assert_eq!(machine.handle_end(now), End::Listed);
    }
}

#[test]
fn refusals_are_retried_quickly_only_while_the_server_may_be_starting() {
    let (mut machine, now) = watching(Config::default());
    machine.next_request(Instant::now());
    machine.handle_fault(Fault::Unavailable, now);
    for _ in 0..10 {
        machine.next_request(Instant::now());
        machine.handle_fault(Fault::Denied, now + START_UP / 2);
        assert!(delay(&machine, now + START_UP / 2) <= Duration::from_secs(5));
    }
    machine.next_request(Instant::now());
    machine.handle_fault(Fault::Denied, now + START_UP);
    assert!(delay(&machine, now + START_UP) > Duration::from_secs(20));
}

#[test]
fn a_watch_that_never_gets_past_its_replay_relists() {
    for is_replayed in [true, false] {
        let (mut machine, now) = watching(Config::default());
        open_watch(&mut machine, now);
        event(&mut machine, 9, false);
        machine.handle_end(now);
        let mut attempts = 0;
        while let Request::Watch(..) = machine.next_request(now) {
            machine.handle_open(now);
            attempts += 1;
            if is_replayed {
                assert_eq!(event(&mut machine, 9, false), Verdict::Confirmed);
                machine.handle_fault(Fault::Unavailable, now);
            } else {
                machine.handle_end(now);
            }
            assert!(attempts <= CUTS_BEFORE_RELIST);
        }
        assert_eq!(attempts, if is_replayed { CUTS_BEFORE_RELIST } else { BREAKS_BEFORE_RELIST });
    }
}
