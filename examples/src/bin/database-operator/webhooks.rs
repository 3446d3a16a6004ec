//! Defaults, validates and converts Databases.

use std::convert::Infallible;

use k8s_controller::webhook::{Admission, Conversion, Defaulter, Error, Hook, Validator, Webhooks};

use super::{
    database::{DEFAULT_REPLICAS, Database},
    v1alpha1,
};

pub(crate) fn webhooks() -> Result<Webhooks, Error> {
    Webhooks::new()
        .add(Hook::defaulter("defaults.db.example.com", Defaults))?
        .add(Hook::validator("images.db.example.com", PinnedImages))?
        .convert(conversion())
}

fn conversion() -> Conversion<Database> {
    Conversion::new().with::<v1alpha1::Database>()
}

struct Defaults;

#[async_trait::async_trait]
impl Defaulter for Defaults {
    type Resource = Database;
    type Error = Infallible;

    async fn set_defaults(&self, database: &mut Database, _: &mut Admission) -> Result<(), Infallible> {
        database.spec.replicas.get_or_insert(DEFAULT_REPLICAS);
        Ok(())
    }
}

struct PinnedImages;

#[async_trait::async_trait]
impl Validator for PinnedImages {
    type Resource = Database;
    type Error = Infallible;

    async fn create(&self, database: &Database, admission: &mut Admission) -> Result<(), Infallible> {
        let image = &database.spec.image;
        match tag(image) {
            Some("latest") => admission.deny_field("spec.image", "must not be tagged latest; name a version"),
            None if !image.contains('@') => {
                admission.warn("spec.image has no tag, so replicas may get different versions")
            }
            _ => {}
        }
        Ok(())
    }

    /// A Database from before this rule stays editable.
    async fn update(
        &self,
        old: &Database,
        new: &Database,
        admission: &mut Admission,
    ) -> Result<(), Infallible> {
        if new.spec.image == old.spec.image { Ok(()) } else { self.create(new, admission).await }
    }
}

/// An image is `[HOST[:PORT]/]PATH[:TAG][@DIGEST]`.
fn tag(image: &str) -> Option<&str> {
    let without_digest = image.split('@').next()?;
    let last_segment = without_digest.rsplit('/').next()?;
    Some(last_segment.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_or_a_digest_is_no_tag() {
        let images =
            ["db:latest", "host:5000/db:latest@sha256:ab", "host:5000/latest", "db@sha256:ab", "db:latest-1"];
        assert_eq!(images.map(tag), [Some("latest"), Some("latest"), None, None, Some("latest-1")]);
    }

    #[test]
    fn both_versions_hold_every_field() -> anyhow::Result<()> {
        let database: Database = serde_json::from_value(json!({
            "metadata": { "name": "shop", "labels": { "team": "till" } },
            "spec": { "image": "db:17", "replicas": 3, "config": "tuning", "backup": "monday", "engine": "heap" },
            "status": { "observedGeneration": 4 },
        }))?;
        conversion().check_round_trip(&database)?;
        Ok(conversion().check_round_trip(&v1alpha1::Database::from(database))?)
    }
}
