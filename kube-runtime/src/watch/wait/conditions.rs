//! States to wait for.

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentCondition, DeploymentSpec},
        batch::v1::Job,
        core::v1::{Pod, Service},
        networking::v1::Ingress,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube_client::Resource;

/// A test of an object, or of its absence. Any `Fn(Option<&K>) -> bool` is one.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube_runtime::wait::{Condition, conditions::is_pod_running};
///
/// let exists = |pod: Option<&Pod>| pod.is_some();
/// let starting = exists.and(is_pod_running().not());
/// assert!(starting.matches_object(Some(&Pod::default())));
/// assert!(!starting.matches_object(None));
/// ```
pub trait Condition<K> {
    /// Whether the condition holds. `None` means that the object does not exist.
    fn matches_object(&self, obj: Option<&K>) -> bool;

    /// Holds when this one does not.
    fn not(self) -> Not<Self>
    where
        Self: Sized,
    {
        Not(self)
    }

    /// Holds when both do.
    fn and<Other: Condition<K>>(self, other: Other) -> And<Self, Other>
    where
        Self: Sized,
    {
        And(self, other)
    }

    /// Holds when either does.
    fn or<Other: Condition<K>>(self, other: Other) -> Or<Self, Other>
    where
        Self: Sized,
    {
        Or(self, other)
    }
}

impl<K, F: Fn(Option<&K>) -> bool> Condition<K> for F {
    fn matches_object(&self, obj: Option<&K>) -> bool {
        self(obj)
    }
}

/// The result of [`Condition::not`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Not<A>(A);

/// The result of [`Condition::and`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct And<A, B>(A, B);

/// The result of [`Condition::or`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Or<A, B>(A, B);

impl<K, A: Condition<K>> Condition<K> for Not<A> {
    fn matches_object(&self, obj: Option<&K>) -> bool {
        !self.0.matches_object(obj)
    }
}

impl<K, A: Condition<K>, B: Condition<K>> Condition<K> for And<A, B> {
    fn matches_object(&self, obj: Option<&K>) -> bool {
        self.0.matches_object(obj) && self.1.matches_object(obj)
    }
}

impl<K, A: Condition<K>, B: Condition<K>> Condition<K> for Or<A, B> {
    fn matches_object(&self, obj: Option<&K>) -> bool {
        self.0.matches_object(obj) || self.1.matches_object(obj)
    }
}

/// The object exists.
pub fn is_created<K>() -> impl Condition<K> {
    |obj: Option<&K>| obj.is_some()
}

/// The object with this UID is gone, even if another has taken its name.
pub fn is_deleted<K: Resource>(uid: &str) -> impl Condition<K> + '_ {
    move |obj: Option<&K>| obj.is_none_or(|obj| obj.meta().uid.as_deref() != Some(uid))
}

/// The CRD is `Established`, so its kind is served.
pub fn is_crd_established() -> impl Condition<CustomResourceDefinition> {
    exists_and(|crd: &CustomResourceDefinition| {
        let conditions = crd.status.as_ref()?.conditions.as_ref()?;
        Some(conditions.iter().any(|it| it.type_ == "Established" && it.status == "True"))
    })
}

/// The pod's phase is `Running`. Its containers need not be ready.
pub fn is_pod_running() -> impl Condition<Pod> {
    exists_and(|pod: &Pod| Some(pod.status.as_ref()?.phase.as_ref()? == "Running"))
}

/// Each container's status shows the requests and limits of its spec, so a resize in place has taken effect.
pub fn is_pod_resized() -> impl Condition<Pod> {
    exists_and(|pod: &Pod| {
        let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
        Some(pod.spec.as_ref()?.containers.iter().all(|container| {
            let wanted = container.resources.clone().unwrap_or_default();
            let status = statuses.iter().find(|status| status.name == container.name);
            let actual = status.map(|status| status.resources.clone().unwrap_or_default());
            actual.is_some_and(|actual| actual.requests == wanted.requests && actual.limits == wanted.limits)
        }))
    })
}

/// The job is `Complete`. One that has failed never is.
pub fn is_job_completed() -> impl Condition<Job> {
    exists_and(|job: &Job| {
        let conditions = job.status.as_ref()?.conditions.as_ref()?;
        Some(conditions.iter().any(|it| it.type_ == "Complete" && it.status == "True"))
    })
}

/// The rollout of the deployment's latest spec has finished, as `kubectl rollout status` judges it: all the
/// replicas that the spec asks for are updated and available, and no old one is left.
///
/// It does not hold for a rollout that has exceeded its progress deadline, so wait for it with a timeout.
pub fn is_deployment_completed() -> impl Condition<Deployment> {
    exists_and(|deployment: &Deployment| {
        let status = deployment.status.as_ref()?;
        let desired = optional::<DeploymentSpec>(&deployment.spec).and_then(|spec| spec.replicas);
        // The server leaves out a count of zero.
        let total = status.replicas.unwrap_or(0);
        let updated = status.updated_replicas.unwrap_or(0);
        let available = status.available_replicas.unwrap_or(0);

        // Right after an edit, the status still describes the previous spec.
        let is_current = status.observed_generation >= deployment.metadata.generation;
        let timed_out = status.conditions.iter().flatten().any(is_past_progress_deadline);
        let all_updated = updated >= desired.unwrap_or(0) && updated >= total;
        Some(is_current && !timed_out && all_updated && available >= updated)
    })
}

fn is_past_progress_deadline(condition: &DeploymentCondition) -> bool {
    optional::<String>(&condition.type_).is_some_and(|type_| type_ == "Progressing")
        && condition.reason.as_deref() == Some("ProgressDeadlineExceeded")
}

/// The service's load balancer has an address, or the service is of a type that has none.
pub fn is_service_loadbalancer_provisioned() -> impl Condition<Service> {
    exists_and(|service: &Service| {
        if service.spec.as_ref()?.type_.as_deref() != Some("LoadBalancer") {
            return Some(true);
        }
        let points = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
        Some(points.iter().any(|point| point.ip.is_some() || point.hostname.is_some()))
    })
}

/// The ingress has an address.
pub fn is_ingress_provisioned() -> impl Condition<Ingress> {
    exists_and(|ingress: &Ingress| {
        let points = ingress.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
        Some(points.iter().any(|point| point.ip.is_some() || point.hostname.is_some()))
    })
}

/// `test` returns `None` when a field that it needs is not set yet.
fn exists_and<K>(test: fn(&K) -> Option<bool>) -> impl Condition<K> {
    move |obj: Option<&K>| obj.and_then(test) == Some(true)
}

/// Reads a field that is a `T` in some of k8s-openapi's Kubernetes versions and an `Option<T>` in others.
fn optional<'a, T>(field: impl Into<Option<&'a T>>) -> Option<&'a T> {
    field.into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn holds<K: serde::de::DeserializeOwned>(condition: impl Condition<K>, object: Value) -> bool {
        assert!(!condition.matches_object(None));
        condition.matches_object(Some(&serde_json::from_value(object).unwrap()))
    }

    #[test]
    fn a_job_is_completed_only_by_a_true_complete_condition() {
        let job = |type_, status| json!({"status": {"conditions": [{"type": type_, "status": status}]}});
        assert!(holds(is_job_completed(), job("Complete", "True")));
        assert!(!holds(is_job_completed(), job("Complete", "False")));
        assert!(!holds(is_job_completed(), job("Failed", "True")));
    }

    #[test]
    fn a_deployment_is_not_completed_by_its_previous_rollout() {
        let done = json!([{"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}]);
        let at = |seen| json!({"metadata": {"generation": 2}, "status": {"observedGeneration": seen, "conditions": done}});
        assert!(holds(is_deployment_completed(), at(2)));
        assert!(!holds(is_deployment_completed(), at(1)));
    }

    #[test]
    fn load_balancers_need_an_address() {
        let status = json!({"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}});
        let spec = json!({"type": "LoadBalancer"});
        assert!(holds(is_service_loadbalancer_provisioned(), json!({"spec": spec, "status": status})));
        assert!(holds(is_service_loadbalancer_provisioned(), json!({"spec": {"type": "ClusterIP"}})));
        assert!(!holds(is_service_loadbalancer_provisioned(), json!({"spec": spec})));
        assert!(holds(is_ingress_provisioned(), json!({"status": status})));
        assert!(!holds(is_ingress_provisioned(), json!({"status": {"loadBalancer": {"ingress": []}}})));
    }
}
