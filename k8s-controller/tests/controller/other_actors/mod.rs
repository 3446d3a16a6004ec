//! Children among people and their tools, on a real API server with the real garbage collector.

mod actions;
mod cases;
mod invariants;
mod model;
mod operator;
mod world;

use kube_client::CustomResourceExt;
use kube_testkit::ControlPlane;
use tokio::sync::OnceCell;

/// In a namespace with the label `mutate`, it adds to ConfigMaps at each write, and to an immutable field of new Pods.
const MUTATING_POLICIES: &str = r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: maps}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchLabels: {mutate: "true"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch: {expression: '[JSONPatch{op: "add", path: "/data/admitted", value: "yes"}]'}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: pods}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchLabels: {mutate: "true"}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch: {expression: '[JSONPatch{op: "add", path: "/spec/nodeSelector/admitted", value: "yes"}]'}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: maps}
spec: {policyName: maps}
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: pods}
spec: {policyName: pods}
"#;

/// One server for all of these tests. Like OpenShift's, it asks for permissions before an owner reference is set.
async fn server() -> ControlPlane {
    static SERVER: OnceCell<ControlPlane> = OnceCell::const_new();
    let start = async || {
        let mut builder = ControlPlane::builder()
            .apiserver_arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
        // On an older server the tests run all the same, and the label `mutate` does nothing.
        let has_policies = ControlPlane::shared_local().await.unwrap().is_at_least("1.34").await.unwrap();
        if has_policies {
            builder = builder
                .apiserver_arg("--feature-gates=MutatingAdmissionPolicy=true")
                .apiserver_arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
        }
        let server = builder.start().await.unwrap();
        if has_policies {
            server.install(MUTATING_POLICIES).await.unwrap();
        }
        server.install_crd(&operator::Shop::crd()).await.unwrap();
        server.start_garbage_collector().await.unwrap();
        server
    };
    SERVER.get_or_init(start).await.clone()
}
