//! A child process that cannot outlive the tests, however they end.

use std::{
    fs::{self, File},
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{eventually, unique};

/// Signals the child, unless it has ended, when its own input closes.
const WATCHDOG: &str = r#"exec 3<&0; "$@" & child=$!; echo $child >"$PID_FILE"
    (read -r _ <&3; kill -CONT $child; kill -$STOP_WITH $child) & guard=$!
    wait $child; code=$?; kill $guard 2>/dev/null; exit $code"#;

/// Holds everything, and is removed after the last test has ended.
static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("stockroom-tests-").unwrap().keep();
    fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
    let mut sweeper = Command::new("sh");
    sweeper.args(["-c", r#"read -r _; sleep 2; rm -rf "$0""#]).arg(&root).process_group(0);
    (root, sweeper.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

pub fn folder(prefix: &str) -> PathBuf {
    let folder = ROOT.0.join(unique(prefix));
    fs::create_dir(&folder).unwrap();
    folder
}

pub fn free_port() -> u16 {
    free_ports::<1>()[0]
}

/// Next to each other, and below the range that outgoing connections use, so that they are still free when a service restarts.
pub fn free_ports<const N: usize>() -> [u16; N] {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(12_000..28_000)));
    let firsts = std::iter::repeat_with(|| NEXT.fetch_add(N as u16, Ordering::Relaxed));
    let mut blocks = firsts.map(|first| std::array::from_fn(|index| first + index as u16));
    blocks.find(|ports: &[u16; N]| ports.iter().all(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())).unwrap()
}

/// Keeps a test from the developer's own recordings, ssh-agent and proxy.
pub fn own_home(folder: &Path) -> [(&'static str, String); 3] {
    let [state, agent] = ["state", "agent"].map(|name| folder.join(name).display().to_string());
    [("XDG_STATE_HOME", state), ("SSH_AUTH_SOCK", agent), ("NO_PROXY", "127.0.0.1".into())]
}

pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(Into::into).collect()
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}. Run scripts/test."));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}\n{out}\n{err}");
    out
}

/// `cert.pem` and `key.pem` for 127.0.0.1, signed by `ca.pem`.
pub static TLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = folder("tls");
    let new = "req -x509 -newkey rsa:2048 -nodes -days 2";
    let leaf =
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext basicConstraints=CA:FALSE";
    for line in [
        format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"),
        format!("{new} -subj /CN=localhost -keyout key.pem -out cert.pem {leaf}"),
    ] {
        succeed(Command::new("openssl").args(words(&line)).current_dir(&folder));
    }
    folder
});

pub struct Daemon {
    watchdog: Child,
    pub pid: Pid,
    log: PathBuf,
}

impl Daemon {
    pub fn start(command: &[String], folder: &Path, stop_with: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let log = folder.join(unique("log-"));
        let pid_file = folder.join(unique("pid-"));
        let mut shell = Command::new("sh");
        let output = File::create(&log).unwrap();
        shell.args(["-c", WATCHDOG, "sh"]).args(command).env("PID_FILE", &pid_file).env("STOP_WITH", stop_with);
        shell
            // This is meant for rustc, and Redis would follow it too.
            .env_remove("MALLOC_CONF")
            .current_dir(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output);
        prepare(&mut shell);
        let watchdog = shell.spawn().unwrap();
        let pid = eventually("a process id", || fs::read_to_string(&pid_file).unwrap_or_default().trim().parse());
        Self { watchdog, pid: Pid::from_raw(pid).unwrap(), log }
    }

    pub fn listening(mut self, port: u16) -> Self {
        eventually("a listener", || {
            assert!(self.exit_code().is_none(), "the service ended. Run scripts/test.\n{}", self.log());
            TcpStream::connect(("127.0.0.1", port)).map_err(|_| self.log())
        });
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.watchdog.try_wait().unwrap().and_then(|status| status.code())
    }

    pub fn terminate(&mut self) -> i32 {
        self.signal(Signal::TERM);
        eventually("an exit", || self.exit_code().ok_or(""))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.watchdog.wait().ok();
    }
}
