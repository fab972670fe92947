//! The `redis` crate's multiplexed, reconnecting clients, for one server or a cluster.

use std::collections::HashMap;
use std::time::Duration;

use ::redis::aio::{ConnectionManager, ConnectionManagerConfig};
use ::redis::cluster::{ClusterClient, ClusterConfig};
use ::redis::cluster_async::ClusterConnection;
use ::redis::cluster_routing::Slot;
use ::redis::io::tcp::TcpSettings;
use ::redis::{
    Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, Pipeline, RedisResult,
    ServerErrorKind, Value,
};

/// A TLS handshake with each node of a cluster may take longer than one call is given.
const SHORTEST_CONNECT: Duration = Duration::from_secs(1);

/// A script, which is sent whole only to a server that does not know its hash.
pub(super) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub(super) fn new(source: &'static str) -> Self {
        Self { source, hash: ::redis::Script::new(source).get_hash().into() }
    }
}

#[derive(Clone)]
pub(super) enum Connection {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

/// Call the constructors inside the runtime. They connect on first use, and set no timeout on
/// answers, since each round trip is under one deadline as a whole.
impl Connection {
    pub(super) fn single(server: &ConnectionInfo, timeout: Duration) -> RedisResult<Self> {
        let config = ConnectionManagerConfig::new()
            .set_connection_timeout(Some(timeout.max(SHORTEST_CONNECT)))
            .set_response_timeout(None)
            .set_number_of_retries(0);
        let client = Client::open(server.clone().set_tcp_settings(tcp()))?;
        ConnectionManager::new_lazy_with_config(client, config).map(Self::Single)
    }

    pub(super) fn cluster(nodes: Vec<ConnectionInfo>, timeout: Duration) -> RedisResult<Self> {
        let client = ClusterClient::builder(nodes)
            .tcp_settings(tcp())
            .connection_timeout(timeout.max(SHORTEST_CONNECT))
            .retries(3)
            .min_retry_wait(1)
            .max_retry_wait(10)
            .build()?;
        Ok(Self::Cluster(client.get_pending_async_connection_with_config(ClusterConfig::new())))
    }

    pub(super) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// Runs `script` `count` times, on the one key and the arguments that `add_arguments` gives for
    /// each. With one key a run, a cluster and a proxy can route it. All runs may happen twice.
    pub(super) async fn run(
        &mut self,
        script: &Script,
        count: usize,
        add_arguments: impl Fn(usize, &mut Cmd),
    ) -> RedisResult<Vec<RedisResult<Vec<u8>>>> {
        let commands = |name: &str, script: &str| {
            let command = |index| {
                let mut command = Cmd::with_capacity(7, 512);
                add_arguments(index, command.arg(name).arg(script).arg(1));
                command
            };
            (0..count).map(command).collect()
        };
        // `redis::Script` would load it on every node of a cluster, and fail if any is down.
        let replies = self.send(commands("EVALSHA", &script.hash)).await?;
        let mut errors = replies.iter().filter_map(|reply| reply.as_ref().err());
        if errors.any(|error| error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)) {
            return self.send(commands("EVAL", script.source)).await;
        }
        Ok(replies)
    }

    /// It fails as a whole if the connection does.
    async fn send(&mut self, commands: Vec<Cmd>) -> RedisResult<Vec<RedisResult<Vec<u8>>>> {
        let bytes = |value: Value| Ok(Vec::from_redis_value(value.extract_error()?)?);
        match self {
            Self::Single(connection) => {
                let mut pipeline = Pipeline::with_capacity(commands.len());
                commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
                let values = connection.send_packed_commands(&pipeline, 0, pipeline.len()).await?;
                Ok(values.into_iter().map(bytes).collect())
            }
            Self::Cluster(connection) => {
                let mut replies = Vec::with_capacity(commands.len());
                for command in commands {
                    replies.push(match command.query_async(connection).await {
                        Err(error) if error.code().is_none() => return Err(error),
                        reply => reply,
                    });
                }
                Ok(replies)
            }
        }
    }

    /// Asks this one node of a cluster for the primaries, and gives them with the settings of `seed`.
    pub(super) async fn primaries(&mut self, seed: &ConnectionInfo) -> RedisResult<Primaries> {
        let mut ranges: Vec<Vec<Value>> = self.query(::redis::cmd("CLUSTER").arg("SLOTS")).await?;
        // Each node has an order of its own, and a primary is to keep its position.
        ranges.sort_by_key(|range| range.first().and_then(|it| u16::from_redis_value_ref(it).ok()));
        // The cluster's client needs this only while a slot moves, which is late to find it denied.
        self.query::<()>(&::redis::cmd("ASKING")).await?;
        let primary = |range: &Vec<Value>| {
            let [host, port, ..] = range.get(2)?.as_sequence()? else { return None };
            let mut address = seed.addr().clone();
            if let ConnectionAddr::Tcp(its_host, its_port)
            | ConnectionAddr::TcpTls { host: its_host, port: its_port, .. } = &mut address
            {
                // A node that has no name for itself is the one that was asked.
                let host = String::from_redis_value_ref(host).ok().filter(|host| !host.is_empty());
                *its_host = host.unwrap_or(its_host.clone());
                *its_port = u16::from_redis_value_ref(port).ok()?;
            }
            Some(seed.clone().set_addr(address))
        };
        let mut primaries = Primaries::default();
        for (range, node) in ranges.iter().filter_map(|range| Some((range, primary(range)?))) {
            let known = primaries.nodes.iter().position(|it| it.addr() == node.addr());
            let index = known.unwrap_or(primaries.nodes.len());
            primaries.nodes.extend(known.is_none().then_some(node));
            let slots =
                u16::from_redis_value_ref(&range[0])?..=u16::from_redis_value_ref(&range[1])?;
            primaries.owners.extend(slots.filter_map(Slot::new).map(|slot| (slot, index as u16)));
        }
        Ok(primaries)
    }
}

/// The nodes of a cluster that hold keys.
#[derive(Default)]
pub(super) struct Primaries {
    pub(super) nodes: Vec<ConnectionInfo>,
    /// The position of each slot's node.
    pub(super) owners: HashMap<Slot, u16>,
}

fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}
