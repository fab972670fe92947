//! Checking a server and listing its limits. None of it writes.

use ::redis::{Cmd, RedisResult};

use super::connection::{Connection, Script};
use super::failure::{is_absence, kind_of};
use super::server::APPEND;
use super::target::{Target, within};
use crate::StoreErrorKind;
use crate::permit::Issuer;
use crate::store::listing::Page;
use crate::store::protocol::journal;
use crate::time::Instant;

/// Uses all that a limit needs, and changes nothing.
const PROBE: &str = "redis.call('TIME') redis.call('GET', KEYS[1]) \
    redis.call('SET', KEYS[1], '', 'XX', 'PX', 1) return ''";

/// One node of a cluster does not hold all of so many keys.
const PROBES: usize = 32;

/// One `SCAN` looks at about so many keys. More would hold up the server's other clients.
const KEYS_PER_PAGE: usize = 256;

pub(super) async fn probe(target: &Target, prefix: &[u8]) -> RedisResult<()> {
    target.primaries().await?;
    let mut connection = target.connection().0;
    let random = Issuer::random().0;
    let key = |index: usize| [prefix, format!("probe-{random}-{index}").as_bytes()].concat();
    let probe = async {
        connection.query::<()>(::redis::cmd("EVAL").arg(PROBE).arg(1).arg(key(0))).await?;
        let count = if target.is_cluster { 1 } else { PROBES };
        let add_key = |index, command: &mut Cmd| _ = command.arg(key(index));
        let replies = connection.run(&Script::new(PROBE), count, add_key).await?;
        replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        connection.query(&::redis::cmd("PING")).await
    };
    match within(target.timeout, probe).await {
        // One node of a cluster may be down, and it may be the probe's.
        Err(error) if target.is_cluster && is_absence(&error) => Ok(()),
        result => result,
    }
}

pub(super) async fn read(
    target: &Target,
    mut connection: Connection,
    keys: Vec<Vec<u8>>,
) -> RedisResult<Page> {
    let mut page = Page::new();
    if keys.is_empty() {
        return Ok(page);
    }
    let add_key = |index: usize, command: &mut Cmd| _ = command.arg(&keys[index]);
    let replies = within(target.timeout, connection.run(&APPEND, keys.len(), add_key)).await?;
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
        let pattern = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect();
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
        let keys;
        (self.cursor, keys) = within(target.timeout, node.query(&command)).await?;
        if self.cursor == 0 {
            nodes.pop();
        }
        read(target, node, keys).await.map(Some)
    }
}
