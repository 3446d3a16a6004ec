//! What a manager asks for, and what it says when it lacks that.

use k8s_controller::{
    Controller, LeaderElection, Manager, ShardBy, Sharding,
    manifests::{Manifests, offline_client},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Node, Pod, Secret, Service},
    rbac::v1::PolicyRule,
};
use kube_client::{Api, Client, ResourceExt};
use kube_runtime::{Clusters, Informer, clusters::ManualProvider, reflector};
use kube_testkit::{allow, eventually};

use crate::scene::{LOGGED, Running, Scene, Script};

/// A line for each rule of each role: `place: group/resources[names] verbs`.
fn rules(manifests: &Manifests) -> Vec<String> {
    let mut lines = Vec::new();
    for role in &manifests.objects {
        let place = role.namespace().unwrap_or("*".into());
        for rule in serde_json::from_value::<Vec<PolicyRule>>(role.data["rules"].clone()).unwrap_or_default()
        {
            let [groups, resources, names] =
                [rule.api_groups, rule.resources.or(rule.non_resource_urls), rule.resource_names]
                    .map(|words| words.unwrap_or_default().join(","));
            lines.push(format!("{place}: {groups}/{resources}[{names}] {}", rule.verbs.join(",")));
        }
    }
    lines
}

fn manifests_of(manager: Manager) -> Manifests {
    manager.manifests("home", "bakery:1", ["run"]).unwrap()
}

fn bakery(client: Client, namespace: &str, script: Script<true>) -> Manager {
    let controller = Controller::namespaced(client.clone(), script, namespace, Default::default())
        .with_field_manager("bakery")
        .manages::<Service>()
        .reads::<Secret>()
        .reads::<Node>();
    let election = LeaderElection::new(client, namespace, "lead", "me");
    Manager::new("bakery")
        .leader_election(election)
        .add(controller)
        .permit_in(namespace, allow("", &["pods/log"], &["get"]))
}

#[tokio::test]
async fn the_rules_follow_from_what_is_reconciled_managed_read_and_permitted() {
    let metrics = PolicyRule {
        non_resource_urls: Some(vec!["/metrics".into()]),
        verbs: vec!["get".into()],
        ..Default::default()
    };
    let manager = bakery(offline_client("home"), "shop", Script::new(&Default::default()));
    let expected = [
        "*: /nodes[] get,list,watch",
        "*: //metrics[] get",
        "shop: /services[] create,delete,get,list,patch,update,watch",
        "shop: /pods/log[] get",
        "shop: /configmaps[] get,list,patch,watch",
        "shop: /secrets[] get,list,watch",
        "shop: /configmaps/finalizers[] update",
        "shop: coordination.k8s.io/leases[] create",
        "shop: coordination.k8s.io/leases[lead] get,update",
        "shop: events.k8s.io/events[] create,patch",
    ];
    assert_eq!(rules(&manifests_of(manager.permit(metrics))), expected);
}

#[tokio::test]
async fn sharding_needs_all_leases_of_its_namespace_and_allows_two_replicas() {
    let sharding =
        Sharding::new(LeaderElection::new(offline_client("home"), "home", "lead", "me"), ShardBy::Object);
    let manifests = manifests_of(
        bakery(offline_client("home"), "shop", Script::new(&Default::default())).sharding(sharding),
    );
    let leases: Vec<_> = rules(&manifests).into_iter().filter(|rule| rule.contains("leases")).collect();
    assert_eq!(leases, ["home: coordination.k8s.io/leases[] create,delete,get,list,update,watch"]);
    assert_eq!(manifests.deployment.spec.unwrap().replicas, Some(2));
}

#[tokio::test]
async fn a_fleet_needs_no_rule_at_home_and_a_stream_is_taken_to_cover_the_cluster() {
    let (client, log) = (offline_client("home"), Default::default());
    let spokes = Informer::<Pod>::builder(&Clusters::new("spokes", ManualProvider::new())).start();
    let owned = Api::<Deployment>::namespaced(client.clone(), "shop");
    let namespaces =
        Controller::cluster(client.clone(), Script::<false, Namespace>::new(&log), Default::default())
            .manages_informer(&spokes)
            .owns(owned, Default::default());
    let expected = [
        // `patch` is for the record of the children in the fleet.
        "*: /namespaces[] get,list,patch,watch",
        "*: /namespaces/finalizers[] update",
        "default: events.k8s.io/events[] create,patch",
        "shop: apps/deployments[] list,watch",
    ];
    assert_eq!(rules(&manifests_of(Manager::new("bakery").add(namespaces))), expected);

    let (maps, _writer) = reflector::store::<ConfigMap>();
    let streamed =
        Controller::for_stream(client, Script::<false>::new(&log), futures::stream::pending(), maps);
    let manifests = manifests_of(Manager::new("bakery").add(streamed));
    assert_eq!(
        rules(&manifests),
        ["*: /configmaps[] get,list,watch", "*: events.k8s.io/events[] create,patch"]
    );
    // With no election, two replicas would reconcile at once.
    let spec = manifests.deployment.spec.unwrap();
    assert_eq!((spec.replicas, spec.strategy.unwrap().type_.unwrap().as_str()), (Some(1), "Recreate"));
}

#[tokio::test]
async fn what_could_not_work_in_a_cluster_is_refused() {
    let serving = |address: &str| Manager::new("bakery").serve(address.parse().unwrap());
    for (manager, namespace, image, message) in [
        (
            Manager::new("example.com/bakery"),
            "home",
            "a",
            "the manager's name \"example.com/bakery\" must be",
        ),
        (Manager::new("bakery"), "Home ", "a", "the namespace \"Home \" must be"),
        (Manager::new("bakery"), "home", "", "\"\" is no name of an image"),
        (serving("127.0.0.1:8080"), "home", "a", "nothing outside the pod can reach 127.0.0.1:8080"),
        (serving("0.0.0.0:0"), "home", "a", "a fixed port"),
    ] {
        let error = manager.manifests(namespace, image, ["run"]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn texts_that_yaml_would_misread_reach_the_server_as_they_are() {
    let scene = Scene::new().await;
    let args = [
        "no",
        "on",
        "y",
        "1e3",
        "0o17",
        "017",
        "1_000",
        "12:30",
        "~",
        "",
        "a: b",
        "#",
        "---",
        " a\n---\nb",
        "2026-01-01",
    ];
    let manifests = Manager::new("bakery").manifests(&scene.namespace, "1.0", args).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests.to_yaml().unwrap()).unwrap();
    let output =
        scene.cluster.kubectl().await.unwrap().args(["apply", "-f"]).arg(file.path()).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let deployment =
        Api::<Deployment>::namespaced(scene.client.clone(), &scene.namespace).get("bakery").await.unwrap();
    assert_eq!(deployment.spec.unwrap().template.spec.unwrap().containers[0].args.clone().unwrap(), args);
}

#[tokio::test]
async fn missing_permissions_are_reported_together_as_rules_that_mend_them() {
    let scene = Scene::new().await;
    let granted = [allow("", &["configmaps", "services"], &["get", "list", "watch", "patch"])];
    let user = scene.cluster.user_in(&scene.namespace, granted.clone()).await.unwrap();
    let manager = async || bakery(user.client().await.unwrap(), &scene.namespace, Script::new(&scene.log));
    let heading = format!("# To a Role in the namespace {}\n", scene.namespace);
    let log = || String::from_utf8_lossy(&LOGGED.lock()).into_owned();
    let running = Running::start(manager().await).await;
    let report = eventually("the report", || async { Some(log().split_once(&heading)?.1.to_owned()) }).await;
    drop(running);

    let cluster_wide = r#"- {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","watch"]}"#;
    assert!(log().contains(&format!("add these rules:\n# To a ClusterRole\n{cluster_wide}\n{heading}")));
    let report: Vec<_> = report.lines().take_while(|line| line.starts_with("- ")).collect();
    let missing: Vec<PolicyRule> = serde_saphyr::from_str(&report.join("\n")).unwrap();
    let own_lease = PolicyRule {
        resource_names: Some(vec!["lead".into()]),
        ..allow("coordination.k8s.io", &["leases"], &["get", "update"])
    };
    let expected = [
        allow("", &["services"], &["create", "delete"]),
        allow("", &["pods/log"], &["get"]),
        allow("", &["secrets"], &["get", "list", "watch"]),
        allow("coordination.k8s.io", &["leases"], &["create"]),
        own_lease,
        allow("events.k8s.io", &["events"], &["create", "patch"]),
    ];
    assert_eq!(missing, expected);
}

#[tokio::test]
async fn an_operator_works_under_its_own_manifests() {
    let scene = Scene::local().await;
    let manager = |client| bakery(client, &scene.namespace, Script::new(&scene.log));
    let manifests =
        manager(offline_client(&scene.namespace)).manifests(&scene.namespace, "bakery:1", ["run"]).unwrap();
    let installation = scene.cluster.install(&manifests.to_yaml().unwrap()).await.unwrap();
    let running = Running::start(manager(installation.client().await.unwrap())).await;
    scene.put("cake", "announce", "").await;
    assert_eq!(scene.event("cake").await, "Normal Baked: ");
    scene.delete("cake").await;
    eventually("the finalizer to go", || async { scene.maps.get_opt("cake").await.unwrap().is_none() }).await;
    running.shows("/readyz", 200, "ok").await;
}

#[tokio::test]
async fn optional_kinds_are_granted_and_any_kind_grants_only_the_record_on_the_owner() {
    let controller = || {
        let script = Script::<false>::new(&Default::default());
        Controller::namespaced(offline_client("home"), script, "shop", Default::default())
            .with_field_manager("bakery")
    };
    let rules_of = |controller| rules(&manifests_of(Manager::new("bakery").add(controller)));
    assert_eq!(
        rules_of(controller().manages_if_served::<Service>().reads_if_served::<Secret>()),
        rules_of(controller().manages::<Service>().reads::<Secret>())
    );
    assert_eq!(
        rules_of(controller().manages_any().reads_any()),
        [
            "shop: /configmaps[] get,list,patch,watch",
            "shop: /configmaps/finalizers[] update",
            "shop: events.k8s.io/events[] create,patch",
        ]
    );
}
