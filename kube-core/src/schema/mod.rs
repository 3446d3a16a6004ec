//! From the JSON Schema that schemars writes to the structural schema that a CRD needs.
//!
//! A structural schema gives each value one type and names all fields outside `oneOf` and `anyOf`, which
//! may only restrict values. Where it cannot say what the Rust type's JSON Schema says, it accepts more, never
//! less, and never has the server prune a field that the JSON Schema names.
//!
//! `#[derive(CustomResource)]` does all this by itself. The transforms here are for a program that runs schemars.

// The stages are `generate`, then `read` into a `Node`, then `write`.
mod cel_text;
#[cfg(feature = "derive")]
mod conditions;
#[cfg(feature = "derive")]
mod definition;
#[cfg(feature = "derive")]
pub(crate) mod extensions;
mod formats;
#[cfg(feature = "derive")]
mod generate;
#[cfg(feature = "derive")]
mod immutable;
mod node;
mod read;
mod transforms;
mod union;
mod variant_rules;
mod write;

#[cfg(feature = "derive")]
pub(crate) use self::definition::structural;
pub use self::transforms::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
