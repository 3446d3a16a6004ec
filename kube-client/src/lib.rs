//! A Kubernetes client with a tuned path for object metadata.

pub mod client;
pub mod error;

pub use client::Client;
pub use error::{Error, Result};
