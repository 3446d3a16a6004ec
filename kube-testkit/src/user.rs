//! Users with no more rights than a test gives them.

use std::fmt;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube_client::{Client, Config};
use serde_json::json;

use crate::{
    Result,
    access::{self, Endpoint},
    admin::{Admin, segment, unique_name},
    error::BoxError,
    wait,
};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A rule that allows `verbs` on `resources` of an API group, which is `""` for the core group.
///
/// ```
/// let rule = kube_testkit::allow("", &["configmaps"], &["get", "list", "watch"]);
/// ```
pub fn allow(group: &str, resources: &[&str], verbs: &[&str]) -> PolicyRule {
    let owned = |words: &[&str]| words.iter().map(|&word| word.into()).collect();
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(owned(resources)),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

/// A ServiceAccount with a role of its own, from [`ControlPlane::user`](crate::ControlPlane::user) or
/// [`ControlPlane::user_in`](crate::ControlPlane::user_in). Its token lasts six hours.
#[derive(Clone)]
pub struct User {
    endpoint: Endpoint,
    admin_kubeconfig: String,
    /// The name of the account, the role and the binding.
    account: String,
    /// Where the rules apply, if not everywhere.
    scope: Option<String>,
    name: String,
    token: String,
}

impl User {
    pub(crate) async fn create(
        endpoint: &Endpoint,
        admin_kubeconfig: &str,
        scope: Option<&str>,
        rules: Vec<PolicyRule>,
    ) -> Result<Self> {
        let scope = scope.map(segment).transpose()?;
        let admin = Admin(access::client(admin_kubeconfig).await?);
        let home = admin.create_namespace().await?;
        let account = unique_name("user");
        admin.apply_service_account(&home, &account).await?;

        let user = Self {
            endpoint: endpoint.clone(),
            admin_kubeconfig: admin_kubeconfig.into(),
            name: format!("system:serviceaccount:{home}:{account}"),
            token: admin.issue_token(&home, &account).await?,
            scope: scope.map(String::from),
            account,
        };
        let (kind, roles) = user.role();
        let binding = json!({
            "metadata": { "name": user.account },
            "roleRef": { "apiGroup": RBAC, "kind": kind, "name": user.account },
            "subjects": [{ "kind": "ServiceAccount", "namespace": home, "name": user.account }],
        });
        admin.create(&format!("{roles}bindings"), &binding).await?;
        user.write_role(&admin, rules).await?;
        Ok(user)
    }

    /// The role's kind, and its collection's path without the plural `s`.
    fn role(&self) -> (&'static str, String) {
        match &self.scope {
            Some(namespace) => ("Role", format!("/apis/{RBAC}/v1/namespaces/{namespace}/role")),
            None => ("ClusterRole", format!("/apis/{RBAC}/v1/clusterrole")),
        }
    }

    async fn write_role(&self, admin: &Admin, mut rules: Vec<PolicyRule>) -> Result<()> {
        // The authorizer takes up a changed role as a whole. So the role gets a unique marker rule, and once an access
        // review allows the marker, the other rules are in force too.
        let (group, marker) = ("testkit.invalid", unique_name("revision"));
        rules.push(allow(group, &[&marker], &["get"]));
        let (kind, roles) = self.role();
        let role = json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": kind,
            "metadata": { "name": self.account },
            "rules": rules,
        });
        admin.apply(&format!("{roles}s/{}", self.account), &role).await?;

        let review = json!({ "spec": { "resourceAttributes": {
            "namespace": self.scope, "group": group, "resource": marker, "verb": "get",
        } } });
        let own = Admin(self.client().await?);
        wait::until(&format!("the rules of {} to be in force", self.name), || async {
            let answer =
                own.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
            (answer["status"]["allowed"] == true).then_some(()).ok_or(BoxError::from("not allowed yet"))
        })
        .await
    }

    /// Replaces the user's rules, and waits until the new ones are in force. Open watches go on.
    pub async fn set_rules(&self, rules: impl IntoIterator<Item = PolicyRule>) -> Result<()> {
        let rules = rules.into_iter().collect();
        self.write_role(&Admin(access::client(&self.admin_kubeconfig).await?), rules).await
    }

    /// The name by which the server knows the user: `system:serviceaccount:NAMESPACE:NAME`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The user's bearer token.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The text of a self-contained kubeconfig for this user.
    pub fn kubeconfig(&self) -> String {
        self.endpoint.kubeconfig(&self.token)
    }

    /// The configuration of a client that acts as this user.
    pub async fn config(&self) -> Result<Config> {
        access::config(&self.kubeconfig()).await
    }

    /// A new client that acts as this user.
    pub async fn client(&self) -> Result<Client> {
        access::client(&self.kubeconfig()).await
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("name", &self.name).field("scope", &self.scope).finish_non_exhaustive()
    }
}
