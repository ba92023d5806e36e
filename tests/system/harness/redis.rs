//! A Redis server of a test's own.

use std::path::PathBuf;

use redis::FromRedisValue;

use super::{
    daemon::{Daemon, folder, free_port, words},
    until,
};

pub struct Redis {
    pub port: u16,
    pub daemon: Option<Daemon>,
    command: Vec<String>,
    folder: PathBuf,
}

impl Redis {
    pub fn start() -> Self {
        Self::with("redis-server", "")
    }

    /// `config` is the rest of its config file. It keeps nothing on disk.
    pub fn with(program: &str, config: &str) -> Self {
        let port = free_port();
        let folder = folder("redis");
        std::fs::write(folder.join("redis.conf"), format!("bind 127.0.0.1\nport {port}\n{config}\n")).unwrap();
        let mode = if config.contains("sentinel monitor") {
            "--sentinel"
        } else {
            "--repl-diskless-sync-delay 0 --dbfilename none"
        };
        let mut redis = Self { port, daemon: None, command: words(&format!("{program} redis.conf {mode}")), folder };
        redis.restart();
        redis
    }

    pub fn loading(dump: &std::path::Path) -> Self {
        let mut redis = Self::start();
        std::fs::copy(dump, redis.folder.join("none")).unwrap();
        redis.restart();
        redis
    }

    pub fn restart(&mut self) {
        self.daemon = None;
        self.daemon = Some(Daemon::start(&self.command, &self.folder, "KILL", |_| {}).listening(self.port));
    }

    /// What `SAVE` wrote, and a restart loads.
    pub fn dump(&self) -> PathBuf {
        self.folder.join("none")
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(words(line)).query(&mut connection).unwrap()
    }

    pub fn run(&self, line: &str) {
        self.ask::<redis::Value>(line);
    }

    /// Three primaries that share the slots. `config` is added to each one's.
    pub fn cluster(config: &str) -> [Self; 3] {
        let nodes = [(); 3].map(|()| Self::cluster_node(config));
        for (node, slots) in nodes.iter().zip(["0 5000", "5001 10000", "10001 16383"]) {
            node.run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            nodes[0].meet(node);
        }
        until("a cluster", || nodes.iter().all(|node| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")));
        nodes
    }

    pub fn cluster_node(config: &str) -> Self {
        Self::with("redis-server", &format!("cluster-enabled yes\ncluster-port {}\n{config}", free_port()))
    }

    pub fn meet(&self, other: &Self) {
        let bus = other.ask::<(String, u16)>("CONFIG GET cluster-port").1;
        self.run(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
    }

    pub fn stock(&self, sale: &str, buckets: u32) -> i64 {
        (0..buckets).map(|bucket| self.ask::<i64>(&format!("HGET stockroom:{{{sale}:{bucket}}}:state stock"))).sum()
    }
}
