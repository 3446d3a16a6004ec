//! A worker's own account of its time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use rustix::time::{ClockId, clock_gettime};

use crate::{
    job::Checkpoint,
    operation::{Operation, Size},
};

/// Times the work between checkpoints.
pub struct Meter {
    cpu: Duration,
    wall: Instant,
}

impl Meter {
    pub fn start() -> Result<Self> {
        let mut meter = Self::now()?;
        meter.pass()?;
        Ok(meter)
    }

    fn now() -> Result<Self> {
        Ok(Self { cpu: clock_gettime(ClockId::ProcessCPUTime).try_into()?, wall: Instant::now() })
    }

    pub fn pass(&mut self) -> Result<()> {
        self.report(Checkpoint::default())
    }

    /// Reports whenever the benchmark asks, for work that does not know when it is done.
    pub fn report_on_demand(&mut self) -> Result<()> {
        while std::io::stdin().read_line(&mut String::new())? > 0 {
            self.pass()?;
        }
        Ok(())
    }

    /// Blocks the main thread, on which no task runs, until the benchmark has looked at the process.
    pub fn report(&mut self, findings: Checkpoint) -> Result<()> {
        let now = Self::now()?;
        let (cpu, wall) = ((now.cpu - self.cpu).as_secs_f64(), (now.wall - self.wall).as_secs_f64());
        println!("{}", serde_json::to_string(&Checkpoint { cpu, wall, ..findings })?);
        ensure!(std::io::stdin().read_line(&mut String::new())? > 0, "the benchmark has gone");
        *self = Self::now()?;
        Ok(())
    }
}

/// Times the repetitions of an operation on `subject`. They are made in a task, as a reconciler's calls are.
pub async fn time<Subject: Sync + 'static, Made>(
    operation: Operation,
    size: Size,
    subject: Subject,
    make: impl Fn(&'static Subject) -> Made + Send + 'static,
) -> Result<()>
where
    Made: Future<Output = Result<()>> + Send + 'static,
{
    let (subject, count): (&Subject, _) = (Box::leak(Box::new(subject)), operation.count(size));
    // The first one connects, and faults in the code.
    if count > 1 {
        make(subject).await?;
    }
    let mut meter = Meter::start()?;
    let calls =
        stream::repeat_with(move || make(subject)).take(count).buffer_unordered(operation.in_flight());
    tokio::spawn(calls.try_collect::<()>()).await??;
    meter.pass()
}
