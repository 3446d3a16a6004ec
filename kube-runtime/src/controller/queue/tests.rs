use super::*;

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    queue: Queue<u8>,
    now: Instant,
}

impl Bench {
    fn new(limit: usize, debounce: Duration, clusters: u8) -> Self {
        let mut queue = Queue::new(limit, debounce, clusters > 1);
        (0..clusters).for_each(|cluster| queue.open(cluster));
        Self { queue, now: Instant::now() }
    }

    fn trigger(&mut self, cluster: u8, name: impl ToString, lane: Lane) {
        let key = Key::new(cluster, (None, &name.to_string()));
        self.queue.trigger(key, lane, ReconcileReason::ObjectUpdated, self.now);
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.queue.advance(self.now);
    }

    fn start(&mut self) -> Option<usize> {
        self.queue.pop(self.now).map(|turn| turn.id)
    }

    /// Runs the next object, and returns its name and attempt.
    fn run(&mut self, next: Next) -> Option<(String, u32)> {
        let id = self.start()?;
        let run = (self.queue.key(id).names().1.to_owned(), self.queue.attempt(id, Some("uid")));
        self.queue.finish(id, next, self.now);
        Some(run)
    }

    fn drain(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.run(Next::Rest)).map(|(name, _)| name).collect()
    }
}

#[test]
fn triggers_merge_and_an_object_never_runs_twice_at_once() {
    let mut bench = Bench::new(0, Duration::ZERO, 1);
    bench.trigger(0, "a", Lane::Live);
    bench.trigger(0, "a", Lane::Live);
    let id = bench.start().unwrap();
    bench.trigger(0, "a", Lane::Live);
    assert_eq!(bench.start(), None);
    bench.queue.finish(id, Next::Rest, bench.now);
    assert_eq!(bench.drain(), ["a"]);
    assert_eq!((bench.queue.len(), bench.queue.added), (0, 2));
}

#[test]
fn live_changes_go_first_and_start_up_work_gets_a_share() {
    let mut bench = Bench::new(1, Duration::ZERO, 1);
    for name in ["old-1", "old-2", "old-3"] {
        bench.trigger(0, name, Lane::Background);
    }
    bench.trigger(0, "old-3", Lane::Live);
    (1..=8).for_each(|name| bench.trigger(0, name, Lane::Live));
    assert_eq!(bench.drain(), ["old-3", "1", "2", "3", "old-1", "4", "5", "6", "7", "old-2", "8"]);
}

#[test]
fn a_debounce_waits_for_a_pause_but_not_for_ever() {
    let mut bench = Bench::new(0, 2 * SECOND, 1);
    bench.trigger(0, "a", Lane::Live);
    bench.wait(SECOND);
    bench.trigger(0, "a", Lane::Live);
    bench.wait(SECOND);
    assert!(bench.drain().is_empty());
    bench.wait(SECOND);
    assert_eq!(bench.drain(), ["a"]);

    let first_run = (1..100).find(|_| {
        bench.trigger(0, "a", Lane::Live);
        bench.wait(SECOND);
        !bench.drain().is_empty()
    });
    assert_eq!(first_run, Some(20));
}

#[test]
fn only_retries_that_waited_raise_the_attempt() {
    let mut bench = Bench::new(0, Duration::ZERO, 1);
    let fail = Next::Retry(SECOND);
    for _ in 0..3 {
        bench.trigger(0, "a", Lane::Live);
        assert_eq!(bench.run(fail).unwrap().1, 1);
    }
    bench.wait(SECOND);
    assert_eq!(bench.run(fail).unwrap().1, 2);
    bench.trigger(0, "a", Lane::Live);
    assert_eq!(bench.run(Next::Requeue(SECOND)).unwrap().1, 2);
    bench.wait(SECOND);
    assert_eq!(bench.run(fail).unwrap().1, 1);
}

#[test]
fn a_new_uid_starts_at_the_first_attempt() {
    let mut bench = Bench::new(0, Duration::ZERO, 1);
    bench.trigger(0, "a", Lane::Live);
    bench.run(Next::Retry(SECOND));
    bench.wait(SECOND);
    let id = bench.start().unwrap();
    assert_eq!(bench.queue.attempt(id, Some("another")), 1);
}

#[test]
fn a_huge_delay_is_clamped() {
    let mut bench = Bench::new(0, Duration::ZERO, 1);
    bench.trigger(0, "a", Lane::Live);
    bench.run(Next::Requeue(Duration::MAX));
    assert_eq!(bench.queue.next_alarm(), Some(bench.now + SECOND * 365 * 24 * 3600));
}

#[test]
fn clusters_take_turns() {
    let mut bench = Bench::new(1, Duration::ZERO, 2);
    (0..3).for_each(|name| bench.trigger(0, name, Lane::Live));
    bench.trigger(1, "other", Lane::Background);
    assert_eq!(bench.drain(), ["0", "other", "1", "2"]);
}

#[test]
fn hung_clusters_leave_slots_for_the_rest() {
    let mut bench = Bench::new(64, Duration::ZERO, 16);
    for hung in 0..8 {
        (0..100).for_each(|name| bench.trigger(hung, name, Lane::Live));
        while bench.start().is_some() {}
    }
    bench.trigger(15, "healthy", Lane::Live);
    assert_eq!(bench.drain(), ["healthy"]);
}

#[test]
fn a_cluster_that_leaves_takes_its_work_along() {
    let mut bench = Bench::new(4, Duration::ZERO, 2);
    ["running", "waiting"].into_iter().for_each(|name| bench.trigger(0, name, Lane::Live));
    let id = bench.start().unwrap();
    bench.queue.remove_clusters(&[0].into());
    bench.queue.finish(id, Next::Retry(SECOND), bench.now);
    assert_eq!((bench.queue.len(), bench.queue.depth(Lane::Live), bench.queue.next_alarm()), (0, 0, None));
}

#[test]
fn nothing_runs_in_a_cluster_that_is_not_open() {
    let mut bench = Bench::new(0, Duration::ZERO, 0);
    bench.trigger(0, "a", Lane::Live);
    assert!(bench.drain().is_empty());
    bench.queue.open(0);
    assert_eq!(bench.drain(), ["a"]);
}
