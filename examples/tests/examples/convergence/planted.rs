//! Small operators, each with one classic fault, and one with none.
//!
//! An order is a ConfigMap. Each operator is to keep one ticket, a Secret, for as long as its order exists. They are written
//! as programs for kube-rs are: on `Api` and a bare controller that does not wait for its own writes.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    pin::pin,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
};
use kube_runtime::{
    Config, Controller, Informer,
    controller::{Action, Request},
    predicates, watcher,
};
use serde_json::{Value, json};

pub(super) type Outcome = Result<(), Box<dyn Error + Send + Sync>>;
type Pass = kube_client::Result<()>;

pub(super) const ISSUED: &str = "issued";
const FINALIZER: &str = "example.com/ticket";

#[derive(Clone, Copy, Debug)]
pub(super) enum Operator {
    Sound,
    GeneratesNames,
    WritesStatusFirst,
    CleansUpFromMemory,
    TrustsItsCache,
    TrustsItsStatus,
    ReliesOnDeleteEvents,
    SwallowsErrors,
    GivesUpOnConflict,
    CleansUpOnlyOnce,
    WritesTheTime,
    AnnouncesEarly,
    TakesFailureForAbsence,
    DependsOnHashOrder,
    AddsFinalizerLast,
    TellsAnotherPassword,
    RenewsChecksumLast,
    /// It has no fault, if its annotation `polled` is ignored.
    Polls,
}

/// One life of an operator.
struct Desk {
    orders: Api<ConfigMap>,
    tickets: Api<Secret>,
    cached_orders: Informer<ConfigMap>,
    cached_tickets: Informer<Secret>,
    /// The name of each order's ticket.
    memory: Mutex<HashMap<String, String>>,
    /// Its order differs from life to life.
    seats: HashSet<u8>,
}

impl Operator {
    pub(super) async fn run(self, client: Client) -> Outcome {
        // It watches all namespaces, and the check must keep the runs apart.
        let (all_orders, config) = (Api::all(client.clone()), watcher::Config::default().labels("order"));
        let mut orders = Informer::new(all_orders.clone(), config.clone());
        let tickets = Api::default_namespaced(client.clone());
        let desk = Desk {
            orders: Api::default_namespaced(client),
            cached_orders: orders.clone(),
            cached_tickets: Informer::new(tickets.clone(), Default::default()),
            tickets,
            memory: Mutex::default(),
            seats: (0..20).collect(),
        };
        desk.cached_tickets.wait_until_ready().await?;
        match self {
            Self::ReliesOnDeleteEvents => return desk.follow_events(watcher(all_orders, config)).await,
            Self::GivesUpOnConflict | Self::Polls => orders = orders.when_changed(predicates::labels),
            _ => {}
        }
        let reconcile = move |request: Request<ConfigMap>, desk: Arc<Desk>| async move {
            let next = if let Self::Polls = self {
                Action::requeue(Duration::from_millis(700))
            } else {
                Action::await_change()
            };
            self.reconcile(&desk, &request.object).await.map(|()| next)
        };
        let mut controller =
            Controller::for_informer(&orders).with_config(Config::default().wait_for_own_writes(false));
        if let Self::TrustsItsStatus = self {
            controller = controller.owns_informer(&desk.cached_tickets);
        }
        controller.run_requests(reconcile, Arc::new(desk)).count().await;
        Ok(())
    }

    async fn reconcile(self, desk: &Desk, order: &ConfigMap) -> Pass {
        let (name, is_issued) = (order.name_any(), order.annotations().contains_key(ISSUED));
        let is_deleted = order.metadata.deletion_timestamp.is_some();
        match self {
            Self::Sound | Self::AddsFinalizerLast if is_deleted => {
                ignoring(404, desk.delete_ticket(&name).await)?;
                desk.set_finalizers(order, &[]).await
            }
            Self::CleansUpOnlyOnce if is_deleted => {
                desk.delete_ticket(&name).await?;
                desk.set_finalizers(order, &[]).await
            }
            Self::CleansUpFromMemory if is_deleted => {
                let ticket = desk.memory.lock().unwrap().get(&name).cloned();
                if let Some(ticket) = ticket {
                    ignoring(404, desk.delete_ticket(&ticket).await)?;
                }
                desk.set_finalizers(order, &[]).await
            }
            Self::Sound | Self::CleansUpOnlyOnce | Self::CleansUpFromMemory => {
                desk.set_finalizers(order, &[FINALIZER]).await?;
                desk.memory.lock().unwrap().insert(name.clone(), name.clone());
                ignoring(409, desk.create_ticket(named(&name)).await)?;
                desk.mark(order, "true").await
            }
            Self::AddsFinalizerLast => {
                ignoring(409, desk.create_ticket(named(&name)).await)?;
                desk.set_finalizers(order, &[FINALIZER]).await
            }
            Self::GeneratesNames
            | Self::WritesStatusFirst
            | Self::TrustsItsStatus
            | Self::TellsAnotherPassword
                if is_issued =>
            {
                Ok(())
            }
            Self::TellsAnotherPassword => {
                let password = format!("{:032x}", fastrand::u128(..));
                let string_data = Some([("password".to_owned(), password.clone())].into());
                let ticket = Secret { metadata: owned(order), string_data, ..Default::default() };
                ignoring(409, desk.tickets.create(&Default::default(), &ticket).await.map(drop))?;
                desk.mark(order, &format!("opera://guest:{password}@door")).await
            }
            Self::RenewsChecksumLast => {
                let labels = order.metadata.labels.clone();
                let ticket = desk.tickets.get_opt(&name).await?;
                if is_issued && ticket.is_some_and(|ticket| ticket.metadata.labels == labels) {
                    return Ok(());
                }
                let checksum =
                    BuildHasherDefault::<DefaultHasher>::default().hash_one((order.uid(), &labels));
                let ticket = Secret { metadata: ObjectMeta { labels, ..owned(order) }, ..Default::default() };
                desk.tickets.apply("desk", &ticket).await?;
                desk.mark(order, &format!("{checksum:016x}")).await
            }
            Self::GeneratesNames => {
                desk.create_ticket(generated(order)).await?;
                desk.mark(order, "true").await
            }
            Self::WritesStatusFirst | Self::AnnouncesEarly => {
                desk.mark(order, "true").await?;
                ignoring(409, desk.create_ticket(owned(order)).await)
            }
            Self::TrustsItsCache => {
                let has_ticket = || !desk.cached_tickets.store().unwrap().is_empty();
                if !has_ticket() {
                    desk.create_ticket(generated(order)).await?;
                    desk.give_the_cache_a_moment(has_ticket).await?;
                }
                desk.mark(order, "true").await
            }
            Self::TrustsItsStatus => {
                desk.create_ticket(generated(order)).await?;
                desk.mark(order, "true").await?;
                let marked =
                    || desk.cached_orders.store().unwrap().find(|it| it.annotations().contains_key(ISSUED));
                desk.give_the_cache_a_moment(|| marked().is_some()).await
            }
            Self::SwallowsErrors => {
                let _ = desk.create_ticket(owned(order)).await;
                Ok(())
            }
            Self::GivesUpOnConflict => {
                ignoring(409, desk.create_ticket(owned(order)).await)?;
                let guarded =
                    json!({ "resourceVersion": order.resource_version(), "annotations": { ISSUED: "true" } });
                ignoring(409, desk.edit(order, guarded).await)
            }
            Self::WritesTheTime => desk.mark(order, &format!("{:?}", SystemTime::now())).await,
            Self::TakesFailureForAbsence => match desk.orders.get(&name).await {
                Ok(order) => ignoring(409, desk.create_ticket(owned(&order)).await),
                Err(_) => Ok(()),
            },
            Self::DependsOnHashOrder => desk.mark(order, &format!("{:?}", desk.seats)).await,
            Self::Polls => {
                desk.edit(order, json!({ "annotations": { "polled": format!("{:?}", SystemTime::now()) } }))
                    .await
            }
            Self::ReliesOnDeleteEvents => unreachable!("it has no controller"),
        }
    }
}

impl Desk {
    async fn follow_events(
        &self,
        events: impl futures::Stream<Item = watcher::Result<watcher::Event<ConfigMap>>>,
    ) -> Outcome {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(order) | watcher::Event::InitApply(order)) => {
                    ignoring(409, self.create_ticket(named(&order.name_any())).await)?;
                }
                Ok(watcher::Event::Delete(order)) => self.delete_ticket(&order.name_any()).await?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Stands for the luck by which such an operator works on a quick cluster. The check holds events back for as long as
    /// the operator makes requests.
    async fn give_the_cache_a_moment(&self, is_current: impl Fn() -> bool) -> Pass {
        let end = Instant::now() + Duration::from_secs(2);
        while !is_current() && Instant::now() < end {
            self.orders.get_opt("anything").await?;
        }
        Ok(())
    }

    async fn create_ticket(&self, metadata: ObjectMeta) -> Pass {
        self.tickets.create(&Default::default(), &Secret { metadata, ..Default::default() }).await.map(drop)
    }

    async fn delete_ticket(&self, name: &str) -> Pass {
        self.tickets.delete(name, &Default::default()).await.map(drop)
    }

    async fn mark(&self, order: &ConfigMap, value: &str) -> Pass {
        self.edit(order, json!({ "annotations": { ISSUED: value } })).await
    }

    async fn set_finalizers(&self, order: &ConfigMap, finalizers: &[&str]) -> Pass {
        if order.finalizers() == finalizers {
            return Ok(());
        }
        self.edit(order, json!({ "finalizers": finalizers })).await
    }

    async fn edit(&self, order: &ConfigMap, metadata: Value) -> Pass {
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        self.orders.patch(&order.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }
}

pub(super) fn ignoring(code: u16, result: Pass) -> Pass {
    match result {
        Err(kube_client::Error::Api(status)) if status.code == code => Ok(()),
        other => other,
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..Default::default() }
}

fn owned(order: &ConfigMap) -> ObjectMeta {
    ObjectMeta { owner_references: order.owner_ref(&()).map(|owner| vec![owner]), ..named(&order.name_any()) }
}

fn generated(order: &ConfigMap) -> ObjectMeta {
    ObjectMeta { name: None, generate_name: Some("ticket-".into()), ..owned(order) }
}
