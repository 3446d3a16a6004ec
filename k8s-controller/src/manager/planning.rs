//! Makes a manager's [`Plan`].

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Api, Client, ResourceExt, core::crd::breaking_changes};
use serde_json::{Value, json};

use super::{Error, ManagedController, Manager};
use crate::plan::{ControllerPlan, CrdPlan, CrdState, LeftOut, Plan, Progress, forbid_writes};

/// # Plans
impl Manager {
    /// What this manager would do if it ran now. Each object of each controller that [can be planned](crate::Context::CAN_BE_PLANNED)
    /// gets one pass, whose writes are dry runs. The manager's CRDs are compared with those in the cluster.
    ///
    /// It takes no Lease, records no Event, and runs no task and no server, so the operator may be running meanwhile. It
    /// [forbids writes](forbid_writes) **for the rest of the process's life**.
    ///
    /// # Errors
    ///
    /// If no controller can be planned, or one cannot list what it needs. A pass that fails is part of the plan.
    pub async fn plan(self) -> Result<Plan, Error> {
        self.plan_with_progress(|_, _| {}).await
    }

    /// [`plan`](Self::plan) that calls `progress` many times a second, with the name of the controller at work.
    ///
    /// # Errors
    ///
    /// As for `plan`.
    #[doc(hidden)]
    pub async fn plan_with_progress(
        self,
        mut progress: impl FnMut(&str, Progress) + Send,
    ) -> Result<Plan, Error> {
        self.validate_controllers()?;
        if !self.controllers.iter().any(|controller| controller.can_be_planned) {
            return Err(Error::NothingToPlan);
        }
        forbid_writes();
        let client = self.needs().into_iter().find_map(|need| need.client);
        let mut plan = Plan::default();
        let mut installed_crds = BTreeMap::new();
        for crd in self.all_crds() {
            let name = crd.name_any();
            let state = match installed(&name, client.as_ref()).await {
                Ok(installed) => {
                    state_of(&crd, installed_crds.entry(name.clone()).or_insert(installed).as_ref())
                }
                Err(reason) => CrdState::Unknown(reason),
            };
            plan.crds.push(CrdPlan { name, state });
        }
        for migration in &self.migrations {
            let installed = installed(&migration.crd_name(), client.as_ref()).await;
            let is_idle = installed
                .is_ok_and(|crd| crd.is_none_or(|crd| migration.versions_to_leave(&crd).next().is_none()));
            plan.migrations.extend((!is_idle).then(|| migration.crd_name()));
        }

        for ManagedController { name, usage, can_be_planned, controller, .. } in self.controllers {
            let kind = usage.accesses.first().map(|own| &own.kind);
            let own_crd =
                kind.and_then(|kind| installed_crds.get(&format!("{}.{}", kind.plural, kind.group)));
            let lacks_crd = matches!(own_crd, Some(None));
            let obstacle = match (own_crd, kind) {
                _ if !can_be_planned => Some("it does not set `CAN_BE_PLANNED`".to_owned()),
                (Some(Some(crd)), Some(kind))
                    if !crd.spec.versions.iter().any(|it| it.served && it.name == kind.version) =>
                {
                    Some(format!(
                        "the cluster does not serve {} yet, so install the CRD first",
                        kind.api_version
                    ))
                }
                _ => None,
            };
            if let Some(reason) = obstacle {
                plan.left_out.push(LeftOut { name, reason });
                continue;
            }
            let planned = controller.plan(lacks_crd, &mut |so_far| progress(&name, so_far)).await;
            let mut objects = planned.map_err(|source| Error::Plan { controller: name.clone(), source })?;
            let idle = objects.extract_if(.., |object| object.is_idle()).count();
            plan.controllers.push(ControllerPlan { name, idle, objects });
        }
        plan.refused = kube_runtime::plan::refused_requests();
        Ok(plan)
    }
}

async fn installed(name: &str, client: Option<&Client>) -> Result<Option<CustomResourceDefinition>, String> {
    let client = client.ok_or("the manager has no client")?;
    Api::all(client.clone()).get_opt(name).await.map_err(|error| error.to_string())
}

fn state_of(crd: &CustomResourceDefinition, installed: Option<&CustomResourceDefinition>) -> CrdState {
    let Some(installed) = installed else { return CrdState::New };
    let changes = breaking_changes(installed, crd);
    let has_other_schema = crd.spec.versions.iter().any(|new| {
        let mut old = installed.spec.versions.iter().filter(|old| old.name == new.name);
        old.any(|old| meaning(json!(old.schema)) != meaning(json!(new.schema)))
    });
    match (changes.is_empty(), has_other_schema) {
        (false, _) => CrdState::Breaking(changes),
        (true, true) => CrdState::Changed,
        (true, false) => CrdState::Same,
    }
}

/// A schema without its descriptions, and without the empty values that the server does not store.
fn meaning(mut schema: Value) -> Value {
    match &mut schema {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = meaning(item.take())),
        Value::Object(fields) => fields.retain(|keyword, value| {
            *value = meaning(value.take());
            let is_words = ["description", "title"].contains(&keyword.as_str()) && value.is_string();
            !is_words && ![json!(null), json!(false), json!([]), json!({})].contains(value)
        }),
        _ => {}
    }
    schema
}
