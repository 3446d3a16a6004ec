//! Lets a validator judge `kubectl scale`, and whatever else writes the subresource `scale`.
//!
//! A Scale has neither the spec nor the labels of its parent. So the parent is read, and judged as if it were updated.

use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{
    Api, Client, ResourceExt,
    core::{ApiResource, DynamicObject, subresource::Scale},
};
use serde_json::{
    json,
    value::{RawValue, to_raw_value},
};

use super::{
    Hook,
    hook::{Phase, is_built_in},
};
use crate::{permissions::Need, webhook::BoxError};

const BUILT_IN: [(&str, &str); 4] = [
    ("", "replicationcontrollers"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("apps", "statefulsets"),
];

/// A parent before and after it is scaled.
pub(super) struct Scaled {
    pub(super) old: Box<RawValue>,
    pub(super) new: Box<RawValue>,
}

impl Hook {
    /// `crds` are the operator's own. Any other custom kind may have the subresource.
    pub(super) fn judges_scale(&self, crds: &[CustomResourceDefinition]) -> bool {
        let ApiResource { group, plural, version, .. } = &self.kind;
        let has_scale = match crds.iter().find(|crd| crd.name_any() == self.crd_name()) {
            Some(crd) => replicas_path(crd, version).is_some(),
            None => BUILT_IN.contains(&(group, plural)) || !is_built_in(group),
        };
        has_scale && self.phase == Phase::Validating && self.covers_updates()
    }

    fn crd_name(&self) -> String {
        format!("{}.{}", self.kind.plural, self.kind.group)
    }

    pub(super) fn needs_for_scale(&self) -> Vec<Need> {
        let parent = Need::new(None, None, (&self.kind.group, &self.kind.plural), &["get"]);
        let definition =
            Need::new(None, None, ("apiextensions.k8s.io", "customresourcedefinitions"), &["get"]);
        let definition = (!is_built_in(&self.kind.group)).then(|| definition.named(&self.crd_name()));
        [parent].into_iter().chain(definition).collect()
    }

    /// `None` if the hook's selector leaves the parent out.
    pub(super) async fn scaled_parent(
        &self,
        scale: &Scale,
        client: &Client,
    ) -> Result<Option<Scaled>, BoxError> {
        let parents =
            Api::<DynamicObject>::in_scope(client.clone(), scale.metadata.namespace.as_deref(), &self.kind);
        let parent = parents.get(scale.metadata.name.as_deref().unwrap_or_default()).await?;
        if scale.metadata.uid.is_some() && scale.metadata.uid != parent.metadata.uid {
            return Err(
                "the object that is being scaled is not the one that the webhook's client sees".into()
            );
        }
        if !self.objects.matches(parent.labels()) {
            return Ok(None);
        }
        let path = if is_built_in(&self.kind.group) {
            ".spec.replicas".to_owned()
        } else {
            let crd = Api::<CustomResourceDefinition>::all(client.clone()).get(&self.crd_name()).await?;
            replicas_path(&crd, &self.kind.version)
                .ok_or("the hook's version has no subresource scale")?
                .to_owned()
        };
        let mut scaled = json!(parent);
        // The server leaves a count of zero out.
        let replicas = scale.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default();
        PointerBuf::from_tokens(path.split('.').skip(1)).assign(&mut scaled, replicas)?;
        Ok(Some(Scaled { old: to_raw_value(&parent)?, new: to_raw_value(&scaled)? }))
    }
}

fn replicas_path<'a>(crd: &'a CustomResourceDefinition, version: &str) -> Option<&'a str> {
    let version = crd.spec.versions.iter().find(|served| served.name == version)?;
    Some(&version.subresources.as_ref()?.scale.as_ref()?.spec_replicas_path)
}
