//! The faults that a check tries, and which of them a clean run calls for.

use std::{collections::BTreeMap, fmt};

use super::request::{ReadKind, Resource, WriteKind};

/// Of a step's reads of one kind, only so many meet a fault. An operator that polls would otherwise call for hundreds.
const MAX_FAILED_READS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WriteFault {
    CrashBefore,
    CrashAfter,
    LostResponse,
    Conflict,
    ServerError,
    /// The write is held while the next step is done.
    Overlap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WatchFault {
    /// The events wait until the operator has done all that it does without them.
    Late,
    /// They are lost instead, and the watch must list again.
    Gap,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Site {
    /// `number` counts the step's writes of this kind, from 1.
    Write { kind: WriteKind, number: usize, fault: WriteFault },
    /// It begins with the first event after the operator has sent `after_writes` writes to the resource in the step.
    Watch { resource: Resource, after_writes: usize, fault: WatchFault },
    /// The step's read of this kind and number gets a 500.
    Read { kind: ReadKind, number: usize },
    /// The operator is restarted once it has come to rest after the step, and must then change nothing.
    Rest,
}

/// The one thing that goes wrong in a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) step: usize,
    pub(super) site: Site,
}

/// The requests of one step. They are the operator's, unless said otherwise.
#[derive(Clone, Default)]
pub(super) struct StepTraffic {
    /// For each write in its order, whether it could have met a conflict: it named the resourceVersion of an object that existed.
    pub(super) writes: BTreeMap<WriteKind, Vec<bool>>,
    /// How many there were of each kind.
    pub(super) reads: BTreeMap<ReadKind, usize>,
    /// The watches that delivered something, each with the number of writes to its resource before it first did.
    pub(super) watches: BTreeMap<Resource, usize>,
    /// Whether the step itself has written anything.
    pub(super) step_has_written: bool,
    /// Whether the step itself has listed, or has named an object that is not the scenario's own.
    pub(super) step_needs_operator: bool,
}

impl StepTraffic {
    /// Whether the step means the same, whatever the operator has done by then.
    fn can_overlap(&self) -> bool {
        self.step_has_written && !self.step_needs_operator
    }

    pub(super) fn writes_to(&self, resource: &Resource) -> usize {
        self.writes
            .iter()
            .filter(|(kind, _)| kind.resource == *resource)
            .map(|(_, writes)| writes.len())
            .sum()
    }
}

impl Fault {
    /// Every fault that the traffic of these steps could meet. The kinds take turns, so that a short budget tries each.
    pub(super) fn all_for(steps: &[StepTraffic]) -> Vec<Self> {
        use WriteFault::{Conflict, CrashAfter, CrashBefore, LostResponse, Overlap, ServerError};

        let at_writes = [CrashAfter, LostResponse, CrashBefore, ServerError, Conflict, Overlap]
            .map(|fault| Self::at_writes(steps, fault));
        let at_watches = [WatchFault::Late, WatchFault::Gap].map(|fault| Self::at_watches(steps, fault));
        let by_kind =
            at_writes.into_iter().chain(at_watches).chain([Self::at_reads(steps), Self::at_rest(steps)]);
        let mut numbered: Vec<_> = by_kind.flat_map(|faults| faults.into_iter().enumerate()).collect();
        numbered.sort_by_key(|(turn, _)| *turn);
        numbered.into_iter().map(|(_, fault)| fault).collect()
    }

    fn at_writes(steps: &[StepTraffic], fault: WriteFault) -> Vec<Self> {
        let mut faults = Vec::new();
        for (step, traffic) in steps.iter().enumerate() {
            let can_overlap =
                traffic.can_overlap() && steps.get(step + 1).is_some_and(StepTraffic::can_overlap);
            if fault == WriteFault::Overlap && !can_overlap {
                continue;
            }
            for (kind, writes) in &traffic.writes {
                for (index, can_conflict) in writes.iter().enumerate() {
                    // A server answers no other write with a conflict, so an operator need not be ready for one.
                    if fault == WriteFault::Conflict && !can_conflict {
                        continue;
                    }
                    faults.push(Self {
                        step,
                        site: Site::Write { kind: kind.clone(), number: index + 1, fault },
                    });
                }
            }
        }
        faults
    }

    fn at_watches(steps: &[StepTraffic], fault: WatchFault) -> Vec<Self> {
        let mut faults = Vec::new();
        for (step, traffic) in steps.iter().enumerate() {
            for (resource, writes_before) in &traffic.watches {
                // The classic stale view: the event that starts the work is prompt, and that of its own write is not.
                let own_writes =
                    (writes_before + 1..=traffic.writes_to(resource)).filter(|_| fault == WatchFault::Late);
                for after_writes in std::iter::once(0).chain(own_writes) {
                    faults.push(Self {
                        step,
                        site: Site::Watch { resource: resource.clone(), after_writes, fault },
                    });
                }
            }
        }
        faults
    }

    /// The start-up has nothing to read yet.
    fn at_reads(steps: &[StepTraffic]) -> Vec<Self> {
        let mut faults = Vec::new();
        for (step, traffic) in steps.iter().enumerate().skip(1) {
            for (kind, count) in &traffic.reads {
                let numbers = 1..=MAX_FAILED_READS.min(*count);
                faults.extend(
                    numbers.map(|number| Self { step, site: Site::Read { kind: kind.clone(), number } }),
                );
            }
        }
        faults
    }

    fn at_rest(steps: &[StepTraffic]) -> Vec<Self> {
        (1..steps.len()).map(|step| Self { step, site: Site::Rest }).collect()
    }

    pub(super) fn is_overlap(&self) -> bool {
        matches!(self.site, Site::Write { fault: WriteFault::Overlap, .. })
    }

    /// The fault in words. `request` is the one that met it.
    pub(super) fn describe(&self, request: &str) -> String {
        match &self.site {
            Site::Write { fault: WriteFault::CrashBefore, .. } => format!("a crash before {request}"),
            Site::Write { fault: WriteFault::CrashAfter, .. } => format!("a crash after {request}"),
            Site::Write { fault: WriteFault::LostResponse, .. } => format!("a lost response to {request}"),
            Site::Write { fault: WriteFault::Conflict, .. } => format!("a conflict at {request}"),
            Site::Write { fault: WriteFault::ServerError, .. } => format!("a 500 to {request}"),
            Site::Write { fault: WriteFault::Overlap, .. } => format!("the next step came before {request}"),
            Site::Watch { fault: WatchFault::Late, resource, after_writes: 0 } => {
                format!("late events of {resource}")
            }
            Site::Watch { fault: WatchFault::Late, resource, after_writes } => {
                format!("late events of {resource}, from its write number {after_writes} on")
            }
            Site::Watch { fault: WatchFault::Gap, resource, .. } => {
                format!("a gap in the watch of {resource}")
            }
            Site::Read { .. } => format!("a 500 to {request}"),
            Site::Rest => "a restart at rest".to_owned(),
        }
    }
}

/// The name by which a fault is replayed, such as `2:crash-after:POST:jobs.batch:1`. It needs no quotes in a shell.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.step;
        match &self.site {
            Site::Watch { resource, fault: WatchFault::Late, after_writes: 0 } => {
                write!(f, "{step}:late:{resource}")
            }
            Site::Watch { resource, fault: WatchFault::Late, after_writes } => {
                write!(f, "{step}:late:{resource}:{after_writes}")
            }
            Site::Watch { resource, fault: WatchFault::Gap, .. } => write!(f, "{step}:gap:{resource}"),
            Site::Read { kind, number } => write!(f, "{step}:500:{kind}:{number}"),
            Site::Rest => write!(f, "{step}:restart"),
            Site::Write { kind, number, fault } => {
                let fault = match fault {
                    WriteFault::CrashBefore => "crash-before",
                    WriteFault::CrashAfter => "crash-after",
                    WriteFault::LostResponse => "lost-response",
                    WriteFault::Conflict => "conflict",
                    WriteFault::ServerError => "500",
                    WriteFault::Overlap => "overlap",
                };
                write!(f, "{step}:{fault}:{kind}:{number}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_gets_each_fault_and_the_kinds_take_turns() {
        let resource = Resource { cluster: 1, group: "apps".into(), plural: "sets".into() };
        let patch = WriteKind { method: "PATCH".into(), resource: resource.clone(), subresource: None };
        let reads = [(ReadKind { resource: resource.clone(), is_list: false }, 1)].into();
        let traffic = StepTraffic {
            writes: [(patch, vec![false, true])].into(),
            reads,
            watches: [(resource, 1)].into(),
            step_has_written: true,
            step_needs_operator: false,
        };
        let next = StepTraffic { step_has_written: true, ..StepTraffic::default() };
        let faults = Fault::all_for(&[StepTraffic::default(), traffic, next]);
        assert_eq!(
            faults.iter().map(Fault::to_string).collect::<Vec<_>>(),
            [
                "1:crash-after:PATCH:sets.apps@1:1",
                "1:lost-response:PATCH:sets.apps@1:1",
                "1:crash-before:PATCH:sets.apps@1:1",
                "1:500:PATCH:sets.apps@1:1",
                "1:conflict:PATCH:sets.apps@1:2",
                "1:overlap:PATCH:sets.apps@1:1",
                "1:late:sets.apps@1",
                "1:gap:sets.apps@1",
                "1:500:GET:sets.apps@1:1",
                "1:restart",
                "1:crash-after:PATCH:sets.apps@1:2",
                "1:lost-response:PATCH:sets.apps@1:2",
                "1:crash-before:PATCH:sets.apps@1:2",
                "1:500:PATCH:sets.apps@1:2",
                "1:overlap:PATCH:sets.apps@1:2",
                "1:late:sets.apps@1:2",
                "2:restart",
            ]
        );
    }
}
