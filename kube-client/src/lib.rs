//! A Kubernetes client with a tuned path for object metadata.

mod auth;
pub mod client;
pub mod config;
pub mod error;
mod transport;

pub use client::Client;
pub use config::Config;
pub use error::{Error, Result};
