//! One test's sale system: a Redis, a database and a topic of its own, and the binary pointed at them.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::Value;
use sqlx::{AssertSqlSafe, Row};

use super::{
    block,
    buyers::Shop,
    daemon::{Daemon, TLS, folder, free_port, own_home, words},
    databases::{self, Database},
    eventually,
    kafka::{KAFKA, Topic},
    proxy::Wire,
    redis::Redis,
    unique, until,
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_stockroom");
const ALL_ROLES: &str = "gateway,relay,writer,keeper";

pub struct World {
    /// This build, unless a benchmark compares it with another, or `STOCKROOM_TESTED` names one.
    pub binary: String,
    pub folder: PathBuf,
    pub redis: Redis,
    pub ledger: String,
    pub topic: Topic,
    pub config: toml::Table,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), out, err }
    }

    #[track_caller]
    pub fn json(&self, code: i32) -> Value {
        assert_eq!(self.code, code, "{self:#?}");
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.err.contains(cause), "wanted exit {code} and {cause:?}: {self:#?}");
    }
}

pub struct Serve {
    pub daemon: Daemon,
    pub shop: Shop,
}

impl World {
    pub fn new(database: Database) -> Self {
        Self::on(database.fresh(), &KAFKA.brokers(), "")
    }

    /// `extra` is merged over the config before `init`.
    pub fn on(ledger: String, brokers: &str, extra: &str) -> Self {
        let mut world = Self::uninitialised(ledger, brokers);
        world.configure(extra);
        world.json("init");
        world
    }

    pub fn uninitialised(ledger: String, brokers: &str) -> Self {
        let redis = Redis::start();
        let name = unique("journal-");
        let folder = folder("world");
        let config = format!(
            "redis.url = '{}'\nledger.url = '{ledger}'\naudit.spool = '{}/spool'\n\
             kafka = {{ brokers = '{brokers}', topic = '{name}', group = '{name}', partitions = 4 }}",
            redis.url(),
            folder.display()
        );
        let topic = Topic { brokers: brokers.into(), name };
        let mut world = Self {
            binary: std::env::var("STOCKROOM_TESTED").unwrap_or(BINARY.into()),
            folder,
            redis,
            ledger,
            topic,
            config: config.parse().unwrap(),
        };
        world.configure("");
        world
    }

    /// Applies to processes started from now on. `[redis]` is replaced, and other tables are added to.
    pub fn configure(&mut self, extra: &str) {
        for (name, table) in extra.parse::<toml::Table>().unwrap() {
            match self.config.get_mut(&name).and_then(toml::Value::as_table_mut) {
                Some(present) if name != "redis" => present.extend(table.as_table().unwrap().clone()),
                _ => drop(self.config.insert(name, table)),
            }
        }
        // A console may be starting at this moment.
        fs::write(self.folder.join("draft.toml"), self.config.to_string()).unwrap();
        fs::rename(self.folder.join("draft.toml"), self.folder.join("stockroom.toml")).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(words(line))
            .current_dir(&self.folder)
            .env_remove("STOCKROOM_CONFIG")
            .envs(own_home(&self.folder))
            .env("SSL_CERT_FILE", TLS.join("ca.pem"));
        command
    }

    pub fn run(&self, line: &str) -> Output {
        Output::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --json")).json(0)
    }

    pub fn try_act(&self, line: &str) -> Output {
        self.run(&format!("{line} --reason test --yes --json"))
    }

    #[track_caller]
    pub fn act(&self, line: &str) -> Value {
        self.try_act(line).json(0)
    }

    /// Kills an action once it has sent this many requests over `wire`. Returns false if it ended first.
    pub fn kill_after(&self, wire: &Wire, requests: usize, line: &str) -> bool {
        wire.go_silent_after(requests);
        let mut command = self.command(&format!("{line} --reason test --yes"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until("the step", || wire.is_silent() || child.try_wait().unwrap().is_some());
        let was_cut = wire.is_silent();
        child.kill().unwrap();
        child.wait().unwrap();
        wire.recover();
        was_cut
    }

    /// Creates the sale `drop`.
    pub fn create(&self, stock: i64, buckets: u32) {
        self.act(&format!("sale create drop --stock {stock} --buckets {buckets}"));
    }

    pub fn serve_at(&self, roles: &str, port: u16) -> Serve {
        let command = [
            vec![self.binary.clone()],
            words(&format!("--config stockroom.toml serve --roles {roles} --listen 127.0.0.1:{port}")),
        ]
        .concat();
        let daemon = Daemon::start(&command, &self.folder, "KILL", |command| {
            _ = command.env("SSL_CERT_FILE", TLS.join("ca.pem"))
        });
        eventually("serve", || daemon.log().contains("running").then_some(()).ok_or_else(|| daemon.log()));
        Serve { daemon, shop: Shop::at(port) }
    }

    pub fn watch(&self, arguments: &str) -> Daemon {
        let command =
            [vec![self.binary.clone()], words(&format!("--config stockroom.toml watch {arguments}"))].concat();
        let daemon = Daemon::start(&command, &self.folder, "KILL", |command| _ = command.envs(own_home(&self.folder)));
        eventually("watch", || daemon.log().contains("watching").then_some(()).ok_or_else(|| daemon.log()));
        daemon
    }

    /// Makes a key for each, in a file of their name. The first must be an admin, and enrols the others.
    pub fn enrol(&self, people: &[(&str, &str)]) {
        for (name, role) in people {
            self.make_key(name, "ed25519");
            self.act(&format!("operators enrol {name} {name}.pub --role {role} --key {}", people[0].0));
        }
    }

    pub fn make_key(&self, name: &str, kind: &str) {
        let made = Command::new("ssh-keygen")
            .args(["-q", "-N", "", "-t", kind, "-f", name])
            .current_dir(&self.folder)
            .status();
        assert!(made.unwrap().success());
    }

    pub fn serve(&self, roles: &str) -> Serve {
        self.serve_at(roles, free_port())
    }

    pub fn serve_all(&self) -> Serve {
        self.serve(ALL_ROLES)
    }

    pub fn sale(&self) -> Value {
        self.sale_of("drop")
    }

    pub fn sale_of(&self, id: &str) -> Value {
        self.json(&format!("status {id}"))["sales"][0].take()
    }

    #[track_caller]
    pub fn status_when(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            let status = self.json("status");
            if holds(&status) {
                Ok(status)
            } else {
                Err(format!("{}\n{}\n{}", status["diagnosis"], status["sales"], status["queues"]))
            }
        })
    }

    /// Waits until nothing is on its way, and returns the first sale.
    #[track_caller]
    pub fn settled(&self) -> Value {
        let is_still = |sale: &Value| {
            sale["buckets"]
                .as_array()
                .unwrap()
                .iter()
                .all(|b| b["deducted"] == b["persisted"] && b["deducted"].is_i64())
        };
        self.status_when("a quiet pipeline", |status| status["outbox"]["pending"] == 0 && is_still(&status["sales"][0]))
            ["sales"][0]
            .take()
    }

    pub fn sql(&self, statement: &str) {
        databases::execute(&mut databases::connect(&self.ledger).unwrap(), statement);
    }

    pub fn count(&self, query: &str) -> i64 {
        block(sqlx::query(AssertSqlSafe(query)).fetch_one(&mut databases::connect(&self.ledger).unwrap()))
            .unwrap()
            .get(0)
    }

    pub fn live_orders(&self) -> i64 {
        self.count("SELECT COUNT(*) FROM stockroom_orders WHERE status IN ('unpaid', 'paid')")
    }

    /// Nothing is oversold, no buyer has two live orders, and the reconciliation is balanced.
    #[track_caller]
    pub fn assert_sound(&self) -> Value {
        let sale = self.settled();
        assert!(self.live_orders() <= sale["total"].as_i64().unwrap() && sale["oversold"] == 0, "{sale}");
        assert_eq!(
            self.count("SELECT COUNT(DISTINCT buyer) FROM stockroom_orders WHERE status IN ('unpaid', 'paid')"),
            self.live_orders()
        );
        assert_eq!(self.json("reconcile drop")["verdict"], "balanced");
        sale
    }

    /// The kind and units of each finding, and the whole report.
    #[track_caller]
    pub fn findings(&self) -> (Vec<(String, i64)>, Value) {
        let report = self.run("reconcile drop --json").json(3);
        let brief =
            |finding: &Value| (finding["kind"].as_str().unwrap().to_owned(), finding["units"].as_i64().unwrap());
        (report["findings"].as_array().unwrap().iter().map(brief).collect(), report)
    }

    /// Moves the group past everything in the topic, so that none of it is delivered.
    pub fn skip_messages(&self) {
        self.status_when("everything published", |status| status["deduction_outbox"]["pending"] == 0);
        // That snapshot may have read the topic before the relay had finished.
        let status = self.json("status");
        let partitions = status["queues"][0]["partitions"].as_array().unwrap();
        self.topic.commit((0..).zip(partitions.iter().map(|partition| partition["end"].as_i64().unwrap())));
    }
}
