//! The Deployment, and the Service in front of its webhooks.

use std::{collections::BTreeMap, net::SocketAddr, path::Path};

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment},
        core::v1::{
            Capabilities, Container, ContainerPort, HTTPGetAction, PodSecurityContext, PodSpec,
            PodTemplateSpec, Probe, ResourceRequirements, SeccompProfile, SecretVolumeSource,
            SecurityContext, Service, ServicePort, ServiceSpec, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube_client::core::ObjectMeta;

use super::{Error, is_dns_label};

const HTTP_PORT: &str = "http";
const WEBHOOK_PORT: &str = "webhook";
const CERTIFICATE_VOLUME: &str = "webhook-certificate";
/// Passes drain for up to 25 s. Then the lease is released, and the webhooks answer their last requests.
const GRACE_SECONDS: i64 = 40;

/// What a manager says about its pods.
pub(crate) struct Workload<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) image: &'a str,
    pub(crate) args: Vec<String>,
    /// Whether two replicas may run at once.
    pub(crate) is_replicated: bool,
    pub(crate) probes: Option<SocketAddr>,
    pub(crate) webhooks: Option<WebhookPort<'a>>,
}

#[cfg_attr(not(feature = "webhook"), allow(dead_code))]
pub(crate) struct WebhookPort<'a> {
    pub(crate) namespace: &'a str,
    /// `None` if the API server calls a URL.
    pub(crate) service: Option<&'a str>,
    pub(crate) address: Option<SocketAddr>,
    /// A Secret, and the folder to mount it in.
    pub(crate) certificate: Option<(String, &'a Path)>,
}

pub(super) fn labels(name: &str) -> BTreeMap<String, String> {
    BTreeMap::from([("app.kubernetes.io/name".to_owned(), name.to_owned())])
}

impl Workload<'_> {
    pub(super) fn validate(&self) -> Result<(), Error> {
        for (what, name) in [("namespace", self.namespace), ("manager's name", self.name)] {
            if !is_dns_label(name) {
                return Err(Error::InvalidName { what, name: name.to_owned() });
            }
        }
        if self.image.is_empty() || self.image.contains(char::is_whitespace) {
            return Err(Error::InvalidImage(self.image.to_owned()));
        }
        if let Some(webhooks) = self.webhooks.as_ref().filter(|webhooks| webhooks.namespace != self.namespace)
        {
            let (webhooks, deployment) = (webhooks.namespace.to_owned(), self.namespace.to_owned());
            return Err(Error::NamespaceMismatch { webhooks, deployment });
        }
        let behind_service = self.webhooks.iter().filter(|webhooks| webhooks.service.is_some());
        let mut addresses =
            self.probes.into_iter().chain(behind_service.filter_map(|webhooks| webhooks.address));
        let unreachable = addresses.find(|address| !address.ip().is_unspecified() || address.port() == 0);
        unreachable.map_or(Ok(()), |address| Err(Error::Unreachable(address)))
    }

    pub(super) fn service(&self) -> Option<Service> {
        let port = ServicePort {
            name: Some(WEBHOOK_PORT.to_owned()),
            port: 443,
            target_port: Some(IntOrString::String(WEBHOOK_PORT.to_owned())),
            ..ServicePort::default()
        };
        let spec =
            ServiceSpec { selector: Some(labels(self.name)), ports: Some(vec![port]), ..Default::default() };
        Some(Service {
            metadata: self.metadata(self.webhooks.as_ref()?.service?),
            spec: Some(spec),
            status: None,
        })
    }

    pub(super) fn deployment(&self) -> Deployment {
        let strategy = if self.is_replicated {
            let no_gap =
                RollingUpdateDeployment { max_unavailable: Some(IntOrString::Int(0)), max_surge: None };
            DeploymentStrategy { type_: Some("RollingUpdate".to_owned()), rolling_update: Some(no_gap) }
        } else {
            DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }
        };
        let spec = DeploymentSpec {
            replicas: Some(if self.is_replicated { 2 } else { 1 }),
            strategy: Some(strategy),
            selector: LabelSelector { match_labels: Some(labels(self.name)), match_expressions: None },
            template: PodTemplateSpec {
                metadata: Some(ObjectMeta { labels: Some(labels(self.name)), ..ObjectMeta::default() }),
                spec: Some(self.pod()),
            },
            ..DeploymentSpec::default()
        };
        // The field is an `Option` only before Kubernetes 1.37.
        Deployment { metadata: self.metadata(self.name), spec: spec.into(), status: None }
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(self.namespace.to_owned()),
            labels: Some(labels(self.name)),
            ..ObjectMeta::default()
        }
    }

    fn certificate(&self) -> Option<&(String, &Path)> {
        self.webhooks.as_ref()?.certificate.as_ref()
    }

    /// It meets the Pod Security Standard `restricted`. The user is left to the image, since OpenShift assigns its own and
    /// refuses any other.
    fn pod(&self) -> PodSpec {
        let security = PodSecurityContext {
            run_as_non_root: Some(true),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            ..PodSecurityContext::default()
        };
        let volume = self.certificate().map(|(secret, _)| Volume {
            name: CERTIFICATE_VOLUME.to_owned(),
            secret: Some(SecretVolumeSource { secret_name: Some(secret.clone()), ..Default::default() }),
            ..Volume::default()
        });
        PodSpec {
            service_account_name: Some(self.name.to_owned()),
            termination_grace_period_seconds: Some(GRACE_SECONDS),
            security_context: Some(security),
            containers: vec![self.container()],
            volumes: volume.map(|volume| vec![volume]),
            ..PodSpec::default()
        }
    }

    fn container(&self) -> Container {
        let security = SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            ..SecurityContext::default()
        };
        let requests = [("cpu", "20m"), ("memory", "64Mi")]
            .map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned())));
        let mount = self.certificate().map(|(_, folder)| VolumeMount {
            name: CERTIFICATE_VOLUME.to_owned(),
            mount_path: folder.display().to_string(),
            read_only: Some(true),
            ..VolumeMount::default()
        });
        Container {
            name: "operator".to_owned(),
            image: Some(self.image.to_owned()),
            args: Some(self.args.clone()),
            ports: Some(self.ports()),
            // A program may read its settings before it starts the manager.
            startup_probe: self.probe("/healthz", 2, 30),
            liveness_probe: self.probe("/healthz", 10, 3),
            readiness_probe: self.probe("/readyz", 2, 3).or_else(|| self.probe_of_webhooks()),
            resources: Some(ResourceRequirements { requests: Some(requests.into()), ..Default::default() }),
            security_context: Some(security),
            volume_mounts: mount.map(|mount| vec![mount]),
            ..Container::default()
        }
    }

    fn ports(&self) -> Vec<ContainerPort> {
        let webhooks = self.webhooks.as_ref().and_then(|webhooks| webhooks.address);
        let port = |(name, address): (&str, Option<SocketAddr>)| {
            let container_port = address?.port().into();
            Some(ContainerPort { name: Some(name.to_owned()), container_port, ..ContainerPort::default() })
        };
        [(HTTP_PORT, self.probes), (WEBHOOK_PORT, webhooks)].into_iter().filter_map(port).collect()
    }

    /// Without it, a pod would get requests before it has a certificate.
    fn probe_of_webhooks(&self) -> Option<Probe> {
        self.webhooks.as_ref().filter(|webhooks| webhooks.service.is_some())?;
        let request = HTTPGetAction {
            scheme: Some("HTTPS".to_owned()),
            port: IntOrString::String(WEBHOOK_PORT.to_owned()),
            path: Some("/readyz".to_owned()),
            ..HTTPGetAction::default()
        };
        Some(Probe { http_get: Some(request), period_seconds: Some(2), ..Probe::default() })
    }

    fn probe(&self, path: &str, period_seconds: i32, failures: i32) -> Option<Probe> {
        let port = IntOrString::String(HTTP_PORT.to_owned());
        self.probes.map(|_| Probe {
            http_get: Some(HTTPGetAction { path: Some(path.to_owned()), port, ..HTTPGetAction::default() }),
            period_seconds: Some(period_seconds),
            failure_threshold: Some(failures),
            ..Probe::default()
        })
    }
}
