//! The single operations that are timed, each on a small and a large input.

use clap::ValueEnum;

pub const GETS_AT_ONCE: usize = 32;
/// The objects of a small list, and of a small controller.
pub const FEW: usize = 10;
/// The ConfigMap that is the large object. It is in [`LARGE_NAMESPACE`].
pub const LARGE_NAME: &str = "large";
pub const LARGE_NAMESPACE: &str = "default";
/// What a large log holds, and what a large session carries each way.
pub const STREAMED_BYTES: usize = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    pub fn choose<T>(self, small: T, large: T) -> T {
        match self {
            Self::Small => small,
            Self::Large => large,
        }
    }

    /// The name of the pod whose log has this size.
    pub fn pod(self) -> &'static str {
        self.choose("small", "large")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Operation {
    Get,
    GetsAtOnce,
    GetMetadata,
    Create,
    Replace,
    Patch,
    Apply,
    Delete,
    Event,
    Discovery,
    List,
    ListDynamic,
    ListMetadata,
    Watch,
    Logs,
    Exec,
    PortForward,
    Run,
    RunReconciler,
    RunContext,
    ExplainAll,
    ExplainOne,
    Settings,
    Conversion,
    ParseManifests,
    WriteManifests,
}

/// What an operation needs, and who has it.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Both libraries make it, on one object of the server with the pods.
    ObjectCall,
    /// The same, on a collection.
    CollectionCall,
    /// The same, with an input that has no size.
    OtherCall,
    /// Both make it, on a server that has a node.
    Session,
    /// kube-rs has no such thing.
    Feature,
}

impl Operation {
    pub fn family(self) -> Family {
        use Operation::*;
        match self {
            Get | GetsAtOnce | GetMetadata | Create | Replace | Patch | Apply | Delete => Family::ObjectCall,
            List | ListDynamic | ListMetadata | Watch => Family::CollectionCall,
            Event | Discovery => Family::OtherCall,
            Logs | Exec | PortForward => Family::Session,
            Run | RunReconciler | RunContext | ExplainAll | ExplainOne | Settings | Conversion
            | ParseManifests | WriteManifests => Family::Feature,
        }
    }

    pub fn sizes(self) -> &'static [Size] {
        match self.family() {
            Family::OtherCall => &[Size::Small],
            _ => &[Size::Small, Size::Large],
        }
    }

    /// How often a worker repeats it.
    pub fn count(self, size: Size) -> usize {
        match self {
            Self::Get | Self::GetsAtOnce | Self::GetMetadata => size.choose(2000, 64),
            Self::Event => 500,
            Self::Discovery => 20,
            _ => match self.family() {
                Family::ObjectCall => size.choose(300, 10),
                Family::Feature => size.choose(200, 5),
                _ => size.choose(50, 1),
            },
        }
    }

    pub fn in_flight(self) -> usize {
        if self == Self::GetsAtOnce { GETS_AT_ONCE } else { 1 }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Get => "One `get` after another",
            Self::GetsAtOnce => "32 `get`s at once",
            Self::GetMetadata => "`get_metadata`",
            Self::Create => "A create",
            Self::Replace => "A replace",
            Self::Patch => "A merge patch",
            Self::Apply => "An apply",
            Self::Delete => "A delete",
            Self::Event => "An Event",
            Self::Discovery => "Discovery",
            Self::List => "A list",
            Self::ListDynamic => "A list of dynamic objects",
            Self::ListMetadata => "`list_metadata`",
            Self::Watch => "A watch",
            Self::Logs => "A log",
            Self::Exec => "An exec",
            Self::PortForward => "A port-forward",
            Self::Run => "A round of `run`",
            Self::RunReconciler => "A round of `run_reconciler`",
            Self::RunContext => "A round of a `Context` in a `Manager`",
            Self::ExplainAll => "The explain page of all objects",
            Self::ExplainOne => "The explain page of one",
            Self::Settings => "An edit of settings",
            Self::Conversion => "A conversion review",
            Self::ParseManifests => "Parsing manifests",
            Self::WriteManifests => "Writing an operator's manifests",
        }
    }
}
