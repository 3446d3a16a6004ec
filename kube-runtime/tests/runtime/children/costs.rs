//! The requests that many passes, and large children, cost.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_runtime::Controller;
use kube_testkit::{Fault, Match};
use serde_json::json;

use super::{Family, Place, secret};
use crate::{scene::Scene, stepper::Stepper};

#[tokio::test]
async fn passes_that_read_the_same_at_once_share_one_request() {
    let scene = Scene::new().await;
    for number in 0..8 {
        scene.put_state(&format!("owner{number}"), "").await;
        scene.put::<Secret>(&format!("shared{number}"), json!({})).await;
    }
    let mut stepper =
        Stepper::of(Controller::new(scene.api::<ConfigMap>(), scene.config()).reads::<Secret>());
    let mut turns = Vec::new();
    for _ in 0..8 {
        turns.push(stepper.next().await);
    }
    scene.proxy.inject(Match::any(), Fault::delay(Duration::from_millis(50)));
    let reads = async {
        let everything = Default::default();
        join_all(turns.iter().map(async |turn| turn.pass.read::<Secret>("shared0").await.unwrap().unwrap()))
            .await;
        let lists = join_all(turns.iter().map(|turn| turn.pass.read_all::<Secret>(&everything))).await;
        assert!(lists.into_iter().all(|list| list.unwrap().len() == 8));
    };
    assert_eq!(scene.requests_of(reads).await, ["GET shared0", "GET secrets"]);
}

#[tokio::test]
async fn many_keys_are_recorded_in_one_write() {
    let family = Family::new(Place::OwnNamespace).await;
    let mut stepper = family.start();
    let mut turn = stepper.next().await;
    for _ in 0..2 {
        for number in 0..50 {
            family.children(&turn).create_once(&number.to_string(), Secret::default).await.unwrap();
        }
        turn = stepper.again(turn).await;
    }
    let requests = family.home.proxy.requests();
    assert_eq!(requests.iter().filter(|request| request.uri.path().ends_with("/owner")).count(), 1);
}

#[tokio::test]
async fn children_that_are_larger_together_than_what_is_remembered_cost_no_request_at_rest() {
    // The shared server would keep them.
    let family =
        Family::on(Scene::on(kube_testkit::ControlPlane::start().await.unwrap()).await, Place::OwnNamespace)
            .await;
    let mut stepper = family.start();
    let mut noise = vec![0; 900_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let mut turn = stepper.next().await;
    for expected in [60, 0] {
        let pass = async {
            for number in 0..60 {
                let data = [("noise".to_owned(), k8s_openapi::ByteString(noise.clone()))];
                let child = Secret { data: Some(data.into()), ..secret(&number.to_string(), "") };
                assert_eq!(
                    family.children(&turn).apply(child).await.unwrap().data.unwrap()["noise"].0,
                    noise
                );
            }
        };
        assert_eq!(family.requests_of(pass).await.len(), expected);
        turn = stepper.again(turn).await;
    }
}
