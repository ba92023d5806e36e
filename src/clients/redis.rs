//! The connection to Redis, whether standalone, behind Sentinel or a cluster.
//! redis-rs's own manager keeps a dead socket or a demoted primary, so this one reconnects by itself.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisConnectionInfo, RedisError, RedisResult, TlsMode, Value,
    aio::MultiplexedConnection,
    cluster::ClusterClient,
    cluster_async::ClusterConnection,
    cluster_routing::{MultipleNodeRoutingInfo, Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr},
    sentinel::{Sentinel, SentinelNodeConnectionInfo},
};
use tokio::time::timeout;

use crate::{
    clients::simulation_hook::{Call, turn},
    config::{
        secret::Secret,
        stores::{self, Topology},
    },
    domain::{
        no_answer::{NoAnswer, Store},
        sorting::MergeSort,
    },
};

const CONNECT_WITHIN: Duration = Duration::from_millis(1_500);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// After a failed attempt, calls fail at once for this long.
const FAIL_FAST_FOR: Duration = Duration::from_millis(250);
/// A long batch is split into round trips of this size, so that each has its own deadline.
const COMMANDS_PER_TRIP: usize = 4_096;
const ASK_SENTINEL_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

/// A connection attempt that any caller can poll. With an async lock, a caller that stopped polling would block all.
type Attempt = Shared<BoxFuture<'static, Result<(Connection, Weak<()>), NoAnswer>>>;

enum Status {
    Idle,
    Connecting(Attempt),
    Failed(Instant, NoAnswer),
    /// The token lives as long as this connection is the current one.
    Connected(Connection, Arc<()>),
}

#[derive(Clone)]
pub struct Link {
    topology: Arc<Topology>,
    status: Arc<Mutex<Status>>,
    pub address: Arc<str>,
}

async fn find_primary(config: &stores::Sentinel) -> RedisResult<Client> {
    let mut login = RedisConnectionInfo::default().set_db(config.db);
    if let Some(username) = &config.username {
        login = login.set_username(username);
    }
    if let Some(password) = &config.password {
        login = login.set_password(password.expose());
    }
    let mut node = SentinelNodeConnectionInfo::default().set_redis_connection_info(login);
    if config.tls {
        node = node.set_tls_mode(TlsMode::Secure);
    }
    // Ask all sentinels at once, so that one that hangs does not use up the deadline.
    let ask = |url: &Secret| {
        let sentinel = Sentinel::build(vec![url.expose()]);
        let node = &node;
        Box::pin(async move { sentinel?.async_master_for(&config.name, Some(node)).await })
    };
    Ok(futures::future::select_ok(config.urls.iter().map(ask)).await?.0)
}

async fn connect_to(client: &Client) -> RedisResult<Connection> {
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
}

async fn send_all(connection: Connection, commands: Vec<Cmd>) -> RedisResult<Vec<RedisResult<Value>>> {
    match connection {
        Connection::Single(mut single) => {
            let mut pipeline = redis::Pipeline::with_capacity(commands.len());
            commands.into_iter().fold(&mut pipeline, |pipeline, command| pipeline.add_command(command));
            let values: Vec<Value> = pipeline.ignore_errors().query_async(&mut single).await?;
            Ok(values.into_iter().map(Value::extract_error).collect())
        }
        Connection::Cluster(cluster) => {
            let send = |command: Cmd| {
                let mut cluster = cluster.clone();
                async move { command.query_async::<Value>(&mut cluster).await }
            };
            Ok(futures::future::join_all(commands.into_iter().map(send)).await)
        }
    }
}

fn timed_out(deadline: Duration) -> RedisError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer within {} s", deadline.as_secs_f32())).into()
}

impl Link {
    pub fn new(topology: &Topology) -> Self {
        let address = topology.urls().iter().map(Secret::address).collect::<Vec<String>>().join(", ").into();
        Self { topology: Arc::new(topology.clone()), status: Arc::new(Mutex::new(Status::Idle)), address }
    }

    /// A link to the same servers, with a connection of its own.
    pub fn separate(&self) -> Self {
        Self::new(&self.topology)
    }

    pub fn is_cluster(&self) -> bool {
        matches!(*self.topology, Topology::Cluster(_))
    }

    async fn connect(&self, token: &Arc<()>) -> RedisResult<Connection> {
        match &*self.topology {
            Topology::Standalone(url) => connect_to(&Client::open(url.expose())?).await,
            Topology::Cluster(urls) => {
                let builder = ClusterClient::builder(urls.iter().map(Secret::expose).collect::<Vec<&str>>());
                let builder = builder.connection_timeout(CONNECT_WITHIN / 2).response_timeout(ANSWER_WITHIN / 2);
                let client = builder.min_retry_wait(5).max_retry_wait(50).retry_wait_formula(5, 2).build()?;
                client.get_async_connection().await.map(Connection::Cluster)
            }
            Topology::Sentinel(config) => {
                let primary = find_primary(config).await?;
                let connection = connect_to(&primary).await?;
                tokio::spawn(self.clone().follow_sentinel(config.clone(), primary, Arc::downgrade(token)).boxed());
                Ok(connection)
            }
        }
    }

    /// Drops the connection after a failover. The old primary accepts writes until it is demoted, and loses them all.
    async fn follow_sentinel(self, config: stores::Sentinel, primary: Client, current: Weak<()>) {
        while current.strong_count() > 0 && Arc::strong_count(&self.status) > 1 {
            tokio::time::sleep(ASK_SENTINEL_EVERY).await;
            if let Ok(Ok(named)) = timeout(CONNECT_WITHIN, find_primary(&config)).await
                && named.get_connection_info().addr() != primary.get_connection_info().addr()
            {
                return self.forget(&current);
            }
        }
    }

    fn forget(&self, token: &Weak<()>) {
        let mut status = self.status.lock();
        if token.strong_count() > 0 {
            *status = Status::Idle;
        }
    }

    async fn attempt(self) -> Result<(Connection, Weak<()>), NoAnswer> {
        let token = Arc::new(());
        let connected =
            timeout(CONNECT_WITHIN, self.connect(&token)).await.unwrap_or_else(|_| Err(timed_out(CONNECT_WITHIN)));
        let connected = connected.map_err(|error| NoAnswer::new(Store::Redis, &self.address, error).while_connecting());
        let current = Arc::downgrade(&token);
        *self.status.lock() = match &connected {
            Ok(connection) => Status::Connected(connection.clone(), token),
            Err(cause) => Status::Failed(Instant::now(), cause.clone()),
        };
        connected.map(|connection| (connection, current))
    }

    async fn connection(&self) -> Result<(Connection, Weak<()>)> {
        let attempt = match &mut *self.status.lock() {
            Status::Connected(connection, token) => return Ok((connection.clone(), Arc::downgrade(token))),
            Status::Failed(at, cause) if at.elapsed() < FAIL_FAST_FOR => return Err(cause.clone().into()),
            Status::Connecting(attempt) => attempt.clone(),
            status => {
                let attempt = self.clone().attempt().boxed().shared();
                *status = Status::Connecting(attempt.clone());
                attempt
            }
        };
        Ok(attempt.await?)
    }

    /// Runs `work` under the deadline, and drops the connection if it proves dead or demoted.
    async fn with<T, F: Future<Output = RedisResult<T>>>(&self, work: impl FnOnce(Connection) -> F) -> Result<T> {
        let _turn = turn(Call::Redis).await;
        self.out_of_turn(work).await
    }

    async fn out_of_turn<T, F: Future<Output = RedisResult<T>>>(
        &self,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T> {
        let (connection, token) = self.connection().await?;
        let result = timeout(ANSWER_WITHIN, work(connection)).await.unwrap_or_else(|_| Err(timed_out(ANSWER_WITHIN)));
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if error.is_io_error()
            || error.is_unrecoverable_error()
            || error.to_string().contains("READONLY")
            || error.code() == Some("READONLY")
        {
            self.forget(&token);
        }
        Err(self.explain(&error))
    }

    fn explain(&self, error: &RedisError) -> anyhow::Error {
        match error.is_io_error() {
            true => NoAnswer::new(Store::Redis, &self.address, error).into(),
            false => anyhow!("Redis at {} refused: {error}", self.address),
        }
    }

    fn parse<T: FromRedisValue>(&self, answer: Result<Value>) -> Result<T> {
        T::from_redis_value(answer?).map_err(|error| self.explain(&error.into()))
    }

    /// The future is boxed and untyped, so that it is compiled once, and not into each of its many callers.
    fn send<'a>(&'a self, command: &'a Cmd) -> BoxFuture<'a, Result<Value>> {
        Box::pin(self.with(move |connection| async move {
            match connection {
                Connection::Single(mut single) => command.query_async(&mut single).await,
                Connection::Cluster(mut cluster) => command.query_async(&mut cluster).await,
            }
        }))
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        self.parse(self.send(command).await)
    }

    fn invoke<'a>(&'a self, call: &'a redis::ScriptInvocation<'_>) -> BoxFuture<'a, Result<Value>> {
        Box::pin(self.with(move |connection| async move {
            match connection {
                Connection::Single(mut single) => call.invoke_async(&mut single).await,
                Connection::Cluster(mut cluster) => call.invoke_async(&mut cluster).await,
            }
        }))
    }

    /// Loads the script again if the server has forgotten it.
    pub async fn run<T: FromRedisValue>(&self, call: &redis::ScriptInvocation<'_>) -> Result<T> {
        self.parse(self.invoke(call).await)
    }

    /// Sends all commands before it waits for any, so they cost one round trip. Each can fail by itself.
    pub fn batch(&self, commands: Vec<Cmd>) -> BoxFuture<'_, Result<Vec<RedisResult<Value>>>> {
        Box::pin(async move {
            let mut answers = Vec::with_capacity(commands.len());
            let mut commands = commands.into_iter().peekable();
            while commands.peek().is_some() {
                let some = commands.by_ref().take(COMMANDS_PER_TRIP).collect();
                answers.extend(self.with(|connection| send_all(connection, some)).await?);
            }
            Ok(answers)
        })
    }

    /// Sends optional commands, which correctness does not depend on, and ignores any failure.
    pub fn hint(&self, commands: Vec<Cmd>) -> BoxFuture<'_, ()> {
        self.out_of_turn(|connection| send_all(connection, commands)).map(drop).boxed()
    }

    /// Runs a keyless command on the primary that holds `key`.
    pub async fn query_at<T: FromRedisValue>(&self, key: &str, command: Cmd) -> Result<T> {
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        Ok(T::from_redis_value(self.routed(command, RoutingInfo::SingleNode(node)).await?)?)
    }

    /// Runs a keyless command on every primary, and returns the answers by address.
    pub async fn query_primaries<T: FromRedisValue>(&self, command: Cmd) -> Result<Vec<(String, T)>> {
        let answer = self.routed(command, RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None))).await?;
        Ok(match *self.topology {
            Topology::Cluster(_) => {
                let answers = answer
                    .into_map_iter()
                    .map_err(|_| anyhow!("Redis at {} gave no answer for each primary", self.address))?;
                let read = |(address, answer)| Ok((String::from_redis_value(address)?, T::from_redis_value(answer)?));
                let mut answers: Vec<(String, T)> = answers.map(read).collect::<Result<_>>()?;
                answers.merge_sort_by(|a, b| a.0.cmp(&b.0));
                answers
            }
            _ => vec![(self.address.to_string(), T::from_redis_value(answer)?)],
        })
    }

    /// Runs a keyless command on one of the primaries that `query_primaries` named.
    pub async fn query_primary<T: FromRedisValue>(&self, address: &str, command: Cmd) -> Result<T> {
        let (host, port) = address.rsplit_once(':').unwrap_or_default();
        let node = SingleNodeRoutingInfo::ByAddress { host: host.into(), port: port.parse().unwrap_or_default() };
        Ok(T::from_redis_value(self.routed(command, RoutingInfo::SingleNode(node)).await?)?)
    }

    fn routed(&self, command: Cmd, routing: RoutingInfo) -> BoxFuture<'_, Result<Value>> {
        Box::pin(self.with(move |connection| async move {
            match connection {
                Connection::Single(mut single) => command.query_async(&mut single).await,
                Connection::Cluster(mut cluster) => cluster.route_command(command, routing).await?.extract_error(),
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_that_is_no_longer_polled_holds_up_no_other() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config: stores::Redis =
            toml::from_str(&format!("url = 'redis://{}'", silent.local_addr().unwrap())).unwrap();
        let link = Link::new(&config.topology);
        let ping = redis::cmd("PING");
        let mut neglected = Box::pin(link.query::<()>(&ping));
        assert!((&mut neglected).now_or_never().is_none());
        let other = timeout(Duration::from_secs(60), link.query::<()>(&ping)).await.unwrap();
        assert!(other.unwrap_err().to_string().contains("no answer"));
    }
}
