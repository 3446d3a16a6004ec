//! What a check tells its user.

use std::{fmt, time::Duration};

use super::{difference::Difference, fault::Fault};

const MAX_SHOWN_DIFFERENCES: usize = 20;

/// What a check that found nothing has tried. Each fault is in one of the three counts.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Faults that the operator met, and converged after.
    pub survived: usize,
    /// Faults whose run converged without coming to their write or event, as the operator does not always make it.
    pub not_reached: usize,
    /// Faults for which the [budget](super::Check::budget) did not last.
    pub not_tried: usize,
    /// How long the check took.
    pub elapsed: Duration,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the operator converged after {} faults, in {:.1?}", self.survived, self.elapsed)?;
        if self.not_reached > 0 {
            write!(f, "; {} were not reached", self.not_reached)?;
        }
        if self.not_tried > 0 {
            write!(f, "; the budget left {} untried", self.not_tried)?;
        }
        Ok(())
    }
}

/// How an operator failed a check. Its text names the fault, shows the difference, and ends with a command that replays it.
pub struct Failure {
    pub(super) strike: Option<Strike>,
    /// The step after which the problem showed.
    pub(super) step: String,
    pub(super) problem: Problem,
    pub(super) namespace: String,
}

/// The fault that a failed run met.
pub(super) struct Strike {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) step: String,
    pub(super) replay: String,
}

pub(super) enum Problem {
    Differs {
        differences: Vec<Difference>,
        idle: Duration,
    },
    Restless {
        after: Duration,
        most_repeated: Option<(String, usize)>,
        differences: Vec<Difference>,
    },
    /// The two clean runs differ.
    Unrepeatable(Vec<Difference>),
    BreaksInvariant {
        name: String,
        after: String,
    },
    StepFailed(String),
    Exited(String),
    Silent,
    WritesOutside(String),
}

impl Failure {
    /// The fault's name, for [`Check::replay`](super::Check::replay). `None` if the operator fails without a fault.
    pub fn fault(&self) -> Option<&str> {
        self.strike.as_ref().map(|strike| strike.name.as_str())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.strike {
            Some(Strike { description, step, .. }) => {
                writeln!(f, "the operator does not converge after {description}, in the step {step:?}")?;
            }
            None => writeln!(f, "the operator fails without any fault")?,
        }
        writeln!(f, "At the step {:?}, {}", self.step, self.problem)?;
        write!(f, "The run's objects are in the namespace {}.", self.namespace)?;
        self.strike.iter().try_for_each(|strike| write!(f, " Replay it with:\n  {}", strike.replay))
    }
}

// `unwrap` in a test prints this form.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Differs { differences, idle } => {
                write!(
                    f,
                    "it left this wrong for {idle:.0?} (raise `patience` if it retries later than that):"
                )?;
                list(f, differences)
            }
            Self::Restless { after, most_repeated, differences } => {
                write!(f, "it has not come to rest after {after:.0?}")?;
                most_repeated
                    .iter()
                    .try_for_each(|(write, count)| write!(f, ", and sent {write} {count} times"))?;
                list(f, differences)
            }
            Self::Unrepeatable(differences) => {
                write!(
                    f,
                    "two clean runs end differently (raise `quiet_period` if it pauses for longer than that):"
                )?;
                list(f, differences)
            }
            Self::BreaksInvariant { name, after } => {
                write!(f, "the invariant {name:?} is broken after {after}")
            }
            Self::StepFailed(cause) => write!(f, "the step itself failed: {cause}"),
            Self::Exited(cause) => write!(f, "it exited: {cause}"),
            Self::Silent => write!(f, "it has made no request through the client that it was given"),
            Self::WritesOutside(write) => write!(
                f,
                "it sent {write}, which is outside the run. Write in the client's default namespace, put that \
                 namespace's name into the names of other namespaces and of cluster-scoped objects, or use `ignore_resource`"
            ),
        }
    }
}

fn list(f: &mut fmt::Formatter<'_>, differences: &[Difference]) -> fmt::Result {
    differences
        .iter()
        .take(MAX_SHOWN_DIFFERENCES)
        .try_for_each(|difference| write!(f, "\n  {difference}"))?;
    match differences.len().saturating_sub(MAX_SHOWN_DIFFERENCES) {
        0 => Ok(()),
        more => write!(f, "\n  and {more} more"),
    }
}

/// The test that runs a check, if it is known.
pub(super) struct TestName(Option<String>);

impl TestName {
    /// The test harness names each test's thread after the test, unless it runs them all on its main thread.
    pub(super) fn current() -> Self {
        let is_a_test = |name: &&str| *name != "main" && !name.contains(['-', ' ']);
        Self(std::thread::current().name().filter(is_a_test).map(str::to_owned))
    }

    pub(super) fn command_to_replay(&self, fault: &Fault) -> String {
        let command = match (&self.0, std::env::var("CARGO_PKG_NAME")) {
            (Some(test), Ok(package)) => format!("cargo test -p {package} --all-features -- --exact {test}"),
            (Some(test), Err(_)) => format!("cargo test --all-features -- --exact {test}"),
            (None, _) => Vec::from_iter(std::env::args_os().map(|word| word.display().to_string())).join(" "),
        };
        format!("KUBE_TEST_REPLAY={fault} {command}")
    }
}

impl fmt::Display for TestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or("convergence check"))
    }
}
