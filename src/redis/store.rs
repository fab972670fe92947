//! A server or a cluster, and the round trips to it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ::redis::{ErrorKind, RedisError, ServerErrorKind};

use super::connection::{self, AnyConnection, Server};
use super::lane::Lane;
use super::script::{self, Answer, Limit, Script, Verb};
use super::{Bucket, Error, StoreError};
use crate::sync::Mutex;
use crate::{ConfigError, IntoRate};

const MAX_IDLE_CONNECTIONS: usize = 64;

/// A Redis or Valkey server or cluster that holds any number of buckets. Clones share it.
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
#[derive(Clone)]
pub struct Store(pub(super) Arc<Shared>);

pub(super) struct Shared {
    server: Server,
    script: Script,
    prefix: Vec<u8>,
    pub(super) timeout: Duration,
    idle: Mutex<Vec<AnyConnection>>,
    /// The buckets in use, so that all handles to one share its round trips.
    pub(super) lanes: Mutex<HashMap<Limit, Weak<Lane>>>,
}

impl Store {
    /// Connects to a single server: `redis://[user][:password@]host[:port][/database]`, or
    /// `rediss://` with feature `redis-tls`.
    ///
    /// # Errors
    ///
    /// As [`StoreBuilder::connect`].
    pub fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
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
    /// # Ok::<(), penstock::redis::Error>(())
    /// ```
    pub fn cluster(urls: impl IntoIterator<Item: AsRef<str>>) -> StoreBuilder {
        StoreBuilder {
            urls: urls.into_iter().map(|url| url.as_ref().trim().into()).collect(),
            is_cluster: true,
            prefix: b"penstock:".into(),
            timeout: Duration::from_secs(1),
        }
    }

    /// The bucket called `name`, which may be any bytes. This is cheap and sends nothing: a bucket
    /// needs no set-up, and starts full.
    ///
    /// If callers disagree on the limit, the last caller's applies until the next call.
    ///
    /// # Errors
    ///
    /// If the capacity is zero or above 2<sup>53</sup>, or the rate is invalid.
    pub fn bucket(
        &self,
        name: impl AsRef<[u8]>,
        capacity: u64,
        rate: impl IntoRate,
    ) -> Result<Bucket, ConfigError> {
        let limit =
            Limit::new([&self.0.prefix, name.as_ref()].concat(), capacity, rate.into_rate()?)?;
        let mut lanes = self.0.lanes.lock();
        let lane = lanes.get(&limit).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::new(Lane::new(Arc::clone(&self.0), limit.clone()));
            lanes.insert(limit, Arc::downgrade(&lane));
            lane
        });
        Ok(Bucket(lane))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("address", &self.0.address())
            .field("prefix", &String::from_utf8_lossy(&self.0.prefix))
            .field("timeout", &self.0.timeout)
            .finish_non_exhaustive()
    }
}

impl Shared {
    /// Gets an answer to each of `verbs` by `deadline`.
    pub(super) fn round_trip(
        &self,
        limit: &Limit,
        verbs: &[Verb],
        deadline: Instant,
    ) -> Vec<Result<Answer, StoreError>> {
        let attempt = |idle: Option<AnyConnection>, verbs: &[Verb]| {
            connection::by_deadline(deadline, || {
                let mut connection = idle.map_or_else(|| self.server.connect(), Ok)?;
                // After an error it is dropped: a late answer must not be taken for the next one.
                let answers = self.script.run(&mut *connection, limit, verbs)?;
                let mut idle = self.idle.lock();
                if idle.len() < MAX_IDLE_CONNECTIONS {
                    idle.push(connection);
                }
                Ok::<_, RedisError>(answers)
            })
        };
        let idle = self.idle.lock().pop();
        let was_idle = idle.is_some();
        let error = match attempt(idle, verbs) {
            Ok(answers) => return answers.into_iter().map(Ok).collect(),
            Err(error) => error,
        };
        let failure = self.failure(&error);
        if !was_idle || !(error.is_connection_dropped() || error.is_unrecoverable_error()) {
            return vec![Err(failure); verbs.len()];
        }

        // The server probably closed the connection while it was idle, but the script may have run.
        // Running it again can only waste tokens, as long as refunds are left out.
        let is_safe = |verb: &Verb| !matches!(verb, Verb::Refund { .. });
        let safe: Vec<_> = verbs.iter().copied().filter(is_safe).collect();
        self.idle.lock().clear();
        match attempt(None, &safe).map(Vec::into_iter) {
            Ok(mut answers) => {
                let mut next = |verb| is_safe(verb).then(|| answers.next()).flatten();
                verbs.iter().map(|verb| next(verb).ok_or_else(|| failure.clone())).collect()
            }
            Err(error) => vec![Err(self.failure(&error)); verbs.len()],
        }
    }

    pub(super) fn failure(&self, error: &RedisError) -> StoreError {
        let mut cause = if error.is_timeout() {
            format!("no answer within {:?}", self.timeout)
        } else if error.kind() == ErrorKind::Server(ServerErrorKind::Moved) {
            format!("it is a node of a cluster, so use `Store::cluster` ({error})")
        } else {
            error.to_string()
        };
        // A server that does not know a command repeats its arguments.
        for password in self.server.seeds.iter().filter_map(|seed| seed.redis_settings().password())
        {
            cause = cause.replace(password, "<password>");
        }
        StoreError(format!("the store at {} failed: {cause}", self.address()))
    }

    fn address(&self) -> String {
        self.server.seeds.iter().map(|seed| seed.addr().to_string()).collect::<Vec<_>>().join(", ")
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
        self.timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        self
    }

    /// Connects, and checks that the store answers.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if a URL is invalid, the password is wrong, or nothing answers in time.
    pub fn connect(self) -> Result<Store, Error> {
        self.connect_with(script::SOURCE)
    }

    pub(super) fn connect_with(self, script: &str) -> Result<Store, Error> {
        let is_tls = self.urls.iter().any(|url| url.to_lowercase().starts_with("rediss:"));
        if is_tls && !cfg!(feature = "redis-tls") {
            return Err(StoreError("a rediss:// URL needs the feature `redis-tls`".into()).into());
        }
        // The URL itself is left out, since a mistyped one can hold a password anywhere.
        let form = "redis://[user][:password@]host[:port][/database]";
        let invalid = |error| StoreError(format!("invalid store URL, expected {form}: {error}"));
        let server = Server::new(&self.urls, self.is_cluster, self.timeout).map_err(invalid)?;
        let Self { prefix, timeout, .. } = self;
        let script = Script::new(script);
        let store = Shared {
            server,
            script,
            prefix,
            timeout,
            idle: Mutex::default(),
            lanes: Mutex::default(),
        };
        let first = connection::by_deadline(Instant::now() + timeout, || {
            let mut first = store.server.connect()?;
            // A cluster client has pinged its nodes already, and one that is down is no failure.
            if !self.is_cluster {
                ::redis::cmd("PING").exec(&mut *first)?;
            }
            Ok(first)
        });
        let first = first.map_err(|error| store.failure(&error))?;
        store.idle.lock().push(first);
        Ok(Store(Arc::new(store)))
    }
}

/// The URLs are left out: they may hold passwords.
impl fmt::Debug for StoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
