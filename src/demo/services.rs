//! The embedded services: a `redis-server` child and librdkafka's built-in cluster.

use std::{
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
};

use anyhow::{Context, Result};
use rdkafka::mocking::MockCluster;

/// Ends the server when its input closes, which happens even if this process is killed.
const WATCHDOG: &str = r#""$@" & server=$!; read -r _; kill -9 "$server"; wait"#;

pub struct RedisServer {
    pub port: u16,
    program: &'static str,
    folder: PathBuf,
    watchdog: Option<Child>,
}

impl RedisServer {
    pub fn start(folder: &Path) -> Result<Self> {
        let is_installed = |program: &&str| Command::new(program).arg("--version").output().is_ok();
        let program = ["redis-server", "valkey-server"].into_iter().find(is_installed);
        let program =
            program.context("redis-server is not installed: run `apt install redis-server` or `brew install redis`")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { port, program, folder: folder.to_owned(), watchdog: None };
        server.restart().map(|()| server)
    }

    /// Restarts Redis. It keeps nothing on disk, so it comes back empty.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let mut command = Command::new("sh");
        command.args([
            "-c",
            WATCHDOG,
            "sh",
            self.program,
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--logfile",
            "redis.log",
        ]);
        command.args(["--port", &self.port.to_string()]).current_dir(&self.folder);
        // Redis gets its own process group, so that Ctrl-C and Ctrl-Z in the terminal do not reach it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        self.watchdog = Some(command.spawn().context("cannot start redis-server")?);
        Ok(())
    }

    pub fn kill(&mut self) {
        // `wait` closes the watchdog's stdin first, which makes it kill the server.
        self.watchdog.take().map(|mut watchdog| watchdog.wait());
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Lives on a thread of its own, as it cannot be moved between threads.
pub struct BuiltInCluster {
    pub brokers: String,
    _running: mpsc::Sender<()>,
}

impl BuiltInCluster {
    pub fn start(topic: &'static str, partitions: i32) -> Result<Self> {
        let (running, dropped) = mpsc::channel::<()>();
        let (report, started) = mpsc::channel();
        std::thread::spawn(move || {
            let cluster = MockCluster::new(1).and_then(|cluster| {
                cluster.create_topic(topic, partitions, 1)?;
                cluster.create_topic(&format!("{topic}.changes"), partitions, 1).map(|()| cluster)
            });
            report.send(cluster.as_ref().map(MockCluster::bootstrap_servers).map_err(Clone::clone)).ok();
            dropped.recv().ok();
        });
        Ok(Self { brokers: started.recv()?.context("cannot start the built-in Kafka cluster")?, _running: running })
    }
}
