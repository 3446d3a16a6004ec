//! A user's current credentials, renewed when they expire or the server rejects them.
//!
//! - Each [`Authenticator`] runs one renewal at a time, whatever the number of requests that wait for it.
//! - A [`Credential`]'s generation never goes down. It rises when the client certificate changes, or when a plugin's
//!   credential was rejected, and the pool then stops using older connections.
//! - No lock is held while a file is read or a plugin runs.

mod error;
mod exec;
mod exec_output;
mod headers;
mod oidc;
mod static_credentials;

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::{SignatureScheme, client::ResolvesClientCert, sign::CertifiedKey};
use tokio::time::Instant;

pub use self::error::AuthError;
pub(crate) use self::{
    error::InvalidUser,
    headers::{basic, impersonation},
};
use self::{exec::Plugin, oidc::Oidc, static_credentials::StaticCredentials};
use crate::{dispatch::Dispatch, entries::AuthInfo, single_flight::SingleFlight};

/// Opens the way to an OIDC issuer, trusting these roots or else the system's. The transport is built on this module, and so
/// hands it in.
pub(crate) type ConnectToIssuer =
    fn(&http::Uri, Option<Vec<Vec<u8>>>) -> Result<Arc<dyn Dispatch>, tower::BoxError>;

/// What a user presents to the server at one time: a header, a client certificate, or both.
pub(crate) struct Credential {
    authorization: Option<HeaderValue>,
    identity: Option<Arc<CertifiedKey>>,
    expiry: Expiry,
    rejected: AtomicBool,
    /// Rises when connections made with earlier credentials must take no more requests.
    pub(crate) generation: u64,
}

enum Expiry {
    Never,
    /// By the wall clock, which keeps running while a laptop sleeps.
    At(Timestamp),
    /// The time at which the files are read again.
    Reread(Instant),
}

impl Credential {
    fn new(authorization: Option<HeaderValue>, identity: Option<Arc<CertifiedKey>>, expiry: Expiry) -> Self {
        Self { authorization, identity, expiry, rejected: AtomicBool::new(false), generation: 0 }
    }

    /// Adds the `Authorization` header, unless the request has its own.
    pub(crate) fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(value) = &self.authorization {
            headers.entry(AUTHORIZATION).or_insert_with(|| value.clone());
        }
    }

    fn is_usable(&self) -> bool {
        !self.rejected.load(Ordering::Relaxed)
            && match self.expiry {
                Expiry::Never => true,
                Expiry::At(time) => Timestamp::now() < time,
                Expiry::Reread(time) => Instant::now() < time,
            }
    }

    fn same_identity(&self, other: &Self) -> bool {
        self.identity.as_ref().map(|key| &key.cert) == other.identity.as_ref().map(|key| &key.cert)
    }
}

#[derive(PartialEq)]
enum AuthMethod {
    Static(StaticCredentials),
    Exec(Box<Plugin>),
    Oidc(Box<Oidc>),
}

impl AuthMethod {
    fn new(user: &AuthInfo, exec_timeout: Option<Duration>) -> Result<Option<Self>, InvalidUser> {
        if let Some(provider) = &user.auth_provider {
            if provider.name != "oidc" {
                return Err(InvalidUser::AuthProvider(provider.name.clone()));
            }
            if user.exec.is_some() {
                return Err(InvalidUser::AuthProviderAndExec);
            }
            // As in kubectl, a token or a password wins, and a client certificate goes with the ID token.
            return Ok(Some(match StaticCredentials::new(user)? {
                Some(static_credentials) if static_credentials.has_header() => {
                    Self::Static(static_credentials)
                }
                certificate => Self::Oidc(Box::new(Oidc::new(&provider.config, certificate)?)),
            }));
        }
        let plugin = user.exec.as_ref().map(|exec| Plugin::new(exec, exec_timeout)).transpose()?;
        // As in kubectl, static credentials disable a plugin.
        Ok(match StaticCredentials::new(user)? {
            Some(static_credentials) => Some(Self::Static(static_credentials)),
            None => plugin.map(|plugin| Self::Exec(Box::new(plugin))),
        })
    }

    /// Whether a renewal can give other credentials.
    fn is_renewable(&self) -> bool {
        match self {
            Self::Static(static_credentials) => static_credentials.has_files(),
            Self::Exec(_) => true,
            Self::Oidc(oidc) => oidc.can_refresh(),
        }
    }
}

/// Whether a user has credentials, or why they are unusable. It reads files and runs no plugin.
pub(crate) fn check(user: &AuthInfo) -> Result<bool, InvalidUser> {
    let method = AuthMethod::new(user, None)?;
    if let Some(AuthMethod::Static(static_credentials)) = &method {
        static_credentials.load(None)?;
    }
    Ok(method.is_some())
}

/// Hands out one user's current [`Credential`], and renews it.
pub(crate) struct Authenticator {
    cache: Arc<CredentialCache>,
    renewal: SingleFlight<Result<Arc<Credential>, AuthError>>,
}

/// What an authenticator shares with its forks, and with the task of a renewal.
struct CredentialCache {
    method: AuthMethod,
    connect_to_issuer: ConnectToIssuer,
    latest: Mutex<Option<Arc<Credential>>>,
}

impl Authenticator {
    /// `None` for an anonymous user. Files are read now; a plugin is run at first use.
    pub(crate) fn new(
        user: &AuthInfo,
        exec_timeout: Option<Duration>,
        connect_to_issuer: ConnectToIssuer,
    ) -> Result<Option<Arc<Self>>, InvalidUser> {
        let method = AuthMethod::new(user, exec_timeout)?;
        let Some(method) = method else { return Ok(None) };
        let latest = match &method {
            AuthMethod::Static(static_credentials) => Some(Arc::new(static_credentials.load(None)?)),
            AuthMethod::Exec(_) | AuthMethod::Oidc(_) => None,
        };
        let cache = Arc::new(CredentialCache { method, connect_to_issuer, latest: Mutex::new(latest) });
        Ok(Some(Arc::new(Self { cache, renewal: SingleFlight::default() })))
    }

    /// Like [`new`](Self::new), but the same value for the same plugin or certificate files while it is in use.
    ///
    /// A hand-built stack gets its auth layer and its TLS connector from separate calls on a plain `Config`, and the
    /// connector must present the certificate that the layer fetched.
    pub(crate) fn shared(
        user: &AuthInfo,
        exec_timeout: Option<Duration>,
        connect_to_issuer: ConnectToIssuer,
    ) -> Result<Option<Arc<Self>>, InvalidUser> {
        static IN_USE: Mutex<Vec<Weak<Authenticator>>> = Mutex::new(Vec::new());

        let Some(new) = Self::new(user, exec_timeout, connect_to_issuer)? else { return Ok(None) };
        let mut in_use = IN_USE.lock();
        in_use.retain(|authenticator| authenticator.strong_count() > 0);
        let same = in_use.iter().filter_map(Weak::upgrade).find(|old| old.cache.method == new.cache.method);
        if same.is_some() {
            return Ok(same);
        }
        in_use.push(Arc::downgrade(&new));
        Ok(Some(new))
    }

    /// A handle on the same credentials that renews them by itself, and so never waits for a task of this one.
    pub(crate) fn fork(&self) -> Self {
        Self { cache: self.cache.clone(), renewal: SingleFlight::default() }
    }

    /// The credentials to send now. Callers that find them expired share one renewal.
    pub(crate) async fn current(&self) -> Result<Arc<Credential>, AuthError> {
        if let Some(credential) = self.cache.usable() {
            return Ok(credential);
        }
        let outcome = self.renewal.join(|| self.cache.clone().renew()).await;
        outcome.unwrap_or(Err(AuthError::Interrupted))
    }

    /// Notes a 401, so that the next request renews `used` if that can change it.
    pub(crate) fn reject(&self, used: &Credential) {
        if self.cache.method.is_renewable() {
            used.rejected.store(true, Ordering::Relaxed);
        }
    }

    /// After a 401: credentials that are worth a second attempt, if there are any.
    pub(crate) async fn replace(&self, used: &Credential) -> Result<Option<Arc<Credential>>, AuthError> {
        self.reject(used);
        let next = self.current().await?;
        let has_changed = next.generation != used.generation || next.authorization != used.authorization;
        Ok(has_changed.then_some(next))
    }
}

impl CredentialCache {
    fn usable(&self) -> Option<Arc<Credential>> {
        self.latest.lock().clone().filter(|credential| credential.is_usable())
    }

    async fn renew(self: Arc<Self>) -> Result<Arc<Credential>, AuthError> {
        // Another renewal may have finished since the caller found the credential unusable.
        if let Some(credential) = self.usable() {
            return Ok(credential);
        }
        let last = self.latest.lock().clone();
        let mut next = match &self.method {
            AuthMethod::Exec(plugin) => plugin.run().await?,
            AuthMethod::Oidc(oidc) => oidc.next(last.as_deref(), self.connect_to_issuer).await?,
            // This blocks the thread, but only for a few small local files about once a minute.
            AuthMethod::Static(static_credentials) => static_credentials.load(last.as_deref())?,
        };
        let plugin_was_rejected = matches!(self.method, AuthMethod::Exec(_))
            && last.is_some_and(|last| last.rejected.load(Ordering::Relaxed));

        // A fork may have renewed meanwhile. Counting from its result keeps the generation from going back.
        let mut latest = self.latest.lock();
        if let Some(replaced) = &*latest {
            let needs_new_connections = plugin_was_rejected || !next.same_identity(replaced);
            next.generation = replaced.generation + u64::from(needs_new_connections);
        }
        Ok(latest.insert(Arc::new(next)).clone())
    }
}

impl ResolvesClientCert for Authenticator {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.cache.latest.lock().as_ref()?.identity.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl fmt::Debug for Authenticator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
