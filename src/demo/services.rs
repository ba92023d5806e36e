//! The embedded services: a `redis-server` child and librdkafka's built-in cluster.

use std::{
    ffi::OsStr,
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

/// A child process that ends with this one, or when it is dropped.
pub struct Supervised(Child);

impl Supervised {
    pub fn start(command: &[&OsStr], folder: &Path) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", WATCHDOG, "sh"]).args(command).current_dir(folder);
        // It gets its own process group, so that Ctrl-C and Ctrl-Z in the terminal do not reach it.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(shell.spawn()?))
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        // `wait` closes the watchdog's stdin first, which makes it kill the child.
        self.0.wait().ok();
    }
}

pub struct RedisServer {
    pub port: u16,
    program: &'static str,
    folder: PathBuf,
    running: Option<Supervised>,
}

impl RedisServer {
    pub fn start(folder: &Path) -> Result<Self> {
        let is_installed = |program: &&str| Command::new(program).arg("--version").output().is_ok();
        let program = ["redis-server", "valkey-server"].into_iter().find(is_installed);
        let program =
            program.context("redis-server is not installed: run `apt install redis-server` or `brew install redis`")?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut server = Self { port, program, folder: folder.to_owned(), running: None };
        server.restart().map(|()| server)
    }

    /// Restarts Redis. It comes back empty, unless it was told to SAVE.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let port = self.port.to_string();
        let command = [self.program, "--bind", "127.0.0.1", "--save", "", "--logfile", "redis.log", "--port", &port];
        self.running =
            Some(Supervised::start(&command.map(OsStr::new), &self.folder).context("cannot start redis-server")?);
        Ok(())
    }

    pub fn kill(&mut self) {
        self.running = None;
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
