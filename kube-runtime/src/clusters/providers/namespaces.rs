use futures::Stream;
use k8s_openapi::api::core::v1::Namespace;
use kube_client::{
    Api, Client,
    api::{ObjectMeta, PartialObjectMeta},
};

use super::objects::{self, Catalogue};
use crate::clusters::{Announcement, Member, Provider};

/// The namespaces of one cluster that match a label selector, each presented as a cluster with its labels.
///
/// They share the client's connections and credentials, so this is no security boundary. A namespace that is
/// terminating stays engaged until it is gone, which lets finalizers in it run.
#[derive(Clone, Debug)]
pub struct Namespaces {
    client: Client,
    selector: String,
}

impl Namespaces {
    /// `client` needs `list` and `watch` on namespaces. An empty selector matches all of them.
    pub fn new(client: Client, selector: &str) -> Self {
        Self { client, selector: selector.to_owned() }
    }
}

impl Provider for Namespaces {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        objects::announcements(Api::all(self.client.clone()), &self.selector.clone(), self)
    }
}

impl Catalogue for Namespaces {
    type Object = PartialObjectMeta<Namespace>;
    type Memory = ();

    fn name(&self, meta: &ObjectMeta) -> Option<String> {
        meta.name.clone()
    }

    fn describe(&self, name: String, namespace: Self::Object, (): &mut ()) -> Announcement {
        let labels = namespace.metadata.labels.unwrap_or_default();
        Announcement::Cluster(Member::new(&name, self.client.clone()).labels(labels).namespace(name))
    }
}
