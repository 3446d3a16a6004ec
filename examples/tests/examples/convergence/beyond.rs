//! An operator whose work lies beyond its namespace: each order gets a namespace with a ticket, and a seat in a booking
//! service outside the cluster.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_client::{Api, Client, ResourceExt};
use kube_runtime::{
    Controller, Informer,
    controller::{Action, Request},
    finalizer::{Event, finalizer},
    watcher,
};
use kube_testkit::{ControlPlane, convergence::Check};
use serde_json::{from_value, json};

use super::{Outcome, assert_fails, cancel, order, planted::ignoring};

/// The orders that hold a seat, by their namespaces.
type Bookings = Arc<Mutex<BTreeMap<String, Vec<String>>>>;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    BooksInEachAttempt,
    StopsAtAnExistingNamespace,
}

struct Agency {
    client: Client,
    flaw: Flaw,
    bookings: Bookings,
    /// Of all namespaces.
    tickets: Informer<Secret>,
}

impl Agency {
    async fn set_up(&self, order: &ConfigMap) -> kube_client::Result<()> {
        let lounge = lounge_of(order);
        if self.tickets.store().unwrap().find(|ticket| ticket.namespace().as_ref() == Some(&lounge)).is_some()
        {
            return Ok(());
        }
        self.edit_bookings(|seats| {
            if self.flaw == Flaw::BooksInEachAttempt || seats.is_empty() {
                seats.push(order.name_any());
            }
        });
        let namespace: Namespace = from_value(json!({ "metadata": { "name": lounge } })).unwrap();
        let created = Api::all(self.client.clone()).create(&Default::default(), &namespace).await.map(drop);
        if self.flaw == Flaw::StopsAtAnExistingNamespace && created.is_err() {
            return ignoring(409, created);
        }
        ignoring(409, created)?;
        let ticket: Secret =
            from_value(json!({ "metadata": { "name": "ticket", "labels": { "ticket": "" } } })).unwrap();
        Api::namespaced(self.client.clone(), &lounge).apply("agency", &ticket).await.map(drop)
    }

    async fn tear_down(&self, order: &ConfigMap) -> kube_client::Result<()> {
        self.edit_bookings(Vec::clear);
        let namespaces = Api::<Namespace>::all(self.client.clone());
        ignoring(404, namespaces.delete(&lounge_of(order), &Default::default()).await.map(drop))
    }

    fn edit_bookings(&self, edit: impl FnOnce(&mut Vec<String>)) {
        edit(self.bookings.lock().unwrap().entry(self.client.default_namespace().to_owned()).or_default());
    }
}

fn lounge_of(order: &ConfigMap) -> String {
    format!("{}-{}", order.namespace().unwrap(), order.name_any())
}

async fn reconcile(request: Request<ConfigMap>, agency: Arc<Agency>) -> anyhow::Result<Action> {
    let orders = Api::default_namespaced(agency.client.clone());
    let handle = async |event: Event<ConfigMap>| {
        match event {
            Event::Apply(order) => agency.set_up(&order).await,
            Event::Cleanup(order) => agency.tear_down(&order).await,
        }
        .map(|()| Action::await_change())
    };
    Ok(finalizer(&orders, "example.com/lounge", request.object, handle).await?)
}

async fn operator(client: Client, flaw: Flaw, bookings: Bookings) -> Outcome {
    let tickets = Informer::new(Api::all(client.clone()), watcher::Config::default().labels("ticket"));
    tickets.wait_until_ready().await?;
    let is_foreign = |ticket: &Secret| !ticket.namespace().unwrap().starts_with(client.default_namespace());
    assert!(tickets.store().unwrap().find(is_foreign).is_none(), "it sees another run's ticket");
    let orders = Controller::new(Api::all(client.clone()), watcher::Config::default().labels("order"));
    orders.run_requests(reconcile, Arc::new(Agency { client, flaw, bookings, tickets })).count().await;
    Ok(())
}

async fn check(flaw: Flaw) -> Check {
    let bookings = Bookings::default();
    let of_operator = bookings.clone();
    Check::new(&ControlPlane::shared().await.unwrap(), move |client| {
        operator(client, flaw, of_operator.clone())
    })
    .snapshot("seats", move |namespace| {
        let seats = bookings.lock().unwrap().get(&namespace).cloned();
        async { Ok(seats.unwrap_or_default()) }
    })
    .step("order", order)
    .step("cancel", cancel)
    .patience(Duration::from_secs(6))
}

#[tokio::test]
async fn namespaces_and_outside_state_are_checked_too() {
    let sound = async {
        let look = async |client: Client| -> Outcome {
            let lounge = format!("{}-opera", client.default_namespace());
            let is_gone = Api::<Namespace>::all(client).get_opt(&lounge).await?.is_none();
            if is_gone { Ok(()) } else { Err("the namespace is left".into()) }
        };
        let check = check(Flaw::None).await.step("look", look);
        let check = check.invariant("one seat at most", |objects| objects.snapshot("seats")[1].is_null());
        let report = check.run().await.unwrap();
        assert!(report.survived >= 25, "{report}");
    };
    let fails = async |flaw, text| {
        assert_fails(check(flaw).await.replay("1:crash-after:POST:namespaces:1"), &[text]).await;
    };
    tokio::join!(
        sound,
        fails(
            Flaw::BooksInEachAttempt,
            "changed: outside state seats\n    /state/1 is \"opera\", not absent"
        ),
        fails(Flaw::StopsAtAnExistingNamespace, "missing: Secret <namespace>-opera/ticket"),
    );
}
