//! Exec, attach and port-forward, over WebSockets. A process with input uses SPDY, which `spdy` makes look the same.
//!
//! A session is one WebSocket, whose binary messages each begin with the number of a channel. Channels have no flow
//! control of their own, so one that is not read holds up all. Sending and receiving never wait for each other.

mod channels;
mod collect;
mod connection;
mod forwarded;
mod listener;
mod output;
mod portforward;
mod process;
mod pump;
mod spdy;

use k8s_openapi::api::core::v1::Pod;
use kube_core::PartialObjectMeta;

pub use self::{
    collect::ExecOutput,
    connection::Connection,
    output::AttachedOutput,
    portforward::Portforwarder,
    process::{AttachedInput, AttachedProcess, TerminalSize},
};

/// A kind with an `exec` subresource.
pub trait Execute {}

/// A kind with an `attach` subresource.
pub trait Attach {}

/// A kind with a `portforward` subresource.
pub trait Portforward {}

impl Execute for Pod {}
impl Attach for Pod {}
impl Portforward for Pod {}
impl<K: Execute> Execute for PartialObjectMeta<K> {}
impl<K: Attach> Attach for PartialObjectMeta<K> {}
impl<K: Portforward> Portforward for PartialObjectMeta<K> {}
