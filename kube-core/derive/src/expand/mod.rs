//! The macros as functions on `proc_macro2` tokens, which tests can call.

mod attribute;
mod custom_resource;
mod definition;
mod options;
mod resource;

pub(crate) use custom_resource::custom_resource;
pub(crate) use resource::resource;
