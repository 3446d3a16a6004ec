//! The macros as functions on `proc_macro2` tokens, which tests can call.

mod attribute;
mod custom_resource;
mod definition;
mod kube_schema;
mod options;
mod resource;

pub(crate) use custom_resource::custom_resource;
pub(crate) use kube_schema::kube_schema;
pub(crate) use resource::resource;
