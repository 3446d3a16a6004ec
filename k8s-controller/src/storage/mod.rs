//! Moves the stored objects of a custom resource to its storage version, so that older versions can leave the CRD.
//!
//! ```no_run
//! # use k8s_controller::{Manager, storage::StorageMigration};
//! # fn example<Backup: kube_client::Resource<DynamicType = ()>>(client: kube_client::Client) {
//! let manager = Manager::new("backups").migrate_storage(StorageMigration::to::<Backup>(client));
//! # }
//! ```

mod sweep;

use std::{num::NonZeroU32, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
    core::{ApiResource, crd::fields_lost_in_storage},
};
use serde_json::json;

pub(crate) use self::sweep::Sweep;
use crate::permissions::Need;

const CRD_GROUP: &str = "apiextensions.k8s.io";
const DEFAULT_WRITES_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).expect("it is not zero");
/// An API server goes on storing the former version until it has seen the CRD change, and nothing tells when each has.
const SERVERS_LAG: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Why a migration is not complete. What it has done stays, and `status.storedVersions` is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The CRD in the cluster is older or newer than the program.
    #[error("the CRD {crd} does not have {version} as its storage version")]
    #[non_exhaustive]
    OtherStorageVersion {
        /// The CRD's name.
        crd: String,
        /// The version to migrate to.
        version: String,
    },
    /// The server would drop this field from each object of an older version.
    #[error(
        "nothing was migrated, since objects of {version} would lose fields, at {field:?}. Convert them with a webhook, or remove those from \
         {version} too if they are to go"
    )]
    #[non_exhaustive]
    WouldLoseField {
        /// The older version.
        version: String,
        /// The field's path.
        field: String,
    },
    /// The CRD of this name was edited meanwhile, so objects may have been stored in another version.
    #[error("the CRD {0} changed during the migration")]
    CrdChanged(String),
    /// Some objects could not be written, as when a webhook denies it. The others were.
    #[error("{count} objects could not be stored again, among them {name}: {error}")]
    #[non_exhaustive]
    Objects {
        /// How many.
        count: usize,
        /// The name of one.
        name: String,
        /// Its error.
        error: Box<kube_client::Error>,
    },
    /// The CRD could not be read or written, or its objects could not be listed.
    #[error(transparent)]
    Kube(#[from] kube_client::Error),
}

/// Has the server store each object of a kind again, in all namespaces, and then leaves only the storage version in the CRD's
/// `status.storedVersions`.
///
/// Its writes hold no object, so they overwrite nobody, and lose no field that a Rust type lacks. It refuses to start if the
/// server would drop a field for want of a conversion. It keeps no state: after a crash it starts over, and
/// its writes to the objects that are done change nothing.
///
/// It also drops the entries in `managedFields` of versions that are no longer served, since an apply fails once the CRD lacks
/// the version of such an entry.
#[derive(Clone, Debug)]
#[must_use = "a migration does nothing until it is run"]
pub struct StorageMigration {
    client: Client,
    kind: ApiResource,
    retiring: Vec<String>,
    writes_per_second: NonZeroU32,
}

impl StorageMigration {
    /// A migration to the version of `K`. It does nothing unless that is the storage version of the CRD in the cluster.
    pub fn to<K: Resource<DynamicType = ()>>(client: Client) -> Self {
        Self::to_kind(client, ApiResource::erase::<K>(&()))
    }

    /// [`to`](Self::to) for a kind that is known only at run time.
    pub fn to_kind(client: Client, kind: ApiResource) -> Self {
        Self { client, kind, retiring: Vec::new(), writes_per_second: DEFAULT_WRITES_PER_SECOND }
    }

    /// Also drops the `managedFields` of a version that is still served, such as `v1alpha1`. Whoever has applied in that version
    /// then no longer removes a field by leaving it out.
    pub fn retiring(mut self, version: impl Into<String>) -> Self {
        self.retiring.push(version.into());
        self
    }

    /// Sets the pace, which is 50 objects a second by default. Each write of a changed object reconciles it.
    pub fn writes_per_second(self, writes: NonZeroU32) -> Self {
        Self { writes_per_second: writes, ..self }
    }

    /// Migrates once, and returns how many objects it has written.
    ///
    /// # Errors
    ///
    /// If the migration is not complete. It is safe to run again.
    pub async fn run(&self) -> Result<usize, Error> {
        let (crds, name) = (Api::<CustomResourceDefinition>::all(self.client.clone()), self.crd_name());
        let crd = crds.get(&name).await?;
        let (target, versions) = (&self.kind.version, &crd.spec.versions);
        if !versions.iter().any(|version| version.storage && version.name == *target) {
            return Err(Error::OtherStorageVersion { crd: name, version: target.clone() });
        }
        for version in self.versions_to_leave(&crd) {
            if let Some(field) = fields_lost_in_storage(&crd, version).into_iter().next() {
                return Err(Error::WouldLoseField { version: version.clone(), field });
            }
        }
        let has_other_versions = self.versions_to_leave(&crd).next().is_some();
        if has_other_versions {
            tokio::time::sleep(SERVERS_LAG).await;
        }

        let staying =
            versions.iter().filter(|it| it.storage || it.served && !self.retiring.contains(&it.name));
        let sweep = Sweep {
            client: &self.client,
            kind: &self.kind,
            stores_all: has_other_versions,
            staying: Some(staying.map(|version| format!("{}/{}", self.kind.group, version.name)).collect()),
            pause: Duration::from_secs(1) / self.writes_per_second.get(),
        };
        let written = sweep.run().await?;
        if has_other_versions {
            self.trim_stored_versions(&crds, &crd).await?;
        }
        Ok(written)
    }

    /// The other versions in which objects of `crd` may be stored.
    pub(crate) fn versions_to_leave<'a>(
        &'a self,
        crd: &'a CustomResourceDefinition,
    ) -> impl Iterator<Item = &'a String> {
        let stored = crd.status.iter().flat_map(|status| status.stored_versions.iter().flatten());
        stored.filter(|version| **version != self.kind.version)
    }

    async fn trim_stored_versions(
        &self,
        crds: &Api<CustomResourceDefinition>,
        at_start: &CustomResourceDefinition,
    ) -> Result<(), Error> {
        let name = self.crd_name();
        let (now, before) = (crds.get(&name).await?.metadata, &at_start.metadata);
        if (&now.uid, now.generation) != (&before.uid, before.generation) {
            return Err(Error::CrdChanged(name));
        }
        let patch = json!({
            "metadata": { "resourceVersion": now.resource_version },
            "status": { "storedVersions": [self.kind.version] },
        });
        crds.patch_status(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub(crate) async fn run_until_done(self) {
        let crd = self.crd_name();
        loop {
            match self.run().await {
                Ok(objects) => return tracing::info!(crd, objects, "all objects are in the storage version"),
                Err(error) => {
                    tracing::warn!(crd, %error, "the storage migration is tried again in {RETRY_AFTER:?}")
                }
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    pub(crate) fn needs(&self) -> [Need; 3] {
        let need = |resource, verbs| Need::new(Some(&self.client), None, resource, verbs);
        [
            need((&self.kind.group, &self.kind.plural), &["get", "list", "patch"]),
            need((CRD_GROUP, "customresourcedefinitions"), &["get"]).named(&self.crd_name()),
            need((CRD_GROUP, "customresourcedefinitions/status"), &["patch"]).named(&self.crd_name()),
        ]
    }

    pub(crate) fn crd_name(&self) -> String {
        format!("{}.{}", self.kind.plural, self.kind.group)
    }
}
