//! Sources that need no cluster.

use std::{collections::BTreeMap, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::api::ObjectMeta;
use parking_lot::Mutex;

use super::{Source, Update, topic::Topic};

/// ConfigMaps that never change, such as settings taken from the command line. Other names are missing.
#[derive(Clone, Debug, Default)]
pub struct FixedSource(BTreeMap<String, Update>);

impl FixedSource {
    /// A source with no ConfigMaps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a ConfigMap with these keys and values.
    #[must_use]
    pub fn with(
        mut self,
        name: &str,
        data: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.0.insert(name.to_owned(), present(name, data));
        self
    }
}

impl Source for FixedSource {
    fn updates(&self, name: &str) -> BoxStream<'static, Update> {
        stream::iter([self.0.get(name).cloned().unwrap_or(Update::Missing)]).boxed()
    }
}

/// ConfigMaps that a test edits. Clones share them, and every name starts out missing.
///
/// ```
/// use futures::StreamExt;
/// use kube_runtime::settings::{ManualSource, Settings};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kube_runtime::settings::StartError> {
/// let source = ManualSource::new();
/// let limit = Settings::watch(source.clone(), "limits", |values| values.require("max")).or(10).start().await?;
///
/// let mut changes = limit.changes();
/// source.set("limits", [("max", "20")]);
/// changes.next().await;
/// assert_eq!(*limit.get(), 20);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct ManualSource(Arc<Mutex<BTreeMap<String, Arc<Topic>>>>);

impl ManualSource {
    /// A source with no ConfigMaps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a ConfigMap, or replaces all its data. Listeners hear of it a moment later.
    pub fn set(&self, name: &str, data: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) {
        self.topic(name).publish(present(name, data));
    }

    /// Deletes a ConfigMap.
    pub fn delete(&self, name: &str) {
        self.topic(name).publish(Update::Missing);
    }

    fn topic(&self, name: &str) -> Arc<Topic> {
        self.0.lock().entry(name.to_owned()).or_insert_with(|| Topic::new(Some(Update::Missing))).clone()
    }
}

impl Source for ManualSource {
    fn updates(&self, name: &str) -> BoxStream<'static, Update> {
        self.topic(name).follow().boxed()
    }
}

fn present(name: &str, data: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Update {
    Update::Present(Arc::new(ConfigMap {
        metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
        data: Some(data.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
        ..ConfigMap::default()
    }))
}
