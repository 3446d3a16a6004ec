//! Controllers on streams of their own, on shared streams, and on kinds known only at run time.

use std::{cell::Cell, convert::Infallible, fmt::Debug, hash::Hash, pin::pin, sync::Arc};

use anyhow::Result;
use futures::{Stream, StreamExt, channel::mpsc, future};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use serde::de::DeserializeOwned;
use serde_json::{from_value, json};

use super::{config_map, connect, kube, own_objects, soon};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    core::NamespaceResourceScope,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{self, ObjectRef, ReflectHandle, Store, store::Writer},
        watcher,
    },
};

fn events<K>(client: &Client) -> impl Stream<Item = Result<watcher::Event<K>, watcher::Error>> + Send + use<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
    K: Send + 'static,
{
    watcher(Api::default_namespaced(client.clone()), own_objects())
}

fn shared<K>(client: &Client) -> (ReflectHandle<K>, Store<K>)
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
    K: Send + Sync + 'static,
{
    let (store, writer) = reflector::store_shared(16);
    let handle = writer.subscribe().unwrap();
    tokio::spawn(events(client).reflect_shared(writer).for_each(|_| future::ready(())));
    (handle, store)
}

/// Runs the controller on closures that borrow a local, and checks that both secondary kinds wake it.
async fn check<K>(client: &Client, controller: Controller<K>) -> Result<()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    K::DynamicType: Clone + Debug + Eq + Hash + Unpin + Send + Sync,
{
    let passes = Cell::new(0);
    let mut results = pin!(controller.run(
        |_, _| {
            passes.set(passes.get() + 1);
            future::ok::<_, Infallible>(Action::await_change())
        },
        |_, _, _| panic!("failed after {} passes", passes.get()),
        Arc::new(()),
    ));
    let mut next = async || soon(results.next()).await.unwrap().map(|(object, _)| object.name);
    let post = Default::default();
    let owner = Api::default_namespaced(client.clone()).create(&post, &config_map("a", "1")).await?;
    assert_eq!(next().await?, "a");

    let child = json!({ "metadata": { "name": "child", "ownerReferences": [owner.owner_ref(&())] } });
    Api::<Secret>::default_namespaced(client.clone()).create(&post, &from_value(child)?).await?;
    assert_eq!(next().await?, "a");
    let namesake = json!({ "metadata": { "name": "a" } });
    Api::<ServiceAccount>::default_namespaced(client.clone()).create(&post, &from_value(namesake)?).await?;
    assert_eq!(next().await?, "a");
    assert_eq!(passes.get(), 3);
    Ok(())
}

fn namesake(account: &impl Resource) -> Option<ObjectRef<ConfigMap>> {
    (account.name_any() == "a").then(|| ObjectRef::new("a").within(&account.namespace().unwrap()))
}

#[tokio::test]
async fn runs_on_its_own_streams() -> Result<()> {
    let client = connect().await?;
    let (store, writer) = reflector::store();
    let controller =
        Controller::for_stream(events::<ConfigMap>(&client).reflect(writer).applied_objects(), store)
            .owns_stream(events::<Secret>(&client).touched_objects())
            .watches_stream(events::<ServiceAccount>(&client).touched_objects(), |account| {
                namesake(&account)
            });
    check(&client, controller).await
}

#[tokio::test]
async fn runs_on_shared_streams() -> Result<()> {
    let client = connect().await?;
    let (maps, store) = shared::<ConfigMap>(&client);
    let controller = Controller::for_shared_stream(maps.clone(), store)
        .owns_shared_stream(shared::<Secret>(&client).0)
        .watches_shared_stream(shared(&client).0, |account: Arc<ServiceAccount>| namesake(&*account));
    check(&client, controller).await
}

#[tokio::test]
async fn runs_on_dynamic_kinds() -> Result<()> {
    let client = connect().await?;
    let api = |kind: &ApiResource| Api::<DynamicObject>::default_namespaced_with(client.clone(), kind);
    let maps = ApiResource::erase::<ConfigMap>(&());
    let secrets = ApiResource::erase::<Secret>(&());
    let accounts = ApiResource::erase::<ServiceAccount>(&());
    let controller = Controller::new_with(api(&maps), own_objects(), maps)
        .owns_with(api(&secrets), secrets, Default::default())
        .watches_with(api(&accounts), accounts, Default::default(), |it| namesake(&it).map(ObjectRef::erase));
    check(&client, controller).await
}

#[tokio::test]
async fn runs_on_streams_with_explicit_types() -> Result<()> {
    let client = connect().await?;
    let (store, writer) = reflector::store();
    let maps = events::<ConfigMap>(&client).reflect(writer).applied_objects();
    let controller = Controller::for_stream_with(maps, store, ())
        .owns_stream_with(events::<Secret>(&client).touched_objects(), ())
        .watches_stream_with(events::<ServiceAccount>(&client).touched_objects(), |it| namesake(&it), ());
    check(&client, controller).await?;

    let client = connect().await?;
    let writer = Writer::<ConfigMap>::new_shared(16, ());
    let (maps, store) = (writer.subscribe().unwrap(), writer.as_reader());
    tokio::spawn(events(&client).reflect_shared(writer).count());
    let controller = Controller::for_shared_stream_with(maps, store, ())
        .owns_shared_stream_with(shared::<Secret>(&client).0, ())
        .watches_shared_stream_with(shared::<ServiceAccount>(&client).0, |it| namesake(&*it), ());
    check(&client, controller).await
}

#[tokio::test]
async fn runs_on_outside_triggers() -> Result<()> {
    let maps: Api<ConfigMap> = Api::default_namespaced(connect().await?);
    let key = ObjectRef::from_obj(&maps.create(&Default::default(), &config_map("a", "1")).await?);
    let (reload, reloads) = mpsc::unbounded();
    let (poke, pokes) = mpsc::unbounded();
    let mut results = Controller::new(maps, own_objects())
        .reconcile_all_on(reloads)
        .reconcile_on(pokes)
        .run(
            |_, _| async { Ok::<_, kube::Error>(Action::await_change()) },
            |_, _, _| Action::await_change(),
            Arc::new(()),
        )
        .boxed();
    let pass = (key.clone(), Action::await_change());
    assert_eq!(soon(results.next()).await.unwrap()?, pass);
    reload.unbounded_send(())?;
    assert_eq!(soon(results.next()).await.unwrap()?, pass);
    poke.unbounded_send(key)?;
    assert_eq!(soon(results.next()).await.unwrap()?, pass);
    Ok(())
}
