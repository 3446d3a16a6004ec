//! The entries of a kubeconfig, as plain data.
//!
//! No `Debug` output of these types shows a credential, or a field that might hold one.

mod cluster;
mod user;

pub use self::{
    cluster::{Cluster, Context, NamedCluster, NamedContext, NamedExtension, Preferences},
    user::{AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode, NamedAuthInfo},
};

/// Implements `Debug` with the listed fields only, for types whose other fields may hold credentials.
macro_rules! debug_fields {
    ($type:ident: $($field:ident),+) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($type))$(.field(stringify!($field), &self.$field))+.finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use debug_fields;
