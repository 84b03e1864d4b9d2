//! Credentials, and their renewal ahead of expiry.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use secrecy::{ExposeSecret, SecretString};

use super::credential_chain;
use super::settings::Settings;
use crate::error::{Error, ErrorKind, Result};
use crate::report::note;

/// Credentials are renewed this long before they expire, or at half their life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// What proves an identity to the service.
#[derive(Clone, Debug)]
pub enum Identity {
    /// An access key, which is temporary if it has a token.
    AccessKey {
        /// The key's id.
        id: String,
        /// The key's secret.
        secret: SecretString,
        /// The STS token of a temporary key.
        security_token: Option<SecretString>,
    },
    /// A bearer token.
    Bearer(SecretString),
}

/// An identity and the time at which it expires.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// Who we are.
    pub identity: Identity,
    /// `None` if they do not expire, or nobody knows when.
    pub expires_at: Option<SystemTime>,
}

/// A source of credentials. It is called on a thread that may block, by one request at a time.
///
/// ```
/// use polars_maxstorage::{CredentialProvider, Credentials, Identity, Result};
///
/// #[derive(Debug)]
/// struct Vault;
///
/// impl CredentialProvider for Vault {
///     fn credentials(&self) -> Result<Credentials> {
///         Ok(Credentials { identity: Identity::Bearer("token".into()), expires_at: None })
///     }
/// }
/// ```
pub trait CredentialProvider: std::fmt::Debug + Send + Sync {
    /// Fetches fresh credentials.
    fn credentials(&self) -> Result<Credentials>;
}

impl Identity {
    /// The identity among the given settings, if they hold one.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>> {
        let keys = (&settings.access_key_id, &settings.access_key_secret);
        match (keys, &settings.security_token, &settings.bearer_token) {
            ((None, None), None, None) => Ok(None),
            ((None, None), None, Some(token)) => Ok(Some(Self::Bearer(token.clone()))),
            ((Some(id), Some(secret)), token, None) => Ok(Some(Self::AccessKey {
                id: id.clone(),
                secret: secret.clone(),
                security_token: token.clone(),
            })),
            _ => Err(Error::argument(
                "give access_key_id together with access_key_secret (and security_token, for a \
                 temporary key), or else bearer_token alone",
            )),
        }
    }

    /// Removes this identity's secrets from a text that a server may have echoed.
    pub(super) fn scrub(&self, text: &str) -> String {
        let secrets = match self {
            Self::AccessKey {
                secret,
                security_token,
                ..
            } => [Some(secret), security_token.as_ref()],
            Self::Bearer(token) => [Some(token), None],
        };
        // Anything shorter is no real secret, and would blot out ordinary words.
        (secrets
            .into_iter()
            .flatten()
            .map(ExposeSecret::expose_secret))
        .filter(|secret| secret.len() >= 6)
        .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

enum Source {
    Fixed(Identity),
    Provider(Arc<dyn CredentialProvider>),
    Chain,
}

struct Held {
    credentials: Arc<Credentials>,
    renew_at: Option<SystemTime>,
}

/// The credentials that all connections of a client share.
pub(super) struct CredentialCache {
    source: Source,
    timeout: Duration,
    held: tokio::sync::Mutex<Option<Held>>,
}

impl CredentialCache {
    pub fn new(settings: &Settings) -> Result<Self> {
        let provider = settings.credential_provider.clone();
        let source = match (provider, Identity::from_settings(settings)?) {
            (Some(provider), _) => Source::Provider(provider),
            (None, Some(identity)) => Source::Fixed(identity),
            (None, None) => Source::Chain,
        };
        Ok(Self {
            source,
            timeout: settings.read_timeout,
            held: tokio::sync::Mutex::default(),
        })
    }

    pub fn can_renew(&self) -> bool {
        !matches!(self.source, Source::Fixed(_))
    }

    pub async fn current(&self) -> Result<Arc<Credentials>> {
        let mut held = self.held.lock().await;
        let is_ahead = |time: Option<SystemTime>| time.is_none_or(|time| time > SystemTime::now());
        if let Some(held) = held.as_ref().filter(|held| is_ahead(held.renew_at)) {
            return Ok(held.credentials.clone());
        }
        let credentials = match (self.load().await, held.take()) {
            (Ok(fresh), _) => Arc::new(fresh),
            (Err(error), Some(old)) if is_ahead(old.credentials.expires_at) => {
                note!("keeping the current credentials for now: {error}");
                old.credentials
            }
            (Err(error), _) => return Err(error.never_sent()),
        };
        let renew_at = credentials.expires_at.map(|expiry| {
            let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
            expiry - RENEWAL_MARGIN.min(left / 2)
        });
        *held = Some(Held {
            credentials: credentials.clone(),
            renew_at,
        });
        Ok(credentials)
    }

    /// Forgets credentials that the service refused, unless another request has replaced them.
    pub async fn discard(&self, refused: &Arc<Credentials>) {
        let mut held = self.held.lock().await;
        held.take_if(|held| Arc::ptr_eq(&held.credentials, refused));
    }

    async fn load(&self) -> Result<Credentials> {
        let loading = async {
            match &self.source {
                Source::Fixed(identity) => Ok(Credentials {
                    identity: identity.clone(),
                    expires_at: None,
                }),
                Source::Provider(provider) => {
                    let provider = provider.clone();
                    let call = tokio::task::spawn_blocking(move || provider.credentials());
                    call.await.map_err(Error::local)?
                }
                Source::Chain => credential_chain::load().await,
            }
        };
        let late = |_| {
            let message = "the credential provider gave no answer within read_timeout";
            Error::new(ErrorKind::Authentication, message)
        };
        (tokio::time::timeout(self.timeout, loading).await).map_err(late)?
    }
}
