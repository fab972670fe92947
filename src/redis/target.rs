//! The server or cluster that a store talks to, and its current connection.

use std::time::Duration;

use ::redis::cluster_routing::Slot;
use ::redis::{ConnectionInfo, RedisError, RedisResult};

use super::connection::{Connection, Primaries};
use super::failure::{self, is_absence, timed_out};
use crate::StoreError;
use crate::sync::Mutex;

pub(super) struct Target {
    /// What the user named. For a single server that is one address.
    pub(super) seeds: Vec<ConnectionInfo>,
    pub(super) is_cluster: bool,
    pub(super) timeout: Duration,
    current: Mutex<Current>,
}

struct Current {
    connection: Connection,
    /// Counts the connections, so that the calls which fail on one replace it only once.
    generation: u64,
    /// Whether it is still being given its time to connect.
    is_new: bool,
    /// A cluster's primaries. They stand in for a seed that is down.
    primaries: Primaries,
    /// Why a cluster's nodes refuse us. Its client tells only that it has no connection.
    refusal: Option<RedisError>,
}

/// Gives `future` at most `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    future: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::time::timeout(limit, future).await.unwrap_or_else(|_| Err(timed_out()))
}

/// Call all of this inside the runtime.
impl Target {
    pub(super) fn new(
        seeds: Vec<ConnectionInfo>,
        is_cluster: bool,
        timeout: Duration,
    ) -> RedisResult<Self> {
        let connection = match is_cluster {
            true => Connection::cluster(seeds.clone(), timeout)?,
            false => Connection::single(&seeds[0], timeout)?,
        };
        let current = Current {
            connection,
            generation: 0,
            is_new: true,
            primaries: Primaries::default(),
            refusal: None,
        };
        Ok(Self { seeds, is_cluster, timeout, current: Mutex::new(current) })
    }

    /// The connection, and its generation once it has had its time to connect.
    pub(super) fn connection(&self) -> (Connection, Option<u64>) {
        let current = self.current.lock();
        (current.connection.clone(), (!current.is_new).then_some(current.generation))
    }

    fn known_nodes(&self) -> Vec<ConnectionInfo> {
        [&self.seeds[..], &self.current.lock().primaries.nodes].concat()
    }

    /// Starts afresh, unless that has been done since `generation`. Says whether it did.
    pub(super) fn replace(&self, generation: Option<u64>) -> bool {
        let nodes = self.known_nodes();
        let mut current = self.current.lock();
        if generation != Some(current.generation) {
            return false;
        }
        let connection = match self.is_cluster {
            true => Connection::cluster(nodes, self.timeout),
            false => Connection::single(&nodes[0], self.timeout),
        };
        current.connection = connection.expect("these settings have made a connection before");
        current.generation += 1;
        current.is_new = true;
        true
    }

    /// Handshakes with every node of a cluster may take longer than one call is given.
    pub(super) fn time_to_connect(&self) -> Duration {
        self.timeout.max(Duration::from_secs(2))
    }

    /// Makes the new connection, though its callers may give up.
    pub(super) async fn warm_up(&self) {
        let ping = async { self.connection().0.query::<()>(&::redis::cmd("PING")).await };
        _ = within(self.time_to_connect(), ping).await;
        self.current.lock().is_new = false;
        if self.is_cluster {
            let refusal = self.primaries().await.err().filter(|error| !is_absence(error));
            self.current.lock().refusal = refusal;
        }
    }

    /// The nodes that hold keys, as the first to answer has it.
    pub(super) async fn primaries(&self) -> RedisResult<Vec<ConnectionInfo>> {
        let mut result = Ok(self.seeds.clone());
        for node in self.known_nodes().iter().filter(|_| self.is_cluster) {
            let ask = async { Connection::single(node, self.timeout)?.primaries(node).await };
            result = within(self.timeout, ask).await.map(|primaries| {
                let nodes = primaries.nodes.clone();
                self.current.lock().primaries = primaries;
                nodes
            });
            if !result.as_ref().is_err_and(is_absence) {
                break;
            }
        }
        result
    }

    pub(super) fn node_of(&self, key: &[u8]) -> usize {
        self.current.lock().primaries.owners.get(&Slot::for_key(key)).map_or(0, |&node| node.into())
    }

    pub(super) fn describe(&self, error: &RedisError) -> StoreError {
        let refusal = self.current.lock().refusal.clone().filter(|_| is_absence(error));
        failure::describe(refusal.as_ref().unwrap_or(error), &self.seeds, self.timeout)
    }
}
