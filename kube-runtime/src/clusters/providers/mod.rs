//! The built-in providers.

mod connector;
mod files;
mod manual;
mod namespaces;
mod objects;
mod secrets;

pub use files::KubeconfigFiles;
pub use manual::ManualProvider;
pub use namespaces::Namespaces;
pub use secrets::KubeconfigSecrets;
