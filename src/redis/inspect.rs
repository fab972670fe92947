//! Checking a server and listing its limits. None of it writes.

use std::time::Duration;

use ::redis::{Cmd, ConnectionInfo, RedisResult};
use tokio::task::JoinSet;

use super::connection::{Connection, Script};
use super::failure::{self, is_absence, kind_of};
use super::server::APPEND;
use super::target::{Target, within};
use crate::permit::Issuer;
use crate::store::listing::Page;
use crate::store::protocol::journal;
use crate::time::Instant;
use crate::{StoreError, StoreErrorKind};

/// Uses all that a limit needs, and changes nothing.
const PROBE: &str = "redis.call('TIME') redis.call('GET', KEYS[1]) \
    redis.call('SET', KEYS[1], '', 'XX', 'PX', 1) return ''";

/// One node of a cluster does not hold all of so many keys.
const PROBES: usize = 32;

/// One `SCAN` looks at about so many keys. More would hold up the server's other clients.
const KEYS_PER_PAGE: usize = 256;

/// Checks the store's own connection, and gives the nodes that hold keys.
pub(super) async fn probe(target: &Target, prefix: &[u8]) -> RedisResult<Vec<ConnectionInfo>> {
    let nodes = target.primaries().await?;
    let mut connection = target.connection().0;
    let count = if target.is_cluster { 1 } else { PROBES };
    let probe = async { try_commands(&mut connection, prefix, count).await?.into_iter().collect() };
    match within(target.timeout, probe).await {
        // One node of a cluster may be down, and it may be the probe's.
        Err(error) if target.is_cluster && is_absence(&error) => Ok(nodes),
        result => result.map(|()| nodes),
    }
}

/// Each node of a cluster has its own users and its own address. None may refuse us, and one at
/// least has to be up.
pub(super) async fn probe_nodes(
    target: &Target,
    nodes: Vec<ConnectionInfo>,
    prefix: &[u8],
) -> Result<(), StoreError> {
    let mut probes = JoinSet::new();
    for node in nodes {
        let limit = target.time_to_connect();
        let prefix = prefix.to_vec();
        probes.spawn(async move {
            let result = within(limit, probe_node(&node, &prefix, limit)).await;
            result.map_err(|error| (is_absence(&error), failure::describe(&error, &[node], limit)))
        });
    }
    let place = failure::address(&target.seeds);
    let mut verdict =
        Err(StoreError::new(StoreErrorKind::Setup, place, "the cluster has no slots"));
    for result in probes.join_all().await {
        match result {
            Ok(()) => verdict = Ok(()),
            Err((true, absence)) => verdict = verdict.or(Err(absence)),
            Err((false, refusal)) => return Err(refusal),
        }
    }
    verdict
}

async fn probe_node(node: &ConnectionInfo, prefix: &[u8], timeout: Duration) -> RedisResult<()> {
    let mut connection = Connection::single(node, timeout)?;
    connection.primaries(node).await?;
    let is_elsewhere =
        |reply: &RedisResult<()>| reply.as_ref().is_err_and(|it| it.redirect_node().is_some());
    let replies = try_commands(&mut connection, prefix, PROBES).await?;
    replies.into_iter().filter(|reply| !is_elsewhere(reply)).collect()
}

/// How each command that a limit needs has gone, with the script on `count` keys.
async fn try_commands(
    connection: &mut Connection,
    prefix: &[u8],
    count: usize,
) -> RedisResult<Vec<RedisResult<()>>> {
    let random = Issuer::random().0;
    let key = |index: usize| [prefix, format!("probe-{random}-{index}").as_bytes()].concat();
    let add_key = |index, command: &mut Cmd| _ = command.arg(key(index));
    let by_hash = connection.run(&Script::new(PROBE), count, add_key).await?;
    let mut replies: Vec<_> = by_hash.into_iter().map(|reply| reply.map(drop)).collect();
    replies.push(connection.query(::redis::cmd("EVAL").arg(PROBE).arg(1).arg(key(0))).await);
    replies.push(connection.query(&::redis::cmd("PING")).await);
    Ok(replies)
}

/// What the script has read for each of `keys`.
pub(super) fn page(keys: Vec<Vec<u8>>, replies: Vec<RedisResult<Vec<u8>>>) -> RedisResult<Page> {
    let mut page = Page::new();
    for (key, reply) in keys.into_iter().zip(replies) {
        let reply = match reply {
            Err(error) if kind_of(&error) == StoreErrorKind::Format => Vec::new(),
            reply => reply?,
        };
        // What is not ours is passed on as a value that cannot be read.
        let (clock, value) = journal::split_reply(&reply).unwrap_or((Instant::ORIGIN, &[0]));
        page.push((key, clock, value.into()));
    }
    Ok(page)
}

/// Goes through the keys under a prefix, node by node.
pub(super) struct Scan {
    pattern: Vec<u8>,
    /// The nodes that are left, last first, once they are known.
    nodes: Option<Vec<Connection>>,
    cursor: u64,
}

impl Scan {
    pub(super) fn new(prefix: &[u8]) -> Self {
        let pattern = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain(*b"*").collect();
        Self { pattern, nodes: None, cursor: 0 }
    }

    pub(super) async fn next_page(&mut self, target: &Target) -> RedisResult<Option<Page>> {
        if self.nodes.is_none() {
            // Connections of its own keep the pages out of the callers' way.
            let connect = |node| Connection::single(node, target.timeout);
            self.nodes =
                Some(target.primaries().await?.iter().map(connect).collect::<Result<_, _>>()?);
        }
        let nodes = self.nodes.as_mut().expect("they were just found");
        let Some(mut node) = nodes.last().cloned() else { return Ok(None) };
        let mut command = ::redis::cmd("SCAN");
        command.arg(self.cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(KEYS_PER_PAGE);
        let keys: Vec<Vec<u8>>;
        (self.cursor, keys) = within(target.timeout, node.query(&command)).await?;
        if self.cursor == 0 {
            nodes.pop();
        }
        if keys.is_empty() {
            return Ok(Some(Page::new()));
        }
        let add_key = |index: usize, command: &mut Cmd| _ = command.arg(&keys[index]);
        let replies = within(target.timeout, node.run(&APPEND, keys.len(), add_key)).await?;
        page(keys, replies).map(Some)
    }
}
