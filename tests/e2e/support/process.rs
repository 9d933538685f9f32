//! Child processes, ports and folders that never outlive the test process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::{fmt, thread};

use parking_lot::Mutex;

use super::repository;

/// A program from `scripts/tools`, such as `kubectl`, `helm` or `kyverno`.
pub fn tool(name: &str) -> Command {
    let root = std::env::var_os("PORTREEVE_TOOLS").map_or(repository(".tools"), PathBuf::from);
    let path = std::path::absolute(root.join("bin").join(name)).unwrap();
    assert!(
        path.exists(),
        "{} is missing: run `scripts/tools all`",
        path.display()
    );
    program(path)
}

/// The binary under test. It can find no cluster and no AWS until a test names them.
pub fn portreeve() -> Command {
    // `scripts/install-check` names an installed one.
    program(std::env::var_os("PORTREEVE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_portreeve").into()))
}

/// Any program, with the same clean environment.
pub fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("home"))
        .env("KUBECONFIG", "/dev/null")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_ENDPOINT_URL", format!("http://{}", Port::closed()));
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a command to its end, with `stdin` as its input.
pub async fn run(command: &mut Command, stdin: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut pipe, input) = (child.stdin.take().unwrap(), stdin.to_owned());
    // A command may end without reading its input; its exit code tells the rest.
    thread::spawn(move || pipe.write_all(input.as_bytes()).ok());
    let waiting = tokio::task::spawn_blocking(|| child.wait_with_output());
    let output = waiting.await.unwrap().unwrap();
    Ran {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Becomes the program, leaving a watcher that kills the process group when our end of its
/// input closes. The kernel closes that end even if we are killed.
const TETHERED: &str = r#"exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" 3<&- </dev/null"#;

/// A server process, killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    _tether: ChildStdin,
}

impl Process {
    /// Starts `command`, with only the variables set on it, appending its output to `log`.
    pub fn spawn(command: &Command, log: PathBuf) -> Self {
        let output = File::options().create(true).append(true).open(&log);
        let output = output.unwrap();
        let variables = command.get_envs().filter_map(|(k, v)| Some((k, v?)));
        let mut child = Command::new("/bin/sh")
            .args(["-c", TETHERED, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(variables)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap();
        Self {
            _tether: child.stdin.take().unwrap(),
            child: Mutex::new(child),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Sends `TERM`, `STOP`, `CONT` or any other signal.
    pub fn signal(&self, name: &str) {
        self.assert_running();
        let kill = format!("kill -s {name} {}", self.id());
        let status = Command::new("/bin/sh").args(["-c", &kill]).status();
        assert!(status.unwrap().success(), "{kill} failed");
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub fn assert_running(&self) {
        if let Some(status) = self.exit_status() {
            panic!("a server ended with {status}\n{}", tail(&self.log));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

/// The end of a log, under its name.
pub(super) fn tail(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    let last = &lines[lines.len().saturating_sub(60)..];
    format!("--- {} ---\n{}", log.display(), last.join("\n"))
}

/// A loopback port that stays ours, even while its server restarts.
///
/// It lies below the range that the kernel gives to clients. Holding the UDP port of the same
/// number keeps other tests, in any process, from choosing it.
pub struct Port(UdpSocket);

impl Port {
    pub fn reserve() -> Self {
        std::iter::repeat_with(|| (Ipv4Addr::LOCALHOST, rand::random_range(20_000..32_000)))
            .take(1000)
            .find_map(|address| {
                let claim = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok().map(|_| Self(claim))
            })
            .expect("no free port on loopback")
    }

    /// A port that refuses every connection.
    pub fn closed() -> &'static Self {
        static CLOSED: std::sync::LazyLock<Port> = std::sync::LazyLock::new(Port::reserve);
        &CLOSED
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}

/// Shows as `127.0.0.1:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.address().fmt(f)
    }
}

/// A temporary folder, removed when dropped or when the test process ends.
pub struct Scratch {
    path: PathBuf,
    sweeper: Child,
}

impl Scratch {
    pub fn create() -> Self {
        let folder = tempfile::Builder::new().prefix("portreeve-").tempdir();
        let path = folder.unwrap().keep();
        let sweeper = Command::new("/bin/sh")
            .args(["-c", r#"read -r _; rm -rf "$0" || rm -rf "$0""#])
            .arg(&path)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { path, sweeper }
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, content).unwrap();
        path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the sweeper's input first.
        self.sweeper.wait().unwrap();
    }
}
