use std::{fs, time::Duration};

use k8s_controller::webhook::Certificates;
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::Secret};
use kube_client::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_testkit::eventually;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use super::{NAME, Replica, Scripted, Site, serving::connect};

const SECRET: &str = "bakery-webhook";

impl Site {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.scene.client.clone(), &self.scene.namespace)
    }

    async fn stored(&self, key: &str) -> Option<Vec<u8>> {
        Some(self.secrets().get_opt(SECRET).await.unwrap()?.data?.remove(key)?.0)
    }

    fn configurations(&self) -> (Api<ValidatingWebhookConfiguration>, String) {
        (Api::all(self.scene.client.clone()), format!("{NAME}.{}", self.scene.namespace))
    }

    pub(super) async fn published(&self) -> Vec<u8> {
        let (api, name) = self.configurations();
        let config = api.get(&name).await.unwrap().webhooks.unwrap().remove(0).client_config;
        config.ca_bundle.unwrap_or_default().0
    }

    /// The certificate that a replica shows to a new connection which trusts the published CAs.
    async fn shown_by(&self, replica: &Replica) -> Result<CertificateDer<'static>, std::io::Error> {
        let stream = connect(self, replica.address).await?;
        Ok(stream.get_ref().1.peer_certificates().unwrap()[0].clone())
    }
}

#[tokio::test]
async fn replicas_share_one_certificate_and_rotate_it_with_its_ca_without_a_refused_request() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    // Each step of a rotation then waits 4 s.
    let certificates = async || Certificates::managed_for(site.client().await, Duration::from_secs(40));
    let (first, second) = tokio::join!(certificates(), certificates());
    let replicas = <[Replica; 2]>::from(tokio::join!(site.join(first), site.join(second)));
    site.admits().await;
    let (old_ca, old_leaf) = (site.published().await, site.shown_by(&replicas[0]).await.unwrap());
    assert_eq!(site.shown_by(&replicas[1]).await.unwrap(), old_leaf);

    // The stored format.
    let secret = site.secrets().get(SECRET).await.unwrap();
    assert_eq!(secret.labels()["kube-runtime/webhook-certificates"], "true");
    assert_eq!(Vec::from_iter(secret.data.unwrap().into_keys()), ["ca.crt", "tls.crt", "tls.key"]);

    site.secrets().delete(SECRET, &Default::default()).await.unwrap();
    let rotation = async {
        let new_ca = eventually("a next CA", || site.stored("next-ca.crt")).await;
        assert!(site.stored("next-tls.crt").await.and(site.stored("next-tls.key").await).is_some());
        assert_eq!(eventually("the promotion", || site.stored("former-ca.crt")).await, old_ca);
        eventually("the old CA to go", || async { site.published().await == new_ca }).await;
    };
    let traffic = async {
        loop {
            site.dry_run("pass").await.unwrap();
            // The API server keeps its connections, so it would not notice every gap.
            for replica in &replicas {
                site.shown_by(replica).await.unwrap();
            }
        }
    };
    tokio::select! { () = rotation => {}, () = traffic => {} }
    let new_leaf = CertificateDer::from_pem_slice(&site.stored("tls.crt").await.unwrap()).unwrap();
    assert_ne!(new_leaf, old_leaf);
    for replica in &replicas {
        assert_eq!(site.shown_by(replica).await.unwrap(), new_leaf);
    }
    site.dry_run("pass").await.unwrap();
}

#[tokio::test]
async fn a_certificate_is_renewed_as_it_ages_and_a_lost_ca_or_damaged_secret_is_mended() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let short_lived =
        site.start(Certificates::managed_for(site.client().await, Duration::from_secs(5))).await;
    let first = eventually("a certificate", || site.stored("tls.crt")).await;
    eventually("its renewal", || async { site.stored("tls.crt").await.is_some_and(|now| now != first) })
        .await;
    short_lived.manager.stop.cancel();
    short_lived.manager.task.await.unwrap().unwrap();

    site.secrets().delete(SECRET, &Default::default()).await.unwrap();
    let _replica = site.serve().await;
    let (ca, key) = (site.published().await, site.stored("tls.key").await);
    let (api, name) = site.configurations();
    let wipe = json!({ "webhooks": [{ "name": "scripted.bakery.example.com", "clientConfig": { "caBundle": null } }] });
    api.patch(&name, &PatchParams::default(), &Patch::Strategic(wipe)).await.unwrap();
    eventually("the CA to return", || async { site.published().await == ca }).await;

    let damage = Patch::Merge(json!({ "stringData": { "tls.key": "oops", "notes": "mine" } }));
    site.secrets().patch(SECRET, &PatchParams::default(), &damage).await.unwrap();
    eventually("the key to return", || async { site.stored("tls.key").await == key }).await;
    assert_eq!(site.stored("notes").await.unwrap(), b"mine");
    site.admits().await;
}

#[tokio::test]
async fn readiness_says_why_there_is_no_certificate_and_a_foreign_secret_is_left_alone() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let nobody = site.scene.cluster.user([]).await.unwrap();
    let forbidden = site.start(Certificates::managed(nobody.client().await.unwrap())).await;
    forbidden
        .manager
        .shows("/readyz", 503, "webhooks: there is no usable certificate yet: cannot read the")
        .await;

    let foreign = json!({ "metadata": { "name": SECRET }, "stringData": { "tls.key": "theirs" } });
    site.secrets().create(&Default::default(), &serde_json::from_value(foreign).unwrap()).await.unwrap();
    let replica = site.start(Certificates::managed(site.client().await)).await;
    replica.manager.shows("/readyz", 503, "the Secret bakery-webhook was not made by a webhook server").await;
    assert_eq!(site.stored("tls.key").await.unwrap(), b"theirs");
    site.secrets().delete(SECRET, &Default::default()).await.unwrap();
    replica.manager.shows("/readyz", 200, "ok").await;
}

#[tokio::test]
async fn files_are_reloaded_and_a_half_written_pair_changes_nothing() {
    let site = Site::with_hooks([Scripted::default().hook()]).await;
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let replica = site.start(Certificates::files(folder.path())).await;
    replica.manager.shows("/readyz", 503, "tls.crt").await;

    let first = site.installation.issue_certificate().await.unwrap();
    write("tls.key", &first.key_pem);
    write("tls.crt", &first.certificate_pem);
    replica.manager.shows("/readyz", 200, "ok").await;
    site.installation.add_endpoint(replica.address);
    site.dry_run("pass").await.unwrap();

    let second = site.installation.issue_certificate().await.unwrap();
    // As a Windows editor saves it.
    write("tls.crt", &format!("\u{feff}{}", second.certificate_pem.replace('\n', "\r\n")));
    let complaint = format!("{}/tls.key is not the key of", folder.path().display());
    eventually("the warning", || async {
        String::from_utf8_lossy(&crate::scene::LOGGED.lock()).contains(&complaint)
    })
    .await;
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    assert_eq!(site.shown_by(&replica).await.unwrap(), der(&first.certificate_pem));
    replica.manager.shows("/readyz", 200, "ok").await;

    write("tls.key", &second.key_pem);
    eventually("the second", || async {
        site.shown_by(&replica).await.unwrap() == der(&second.certificate_pem)
    })
    .await;
    site.dry_run("pass").await.unwrap();
}
