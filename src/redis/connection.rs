//! The `redis` crate's multiplexed, reconnecting clients, for one server or a cluster.

use std::time::Duration;

use ::redis::aio::{ConnectionManager, ConnectionManagerConfig};
use ::redis::cluster::{ClusterClient, ClusterConfig};
use ::redis::cluster_async::ClusterConnection;
use ::redis::io::tcp::TcpSettings;
use ::redis::{Client, Cmd, ConnectionAddr, ConnectionInfo, FromRedisValue, RedisResult, Value};

#[derive(Clone)]
pub(super) enum Connection {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

impl Connection {
    /// Call this inside the runtime. It connects when it is first used.
    ///
    /// It sets no timeout on answers, since each round trip is under one deadline as a whole.
    pub(super) fn new(
        nodes: &[ConnectionInfo],
        is_cluster: bool,
        timeout: Duration,
    ) -> RedisResult<Self> {
        // A TLS handshake with each node of a cluster may take longer than one call is given.
        let (tcp, connecting) =
            (TcpSettings::default().set_nodelay(true), timeout.max(Duration::from_secs(1)));
        if is_cluster {
            let builder = ClusterClient::builder(nodes.to_vec())
                .tcp_settings(tcp)
                .connection_timeout(connecting);
            let client = builder.retries(3).min_retry_wait(1).max_retry_wait(10).build()?;
            return Ok(Self::Cluster(
                client.get_pending_async_connection_with_config(ClusterConfig::new()),
            ));
        }
        let config = ConnectionManagerConfig::new().set_connection_timeout(Some(connecting));
        let config = config.set_response_timeout(None).set_number_of_retries(0);
        let client = Client::open(nodes[0].clone().set_tcp_settings(tcp))?;
        ConnectionManager::new_lazy_with_config(client, config).map(Self::Single)
    }

    pub(super) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Self::Single(connection) => command.query_async(connection).await,
            Self::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// Connects, and gives a cluster's nodes with the settings of `seed`. They stand in for a seed
    /// that is down when the next connection is made.
    pub(super) async fn warm_up(
        &mut self,
        seed: &ConnectionInfo,
    ) -> RedisResult<Vec<ConnectionInfo>> {
        if let Self::Single(_) = self {
            return self.query::<()>(&::redis::cmd("PING")).await.map(|()| Vec::new());
        }
        let ranges: Vec<Vec<Value>> = self.query(::redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let node = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let mut address = seed.addr().clone();
            if let ConnectionAddr::Tcp(its_host, its_port)
            | ConnectionAddr::TcpTls { host: its_host, port: its_port, .. } = &mut address
            {
                *its_host =
                    String::from_redis_value_ref(host).ok().filter(|host| !host.is_empty())?;
                *its_port = u16::from_redis_value_ref(port).ok()?;
            }
            Some(seed.clone().set_addr(address))
        };
        let mut nodes: Vec<_> = ranges.iter().flatten().filter_map(node).collect();
        nodes.sort_by_key(|node| node.addr().to_string());
        nodes.dedup_by_key(|node| node.addr().to_string());
        Ok(nodes)
    }
}
