//! A server whose admission works against finalizers. The tests of k8s-controller include this file too.

use kube_testkit::{ControlPlane, eventually};

/// Does what a mutating webhook could: it reverts each edit of the finalizers of a ConfigMap that has no data. It also
/// sets a label, so that each such write changes the object and triggers a reconcile.
const REVERTING_POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: revert}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps]}]
  matchConditions: [{name: not-exempt, expression: "!has(object.data)"}]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >
        [JSONPatch{op: "add", path: "/metadata/finalizers", value: oldObject.metadata.?finalizers.orValue([])},
         JSONPatch{op: "add", path: "/metadata/labels", value: {"seen": oldObject.metadata.resourceVersion}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: revert}
spec: {policyName: revert}
"#;

pub(crate) async fn server_that_reverts_finalizers() -> ControlPlane {
    let cluster = ControlPlane::builder()
        .kubernetes_at_least("1.34")
        .apiserver_arg("--feature-gates=MutatingAdmissionPolicy=true")
        .apiserver_arg("--runtime-config=admissionregistration.k8s.io/v1beta1=true");
    let cluster = cluster.start().await.unwrap();
    let manifest = cluster.folder().unwrap().join("policy.yaml");
    std::fs::write(&manifest, REVERTING_POLICY).unwrap();
    let kubectl = async |args: &[&str]| cluster.kubectl().await.unwrap().args(args).output().await.unwrap();
    for args in [["create", "-f", manifest.to_str().unwrap()], ["create", "configmap", "probe"]] {
        let output = kubectl(&args).await;
        assert!(output.status.success(), "{output:?}");
    }
    eventually("the policy to be in force", || async {
        let output = kubectl(&["annotate", "configmap", "probe", "a=b", "--dry-run=server", "-oyaml"]).await;
        let is_labelled = String::from_utf8_lossy(&output.stdout).contains("seen:");
        if is_labelled { Ok(()) } else { Err(format!("{output:?}")) }
    })
    .await;
    cluster
}
