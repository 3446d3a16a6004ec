//! Turns the writes of one pass into dry runs, and shows the pass their results as if they were stored.
//!
//! Only a read of one object by its name is answered so. Lists and caches show what is stored.

use futures::{FutureExt, future::BoxFuture};
use http::Request;
use kube_client::{
    Client, Result,
    client::writes::{self, ServerId, Target, Verb, Write},
};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{
    Change,
    draft::{Call, Draft},
};
use crate::clusters::Cluster;

/// Their objects are questions, which are posted and never stored.
const REVIEW_GROUPS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

/// The lock is held for the whole of a write, so that each builds on the one before.
#[derive(Default)]
pub(crate) struct Rehearsal(Mutex<Drafts>);

#[derive(Default)]
struct Drafts(Vec<(ServerId, Draft)>);

impl writes::Rehearsal for Rehearsal {
    fn answer<'a>(
        &'a self,
        client: &'a Client,
        request: &'a Request<Vec<u8>>,
        write: Option<Write>,
    ) -> BoxFuture<'a, Result<Option<Value>>> {
        async move {
            if request.method().is_safe() {
                let Some(target) = Target::of_path(request.uri().path()) else { return Ok(None) };
                let mut drafts = self.0.lock().await;
                return drafts.find(client, &without_status(target)).map(|draft| draft.read()).transpose();
            }
            let is_change = |write: &Write| {
                !write.target.is_of_events() && !REVIEW_GROUPS.contains(&&*write.target.group)
            };
            match write.filter(is_change) {
                Some(write) => self.0.lock().await.write(client, request, write).await.map(Some),
                None => client.dry_run(request.clone()).await.map(Some),
            }
        }
        .boxed()
    }
}

impl Rehearsal {
    /// `home` is the cluster of the reconciled object, and `clusters` give the others their names.
    pub(crate) async fn changes(&self, home: &Cluster, clusters: &[Cluster]) -> Vec<Change> {
        let name_of = |server| {
            let cluster = clusters.iter().find(|cluster| cluster.server_id() == server);
            (server != home.server_id()).then(|| cluster.map_or("(unnamed)", Cluster::name).to_owned())
        };
        let drafts = self.0.lock().await;
        drafts.0.iter().filter_map(|(server, draft)| draft.change(name_of(Some(*server)))).collect()
    }
}

impl Drafts {
    fn find(&mut self, client: &Client, target: &Target) -> Option<&mut Draft> {
        let is_it = |(server, draft): &&mut (ServerId, Draft)| {
            *server == client.server_id() && draft.target == *target
        };
        self.0.iter_mut().find(is_it).filter(|_| target.name.is_some()).map(|(_, draft)| draft)
    }

    async fn write(&mut self, client: &Client, request: &Request<Vec<u8>>, write: Write) -> Result<Value> {
        let Write { verb, target } = write;
        if verb == Verb::Delete && target.name.is_none() {
            return self.delete_collection(client, request, &target).await;
        }
        let crd = format!("{}.{}", target.plural, target.group);
        let made: Vec<_> = self.0.iter().filter_map(|(_, draft)| draft.name_if_new()).cloned().collect();
        let is_of_status = target.subresource.as_deref() == Some("status");
        let call = Call { client, request, verb, is_of_status, crd: &crd, made: &made };

        let target = without_status(target);
        if let Some(draft) = self.find(client, &target) {
            return draft.go_on(call).await;
        }
        let (mut draft, answer) = Draft::begin(target, call).await?;
        // The server has made it up from `generateName`.
        draft.target.name = draft.target.name.or_else(|| name_of(&answer));
        self.0.push((client.server_id(), draft));
        Ok(answer)
    }

    /// The server answers with the objects that it would delete.
    async fn delete_collection(
        &mut self,
        client: &Client,
        request: &Request<Vec<u8>>,
        collection: &Target,
    ) -> Result<Value> {
        let answer = client.dry_run(request.clone()).await?;
        let kind = answer["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
        for mut object in answer["items"].as_array().into_iter().flatten().cloned() {
            let target = Target { name: name_of(&object), ..collection.clone() };
            object["kind"] = kind.into();
            self.0.retain(|(server, draft)| *server != client.server_id() || draft.target != target);
            self.0.push((client.server_id(), Draft::deleted(target, object)));
        }
        Ok(answer)
    }
}

fn without_status(mut target: Target) -> Target {
    target.subresource.take_if(|name| name == "status");
    target
}

fn name_of(object: &Value) -> Option<String> {
    object["metadata"]["name"].as_str().map(str::to_owned)
}
