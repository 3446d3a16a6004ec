//! Waiting on a condition.

use std::{fmt::Display, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Error, Result};

/// Long enough for a machine that runs many tests at once.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What a check passed to [`eventually`] may return: `bool`, `Option<T>` or `Result<T, impl Display>`.
pub trait Outcome {
    /// What the wait yields.
    type Value;

    /// The value if the condition holds, or else what was seen instead.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Repeats `check` until it gives `true`, `Some` or `Ok`, and yields that value.
///
/// Any `Ok` ends the wait, `Ok(false)` included.
///
/// # Panics
///
/// After 60 seconds, naming `what` and the last outcome.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// kube_testkit::eventually("the task to end", || async { task.is_finished() }).await;
/// # }
/// ```
pub async fn eventually<F>(what: &str, check: impl FnMut() -> F) -> <F::Output as Outcome>::Value
where
    F: Future<Output: Outcome>,
{
    eventually_within(DEFAULT_DEADLINE, what, check).await
}

/// [`eventually`] with a deadline of your choice.
///
/// # Panics
///
/// At the deadline, even if a check is still running.
pub async fn eventually_within<F>(
    deadline: Duration,
    what: &str,
    check: impl FnMut() -> F,
) -> <F::Output as Outcome>::Value
where
    F: Future<Output: Outcome>,
{
    poll(deadline, what, check).await.unwrap_or_else(|error| panic!("{error}"))
}

/// [`eventually`] for the kit's own waits, which fail with an error.
pub(crate) async fn until<F>(what: &str, check: impl FnMut() -> F) -> Result<<F::Output as Outcome>::Value>
where
    F: Future<Output: Outcome>,
{
    poll(DEFAULT_DEADLINE, what, check).await
}

pub(crate) async fn poll<F>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> Result<<F::Output as Outcome>::Value>
where
    F: Future<Output: Outcome>,
{
    let end = Instant::now() + deadline;
    let mut pause = FIRST_PAUSE;
    let mut last = String::from("the first check never finished");
    loop {
        match timeout_at(end, check()).await.map(Outcome::into_result) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last = seen,
            Err(_elapsed) => {}
        }
        if Instant::now() >= end {
            return Err(Error::Timeout { what: what.into(), waited: deadline, last });
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
