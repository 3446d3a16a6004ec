//! A user's current credentials, renewed when they expire or the server rejects them.

mod error;
mod exec;
mod exec_output;
mod headers;
mod stored;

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
use self::{exec::Plugin, stored::Stored};
use crate::{entries::AuthInfo, single_flight::SingleFlight};

/// One reading of a user's credentials.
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
enum Source {
    Stored(Stored),
    Exec(Box<Plugin>),
}

impl Source {
    fn new(user: &AuthInfo, exec_timeout: Option<Duration>) -> Result<Option<Self>, InvalidUser> {
        if let Some(provider) = &user.auth_provider {
            return Err(InvalidUser::AuthProvider(provider.name.clone()));
        }
        let plugin = user.exec.as_ref().map(|exec| Plugin::new(exec, exec_timeout)).transpose()?;
        Ok(Stored::new(user)?.map(Self::Stored).or(plugin.map(|plugin| Self::Exec(plugin.into()))))
    }
}

/// Whether a user has credentials, or why they are unusable. It reads files and runs no plugin.
pub(crate) fn check(user: &AuthInfo) -> Result<bool, InvalidUser> {
    let source = Source::new(user, None)?;
    if let Some(Source::Stored(stored)) = &source {
        stored.load(None)?;
    }
    Ok(source.is_some())
}

/// The source of one user's credentials, and their latest reading.
pub(crate) struct Credentials {
    state: Arc<State>,
    renewal: SingleFlight<Result<Arc<Credential>, AuthError>>,
}

struct State {
    source: Source,
    latest: Mutex<Option<Arc<Credential>>>,
}

impl Credentials {
    /// `None` for an anonymous user. Files are read now; a plugin is run at first use.
    pub(crate) fn new(
        user: &AuthInfo,
        exec_timeout: Option<Duration>,
    ) -> Result<Option<Arc<Self>>, AuthError> {
        let source = Source::new(user, exec_timeout)?;
        let Some(source) = source else { return Ok(None) };
        let latest = match &source {
            Source::Stored(stored) => Some(Arc::new(stored.load(None)?)),
            Source::Exec(_) => None,
        };
        let state = Arc::new(State { source, latest: Mutex::new(latest) });
        Ok(Some(Arc::new(Self { state, renewal: SingleFlight::default() })))
    }

    /// Like [`new`](Self::new), but the same value for the same plugin or certificate files while it is in use.
    ///
    /// A hand-built stack gets its auth layer and its TLS connector from separate calls on a plain `Config`, and the
    /// connector must present the certificate that the layer fetched.
    pub(crate) fn shared(
        user: &AuthInfo,
        exec_timeout: Option<Duration>,
    ) -> Result<Option<Arc<Self>>, AuthError> {
        static IN_USE: Mutex<Vec<Weak<Credentials>>> = Mutex::new(Vec::new());

        let Some(new) = Self::new(user, exec_timeout)? else { return Ok(None) };
        let mut in_use = IN_USE.lock();
        in_use.retain(|credentials| credentials.strong_count() > 0);
        let same = in_use.iter().filter_map(Weak::upgrade).find(|old| old.state.source == new.state.source);
        if same.is_none() {
            in_use.push(Arc::downgrade(&new));
        }
        Ok(same.or(Some(new)))
    }

    /// A handle on the same credentials that renews them by itself, and so never waits for a task of this one.
    pub(crate) fn fork(&self) -> Self {
        Self { state: self.state.clone(), renewal: SingleFlight::default() }
    }

    /// The credentials to send now. Callers that find them expired share one renewal.
    pub(crate) async fn current(&self) -> Result<Arc<Credential>, AuthError> {
        match self.state.usable() {
            Some(credential) => Ok(credential),
            None => {
                self.renewal.join(|| self.state.clone().renew()).await.unwrap_or(Err(AuthError::Interrupted))
            }
        }
    }

    /// Notes a 401, so that the next request renews `used` if that can change it.
    pub(crate) fn reject(&self, used: &Credential) {
        if !matches!(&self.state.source, Source::Stored(stored) if !stored.has_files()) {
            used.rejected.store(true, Ordering::Relaxed);
        }
    }

    /// After a 401: credentials that are worth a second attempt, if there are any.
    pub(crate) async fn replace(&self, used: &Credential) -> Result<Option<Arc<Credential>>, AuthError> {
        self.reject(used);
        let next = self.current().await?;
        Ok((next.generation != used.generation || next.authorization != used.authorization).then_some(next))
    }
}

impl State {
    fn usable(&self) -> Option<Arc<Credential>> {
        self.latest.lock().clone().filter(|credential| credential.is_usable())
    }

    async fn renew(self: Arc<Self>) -> Result<Arc<Credential>, AuthError> {
        // Another renewal may have ended between the caller's look and the start of this one.
        if let Some(credential) = self.usable() {
            return Ok(credential);
        }
        let last = self.latest.lock().clone();
        let (mut next, reconnect) = match &self.source {
            Source::Exec(plugin) => {
                (plugin.run().await?, last.as_ref().is_some_and(|last| last.rejected.load(Ordering::Relaxed)))
            }
            // A few small local files, once a minute.
            Source::Stored(stored) => (stored.load(last.as_deref())?, false),
        };
        // A fork may have renewed meanwhile. Counting from its result keeps the generation from going back.
        let mut latest = self.latest.lock();
        if let Some(replaced) = &*latest {
            let needs_new_connections = reconnect || !next.same_identity(replaced);
            next.generation = replaced.generation + u64::from(needs_new_connections);
        }
        Ok(latest.insert(Arc::new(next)).clone())
    }
}

impl ResolvesClientCert for Credentials {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.state.latest.lock().as_ref()?.identity.clone()
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
