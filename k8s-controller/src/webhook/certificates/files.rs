//! A certificate in files, which something else renews.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube_client::pem::{Pem, PemError};
use rustls::sign::CertifiedKey;

use super::CertificateStatus;

/// The kubelet swaps a symbolic link above the files, which a watch on them would miss.
const POLL: Duration = Duration::from_secs(1);

/// While the files are missing, damaged or of two different renewals, the former certificate stays in use.
pub(super) async fn follow(folder: PathBuf, status: CertificateStatus<'_>) -> Infallible {
    let mut current = None;
    loop {
        let (folder, known) = (folder.clone(), current.clone());
        match tokio::task::spawn_blocking(move || load(&folder, known)).await {
            Ok(Ok(key)) => {
                status.serve(&key);
                status.mark_usable();
                status.report(None);
                current = Some(key);
            }
            Ok(Err(error)) => status.report(Some(&error)),
            Err(panic) => status.report(Some(&panic)),
        }
        tokio::time::sleep(POLL).await;
    }
}

fn load(folder: &Path, known: Option<Arc<CertifiedKey>>) -> Result<Arc<CertifiedKey>, PemError> {
    let certificate = Pem::from_file("the certificate", &folder.join("tls.crt"))?;
    let chain = certificate.certificates()?;
    // Loading an RSA key takes milliseconds.
    match known.filter(|known| known.cert == chain) {
        Some(known) => Ok(known),
        None => certificate.with_key(&Pem::from_file("the key", &folder.join("tls.key"))?),
    }
}
