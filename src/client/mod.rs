//! Settings, credentials and one call per service action.

mod credential_chain;
mod credentials;
mod limiter;
pub(crate) mod read_api;
pub(crate) mod refusal;
pub(crate) mod rest_api;
pub(crate) mod retry;
mod settings;
pub(crate) mod signing;
mod table_name;
pub(crate) mod transport;
mod tunnel;
pub(crate) mod write_api;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8};

use reqwest::Url;

use self::credentials::CredentialCache;
pub use self::credentials::{CredentialProvider, Credentials, Identity};
use self::limiter::Limiter;
pub use self::limiter::set_process_connections;
use self::retry::{Polling, Retry};
pub use self::settings::Settings;
pub use self::table_name::TableName;
use crate::error::Result;
use crate::options::check_range;
use crate::runtime::{self, Call};

/// A connection to MaxCompute. Clones share sockets and credentials.
///
/// ```
/// use polars_maxstorage::Client;
///
/// let client = Client::from_options([
///     ("endpoint", "https://service.cn-hangzhou.maxcompute.aliyun.com/api"),
///     ("project", "dw"),
/// ])?;
/// assert_eq!(client.table("Orders")?.name().to_string(), "dw.orders");
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    connections: Arc<Limiter>,
}

struct Shared {
    settings: Settings,
    endpoint: Url,
    tunnel_endpoint: Option<Url>,
    http: reqwest::Client,
    credentials: CredentialCache,
    discovery: tokio::sync::Mutex<()>,
    signs_v4: AtomicBool,
    /// 0 until a Storage API call has succeeded.
    api_version: AtomicU8,
}

impl Client {
    /// A client with these settings, completed from the environment. It sends nothing yet.
    pub fn new(mut settings: Settings) -> Result<Self> {
        runtime::ensure_usable()?;
        let endpoint = settings.resolve()?;
        let tunnel_endpoint = (settings.tunnel_endpoint.as_deref())
            .map(|text| settings::parse_url("tunnel_endpoint", text))
            .transpose()?;
        let urls: Vec<&Url> = tunnel_endpoint.iter().chain([&endpoint]).collect();
        let signs_v4 = settings.region.is_some() && settings.signature_version != Some(2);
        let shared = Shared {
            http: transport::connection_pool(&settings, &urls)?,
            credentials: CredentialCache::new(&settings)?,
            discovery: tokio::sync::Mutex::default(),
            signs_v4: signs_v4.into(),
            api_version: 0.into(),
            settings,
            endpoint,
            tunnel_endpoint,
        };
        Ok(Self {
            shared: Arc::new(shared),
            connections: Limiter::new(limiter::default_connections()),
        })
    }

    /// A client that takes all its settings from the environment.
    pub fn from_env() -> Result<Self> {
        Self::new(Settings::default())
    }

    /// A client from the pairs of [`Settings::from_options`].
    pub fn from_options<K: AsRef<str>, V: AsRef<str>>(
        options: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        Self::new(Settings::from_options(options)?)
    }

    /// The settings in force, with what came from the environment.
    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// The credentials that the next request would use.
    pub fn credentials(&self) -> Call<'_, Credentials> {
        Call::new(async {
            Ok(Credentials::clone(
                &*self.shared.credentials.current().await?,
            ))
        })
    }

    /// This client with a connection limit of its own, for one scan or write.
    pub(crate) fn with_connections(&self, limit: Option<usize>) -> Result<Self> {
        check_range("max_connections", limit, 1..=limiter::TENANT_CONNECTIONS)?;
        Ok(Self {
            shared: self.shared.clone(),
            connections: Limiter::new(limit.unwrap_or_else(limiter::default_connections)),
        })
    }

    pub(crate) fn max_connections(&self) -> usize {
        self.connections.cap().min(limiter::PROCESS.cap())
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.settings())
    }

    pub(crate) fn polling(&self) -> Polling {
        Polling::new(self.settings().session_timeout)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Client"))
            .field("endpoint", &self.shared.endpoint.as_str())
            .field("project", &self.settings().project)
            .finish_non_exhaustive()
    }
}
