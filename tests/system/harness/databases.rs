//! MariaDB and PostgreSQL servers, shared by the tests or of one test's own.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
    sync::LazyLock,
};

use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row, any::AnyRow};

use super::{
    block,
    daemon::{Daemon, TLS, folder, free_port, succeed, words},
    eventually, unique,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Database {
    MariaDb,
    MySql,
    Postgres,
    Sqlite,
}

pub struct Server {
    kind: Database,
    pub port: u16,
    folder: PathBuf,
    options: &'static str,
    pub daemon: Option<Daemon>,
}

static MARIADB: LazyLock<Server> = LazyLock::new(|| Server::start(Database::MariaDb));
static MYSQL: LazyLock<Server> = LazyLock::new(|| Server::start(Database::MySql));
static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start(Database::Postgres));

/// PostgreSQL will not run as root.
fn unprivileged() -> Option<u32> {
    rustix::process::getuid().is_root().then_some(65_534)
}

pub fn as_unprivileged(command: &mut Command) {
    if let Some(id) = unprivileged() {
        command.uid(id).gid(id);
    }
}

fn postgres_program(name: &str) -> String {
    let packaged = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin").join(name));
    packaged.filter(|path| path.exists()).max().map_or(name.into(), |path| path.display().to_string())
}

fn mariadb_options(folder: &std::path::Path) -> String {
    let user = if unprivileged().is_some() { "--user=root" } else { "" };
    format!("--no-defaults {user} --datadir={}/data --innodb-log-file-size=16M", folder.display())
}

/// `scripts/test` puts MySQL's own `mysqld` first on the path.
fn mysql_options(folder: &std::path::Path) -> String {
    mariadb_options(folder)
        .replace("--innodb-log-file-size=16M", "--innodb-redo-log-capacity=16M --mysqlx=OFF --performance-schema=OFF")
}

/// A new folder for a server.
fn with_certificate(kind: Database) -> PathBuf {
    let folder = folder("sql");
    for name in ["cert.pem", "key.pem"] {
        fs::copy(TLS.join(name), folder.join(name)).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    for name in [".", "cert.pem", "key.pem"].into_iter().filter(|_| kind == Database::Postgres) {
        chown(folder.join(name), unprivileged(), unprivileged()).unwrap();
    }
    folder
}

pub fn connect(url: &str) -> Result<AnyConnection, sqlx::Error> {
    sqlx::any::install_default_drivers();
    block(AnyConnection::connect(url))
}

pub fn execute(connection: &mut AnyConnection, statement: &str) {
    block(sqlx::raw_sql(AssertSqlSafe(statement)).execute(connection)).unwrap();
}

/// MariaDB hands ids over as bytes.
pub fn text(row: &AnyRow, column: usize) -> String {
    row.try_get(column).unwrap_or_else(|_| String::from_utf8(row.get(column)).unwrap())
}

impl Server {
    pub fn start(kind: Database) -> Self {
        Self::with(kind, "")
    }

    pub fn with(kind: Database, options: &'static str) -> Self {
        let folder = with_certificate(kind);
        if kind == Database::Postgres {
            let mut command = Command::new(postgres_program("initdb"));
            as_unprivileged(
                command.args(words("-D data -U root -A trust -E UTF8 --no-locale --no-sync")).current_dir(&folder),
            );
            succeed(&mut command);
        } else if kind == Database::MySql {
            succeed(Command::new("mysqld").args(words(&(mysql_options(&folder) + " --initialize-insecure"))));
        } else {
            let options = mariadb_options(&folder) + " --auth-root-authentication-method=normal --skip-test-db";
            succeed(Command::new("mariadb-install-db").args(words(&options)));
        }
        let mut server = Self { kind, port: free_port(), folder, options, daemon: None };
        server.restart();
        server
    }

    pub fn restart(&mut self) {
        self.daemon = None;
        let port = self.port;
        let at = self.folder.display();
        let options = self.options;
        let daemon = if self.kind == Database::Postgres {
            let tls = format!("-l -c ssl_cert_file={at}/cert.pem -c ssl_key_file={at}/key.pem");
            let line = format!(
                "{} -D data -h 127.0.0.1 -p {port} -k {at} -N 300 {tls} {options}",
                postgres_program("postgres")
            );
            Daemon::start(&words(&line), &self.folder, "QUIT", as_unprivileged)
        } else {
            let tls = format!("--ssl-cert={at}/cert.pem --ssl-key={at}/key.pem");
            let (program, usual) = match self.kind {
                Database::MySql => ("mysqld", mysql_options(&self.folder)),
                _ => ("mariadbd", mariadb_options(&self.folder)),
            };
            let line = format!(
                "{program} {usual} --bind-address=127.0.0.1 --port={port} --socket={at}/sock --max-connections=300 {tls} {options}"
            );
            Daemon::start(&words(&line), &self.folder, "KILL", |_| {})
        };
        self.daemon = Some(daemon.listening(port));
        eventually("a login", || connect(&self.url(None)));
    }

    /// A PostgreSQL standby that follows this server.
    pub fn standby(&self) -> Self {
        let folder = with_certificate(self.kind);
        let mut command = Command::new(postgres_program("pg_basebackup"));
        let line = format!("-h 127.0.0.1 -p {} -U root -D data -R --checkpoint fast --no-sync", self.port);
        as_unprivileged(command.args(words(&line)).current_dir(&folder).env("HOME", &folder));
        succeed(&mut command);
        let mut server = Self { port: free_port(), folder, daemon: None, ..*self };
        server.restart();
        server
    }

    fn url(&self, database: Option<&str>) -> String {
        let (scheme, usual) =
            if self.kind == Database::Postgres { ("postgres", "postgres") } else { ("mysql", "mysql") };
        let plain = if self.kind == Database::Postgres { "sslmode=disable" } else { "ssl-mode=disabled" };
        format!("{scheme}://root@127.0.0.1:{}/{}?{plain}", self.port, database.unwrap_or(usual))
    }

    pub fn new_database(&self) -> String {
        let name = unique("sale_");
        execute(&mut connect(&self.url(None)).unwrap(), &format!("CREATE DATABASE {name}"));
        self.url(Some(&name))
    }
}

impl Database {
    /// The URL of an empty one.
    pub fn fresh(self) -> String {
        match self {
            Self::MariaDb => MARIADB.new_database(),
            Self::MySql => MYSQL.new_database(),
            Self::Postgres => POSTGRES.new_database(),
            Self::Sqlite => format!("sqlite://{}/ledger.db", folder("sqlite").display()),
        }
    }
}
