//! The manifests as a Helm chart.

use std::{fs, path::Path};

use kube_client::ResourceExt;
use serde_json::{Map, Value, json};

use super::{Error, Manifests, erase, is_crd, template, yaml};

/// The namespace to build a manager and its manifests for, if they are to become a [chart](Manifests::write_chart). Wherever it
/// stands in them, the chart has the namespace of the release.
pub const RELEASE_NAMESPACE: &str = "namespace-of-the-helm-release";

/// The first line of `Chart.yaml`, by which a folder is known to be safe to write to.
const NOTICE: &str =
    "# Generated from the operator's own manifests. Generating it again overwrites these files.\n";
const POD: &str = "/spec/template/spec";
const CONTAINER: &str = "/spec/template/spec/containers/0";

/// The chart's values. Each is named as its field in the Deployment, and has that field's parent and its JSON type.
const VALUES: [(&str, &str, &str); 8] = [
    ("image", CONTAINER, "string"),
    ("replicas", "/spec", "integer"),
    ("resources", CONTAINER, "object"),
    ("nodeSelector", POD, "object"),
    ("affinity", POD, "object"),
    ("tolerations", POD, "array"),
    ("topologySpreadConstraints", POD, "array"),
    ("imagePullSecrets", POD, "array"),
];

impl Manifests {
    /// Writes a Helm chart of this `version`, such as `1.4.0`, into `folder`. The manifests must be for [`RELEASE_NAMESPACE`].
    ///
    /// Its values are `image`, `replicas`, `resources`, `nodeSelector`, `affinity`, `tolerations`, `topologySpreadConstraints` and
    /// `imagePullSecrets`, whose defaults are those of the [`deployment`](Self::deployment). An upgrade updates the CRDs, and an
    /// uninstall keeps them. A second release in one cluster needs `installCrds: false`.
    /// Files that you add to the folder stay when the chart is written again.
    ///
    /// # Errors
    ///
    /// If the version is none, the manifests are for another namespace, the folder is neither empty nor such a chart, or a file cannot be written.
    pub fn write_chart(&self, folder: &Path, version: &str) -> Result<(), Error> {
        let files = self.chart_files(version)?;
        let is_empty = fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none());
        if !is_empty
            && !fs::read_to_string(folder.join("Chart.yaml"))
                .is_ok_and(|text| text.starts_with(NOTICE.trim_end()))
        {
            return Err(Error::FolderInUse(folder.to_owned()));
        }
        for (name, text) in files {
            let path = folder.join(name);
            let written =
                fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
            written.map_err(|source| Error::File { path, source })?;
        }
        Ok(())
    }

    /// The names are fixed, so that writing a later chart leaves no object of an earlier one behind.
    fn chart_files(&self, version: &str) -> Result<[(&'static str, String); 6], Error> {
        let namespace = self.deployment.namespace().unwrap_or_default();
        if namespace != RELEASE_NAMESPACE {
            return Err(Error::FixedNamespace(namespace));
        }
        if semver::Version::parse(version.strip_prefix('v').unwrap_or(version)).is_err() {
            return Err(Error::InvalidVersion(version.to_owned()));
        }
        // Helm would never upgrade what is in its folder `crds`.
        let (mut crds, mut others) = (String::new(), String::new());
        for object in &self.objects {
            let mut json = json!(object);
            if is_crd(object) {
                json["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
                crds += &template::of(&json, &[]);
            } else {
                others += &template::of(&json, &[]);
            }
        }

        let mut deployment = json!(erase(&self.deployment)?);
        let (mut values, mut holes) = (Map::from_iter([("installCrds".to_owned(), json!(true))]), Vec::new());
        for (name, parent, json_type) in VALUES {
            let Some(Value::Object(fields)) = deployment.pointer_mut(parent) else { continue };
            let empty = match json_type {
                "array" => json!([]),
                "object" => json!({}),
                _ => Value::Null,
            };
            values.insert(name.to_owned(), fields.entry(name).or_insert(empty).clone());
            holes.push((format!("{parent}/{name}"), name));
        }

        let chart = json!({ "apiVersion": "v2", "name": self.deployment.name_any(), "version": version, "appVersion": version });
        Ok([
            ("Chart.yaml", NOTICE.to_owned() + &yaml([chart].iter())?),
            ("values.yaml", yaml([values].iter())?),
            ("values.schema.json", format!("{:#}\n", self.values_schema())),
            ("templates/crds.yaml", format!("{{{{- if .Values.installCrds }}}}\n{crds}{{{{- end }}}}\n")),
            ("templates/objects.yaml", others),
            ("templates/deployment.yaml", template::of(&deployment, &holes)),
        ])
    }

    /// It allows other values, for templates of the user's own.
    fn values_schema(&self) -> Value {
        let typed = VALUES.map(|(name, _, json_type)| (name.to_owned(), json!({ "type": json_type })));
        let mut schema = json!({ "type": "object", "required": ["image", "replicas"], "properties": Map::from_iter(typed) });
        schema["properties"]["installCrds"] = json!({ "type": "boolean" });
        schema["properties"]["replicas"]["minimum"] = json!(0);
        // With neither an election nor sharding, two replicas would reconcile the same objects.
        if !self.is_replicated {
            schema["properties"]["replicas"]["maximum"] = json!(1);
        }
        schema
    }
}
