use k8s_controller::{Context, Failure, Pass, conditions};
use kube_client::{Client, core::manifest};
use kube_runtime::{controller::Action, pass::Applied};

use super::bundle::Bundle;

pub(crate) struct Installer {
    pub(crate) is_cluster_wide: bool,
}

#[async_trait::async_trait]
impl Context for Installer {
    type Resource = Bundle;
    type Error = Failure;
    const CAN_BE_PLANNED: bool = true;

    async fn apply(&self, _: Client, bundle: &Bundle, pass: &mut Pass) -> Result<Option<Action>, Failure> {
        let installed = self.install(bundle, pass).await;
        let ready = match &installed {
            Ok(applied) => applied.ready(),
            Err(error) => {
                conditions::DesiredCondition::new("Ready", false.into(), "Failed", error.to_string())
            }
        };
        pass.set_status(bundle, |status| conditions::set(&mut status.conditions, ready.clone())).await?;
        installed.map(|_| None)
    }
}

impl Installer {
    async fn install(&self, bundle: &Bundle, pass: &Pass) -> Result<Applied, Failure> {
        let objects = manifest::parse(&bundle.spec.manifests).map_err(Failure::terminal)?;
        let children =
            if self.is_cluster_wide { pass.children() } else { pass.children().within_namespace() };
        let applied = children.apply_all(objects).await?;
        children.prune().await?;
        Ok(applied)
    }
}
