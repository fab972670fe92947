//! The handle to a server or a cluster, and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ::redis::{ConnectionInfo, IntoConnectionInfo, RedisResult};

use super::server::Server;
use crate::StoreError;
use crate::store::dispatcher::Owner;
use crate::store::{clamp_timeout, handle_methods};

/// A Redis or Valkey server or cluster that holds any number of limits. Clones share it, its
/// connection to each node, and its one thread.
///
/// It connects again by itself after a failure.
///
/// ```no_run
/// use penstock::redis::Store;
/// use std::time::Duration;
///
/// let store = Store::builder("redis://:password@127.0.0.1:6379/2")
///     .prefix("quota:")
///     .timeout(Duration::from_millis(250))
///     .connect()?;
/// store.bucket("tenant 17", 20, "100/s")?.try_acquire(1)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    owner: Arc<Owner>,
}

handle_methods!();

impl Store {
    /// Connects to a single server: `redis://[user][:password@]host[:port][/database]`, or
    /// `rediss://` with feature `redis-tls`.
    ///
    /// # Errors
    ///
    /// As [`StoreBuilder::connect`].
    pub fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Self::builder(url).connect()
    }

    /// Starts a store on a single server, with options.
    pub fn builder(url: impl AsRef<str>) -> StoreBuilder {
        StoreBuilder { is_cluster: false, ..Self::cluster([url]) }
    }

    /// Starts a store on a cluster, from the URLs of one or more of its nodes.
    ///
    /// ```no_run
    /// let nodes = ["redis://127.0.0.1:7000", "redis://127.0.0.1:7001"];
    /// let store = penstock::redis::Store::cluster(nodes).connect()?;
    /// # Ok::<(), penstock::StoreError>(())
    /// ```
    pub fn cluster(urls: impl IntoIterator<Item: AsRef<str>>) -> StoreBuilder {
        StoreBuilder {
            urls: urls.into_iter().map(|url| url.as_ref().trim().into()).collect(),
            is_cluster: true,
            prefix: b"penstock:".into(),
            timeout: Duration::from_secs(1),
        }
    }
}

/// Sets up a [`Store`]. From [`Store::builder`] or [`Store::cluster`].
#[derive(Clone)]
#[must_use]
pub struct StoreBuilder {
    urls: Vec<String>,
    is_cluster: bool,
    prefix: Vec<u8>,
    timeout: Duration,
}

impl StoreBuilder {
    /// Puts this before each name to make its key. The default is `penstock:`.
    pub fn prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.prefix = prefix.as_ref().into();
        self
    }

    /// How long a call waits for the store's answer, connecting included. This is apart from
    /// waiting for a turn. The default is one second; it is held between 1 ms and a day.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = clamp_timeout(timeout);
        self
    }

    /// Connects, and checks that limits can work there.
    ///
    /// # Errors
    ///
    /// If a URL is invalid, nothing answers in time, the server is a replica or a Sentinel, the
    /// password is wrong, or the user may not run a command that limits need. In a cluster every
    /// primary is checked, and all but one may be down.
    pub fn connect(self) -> Result<Store, StoreError> {
        let server = self.server()?;
        server.check(&self.prefix)?;
        Ok(Store { owner: Owner::start(server, self.prefix, self.timeout)? })
    }

    /// Makes the store without waiting for the server, so that a program can start during an outage.
    ///
    /// # Errors
    ///
    /// If a URL is invalid.
    pub fn connect_lazy(self) -> Result<Store, StoreError> {
        Ok(Store { owner: Owner::start(self.server()?, self.prefix, self.timeout)? })
    }

    fn server(&self) -> Result<Server, StoreError> {
        let is_tls = self.urls.iter().any(|url| url.to_lowercase().starts_with("rediss:"));
        if is_tls && !cfg!(feature = "redis-tls") {
            return Err(StoreError::setup("a rediss:// URL needs the feature `redis-tls`".into()));
        }
        // The URL itself is left out, since a mistyped one can hold a password anywhere.
        let form = "redis://[user][:password@]host[:port][/database]";
        let seeds: Result<_, _> = self.urls.iter().map(|url| settings_of(url)).collect();
        let server = seeds.and_then(|seeds| Server::new(seeds, self.is_cluster, self.timeout));
        server.map_err(|error| {
            StoreError::setup(format!("invalid store URL, expected {form}: {error}"))
        })
    }
}

fn settings_of(url: &str) -> RedisResult<ConnectionInfo> {
    let info = url.into_connection_info()?;
    // A proxy such as twemproxy hangs up on a client that introduces itself.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    Ok(info.set_redis_settings(settings))
}

/// The URLs are left out: they may hold passwords.
impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
