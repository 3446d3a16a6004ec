//! Makes a manager's [`Plan`].

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{Api, Client, ResourceExt, core::crd::breaking_changes};

use super::{Error, ManagedController, Manager};
use crate::plan::{ControllerPlan, CrdPlan, CrdState, Plan, Progress, forbid_writes};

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
    pub async fn plan_with_progress(
        self,
        mut progress: impl FnMut(&str, Progress) + Send,
    ) -> Result<Plan, Error> {
        self.validate_controllers()?;
        if !self.controllers.iter().any(|controller| controller.can_be_planned) {
            return Err(Error::NothingToPlan);
        }
        forbid_writes();
        let (crds, client) = (self.all_crds(), self.needs().into_iter().find_map(|need| need.client));
        let mut plan = Plan::default();
        for crd in &crds {
            plan.crds.push(CrdPlan { name: crd.name_any(), state: compare(crd, client.as_ref()).await });
        }
        for ManagedController { name, usage, can_be_planned, controller, .. } in self.controllers {
            if !can_be_planned {
                plan.left_out.push(name);
                continue;
            }
            let own_crd = usage.accesses.first().map(|own| format!("{}.{}", own.kind.plural, own.kind.group));
            let lacks_crd =
                plan.crds.iter().any(|crd| Some(&crd.name) == own_crd.as_ref() && crd.state == CrdState::New);
            let planned = controller.plan(lacks_crd, &mut |so_far| progress(&name, so_far)).await;
            let mut objects = planned.map_err(|source| Error::Plan { controller: name.clone(), source })?;
            let idle = objects.extract_if(.., |object| object.is_idle()).count();
            plan.controllers.push(ControllerPlan { name, idle, objects });
        }
        plan.refused = kube_runtime::plan::refused_requests();
        Ok(plan)
    }
}

async fn compare(crd: &CustomResourceDefinition, client: Option<&Client>) -> CrdState {
    let Some(client) = client else { return CrdState::Unknown("the manager has no client".into()) };
    match Api::<CustomResourceDefinition>::all(client.clone()).get_opt(&crd.name_any()).await {
        Ok(None) => CrdState::New,
        Ok(Some(installed)) => match breaking_changes(&installed, crd) {
            changes if changes.is_empty() => CrdState::Compatible,
            changes => CrdState::Breaking(changes),
        },
        Err(error) => CrdState::Unknown(error.to_string()),
    }
}
