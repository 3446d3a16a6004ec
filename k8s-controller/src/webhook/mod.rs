//! Admission and conversion webhooks, and a TLS server for them.
//!
//! ```no_run
//! use std::convert::Infallible;
//!
//! use k8s_controller::{
//!     Manager,
//!     webhook::{Admission, Certificates, Hook, Server, Validator, Webhooks},
//! };
//! use k8s_openapi::api::apps::v1::Deployment;
//! use kube_client::ResourceExt;
//!
//! struct NeedsTeam;
//!
//! #[async_trait::async_trait]
//! impl Validator for NeedsTeam {
//!     type Resource = Deployment;
//!     type Error = Infallible;
//!
//!     async fn create(&self, deployment: &Deployment, admission: &mut Admission) -> Result<(), Infallible> {
//!         if !deployment.labels().contains_key("team") {
//!             admission.deny_field("metadata.labels", "must name a team");
//!         }
//!         Ok(())
//!     }
//! }
//!
//! # async fn example(client: kube_client::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let webhooks = Webhooks::new().add(Hook::validator("teams.policy.example.com", NeedsTeam))?;
//! let server = Server::new("policy-system", "policy", webhooks, Certificates::managed(client));
//! Manager::new("policy").serve("0.0.0.0:8080".parse()?).webhooks(server).run().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | refuse a create, an update or a delete | [`Validator`], [`DeleteValidator`] |
//! | change an object before it is stored | [`Defaulter`] |
//! | serve several versions of a CRD | [`Conversion`] |
//! | answer from a server of your own | [`Webhooks`], which is a tower service |
//! | answer over TLS, with or without a manager | [`Server`], [`Certificates`] |

mod admission;
mod certificates;
mod conversion;
mod error;
mod server;
mod service;

pub use self::{
    admission::{Admission, Defaulter, DeleteValidator, Hook, Validator},
    certificates::{Certificates, NotReady, Readiness},
    conversion::{Conversion, RoundTripError},
    error::Error,
    server::Server,
    service::{Verdict, Webhooks},
};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
