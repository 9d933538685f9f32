//! Runs the user's own `helm`, `kustomize` or `kubectl`.

use std::{
    env,
    io::{self, ErrorKind},
    path::Path,
    process::Stdio,
    time::Duration,
};

use tokio::{io::AsyncReadExt, process::Command};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_MESSAGE_BYTES: u64 = 16 << 10;
/// What it takes to find the program and to fetch a remote base. Nothing else is passed on.
const KEPT_VARIABLES: [&str; 12] = [
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "PATH",
    "SSH_AUTH_SOCK",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// The folder is absolute, so that no program takes it for a flag, a URL or a chart's name.
pub fn chart(folder: &Path, namespace: Option<&str>) -> io::Result<Vec<u8>> {
    let namespace = format!("--namespace={}", namespace.unwrap_or("default"));
    let arguments = ["template", "--include-crds", &namespace, "release-name"];
    let output = run("helm", &arguments, folder, TIME_LIMIT)?;
    output.ok_or_else(|| io::Error::other("--render needs helm, which is not on the PATH"))
}

pub fn kustomization(folder: &Path) -> io::Result<Vec<u8>> {
    for (program, command) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        if let Some(output) = run(program, &[command], folder, TIME_LIMIT)? {
            return Ok(output);
        }
    }
    let why = "--render needs kustomize or kubectl, and neither is on the PATH";
    Err(io::Error::other(why))
}

/// `None` if there is no such program.
fn run(
    program: &str,
    arguments: &[&str],
    folder: &Path,
    time_limit: Duration,
) -> io::Result<Option<Vec<u8>>> {
    let kept = env::vars_os().filter(|(name, _)| KEPT_VARIABLES.iter().any(|it| name == it));
    // The repository's files must choose neither the program, through a relative folder on the
    // PATH or a version manager's settings, nor its plugins.
    let mut command = Command::new(program);
    command
        .args(arguments)
        .arg(folder)
        .current_dir("/")
        .env_clear()
        .envs(kept)
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("HELM_NO_PLUGINS", "1")
        .env("HELM_PLUGINS", "/nonexistent")
        .env("KUBECONFIG", "/dev/null")
        .env("KUBERC", "off")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let outcome = runtime.enable_all().build()?.block_on(async {
        let finished = tokio::time::timeout(time_limit, output(command)).await;
        finished.map_err(|_| {
            let limit = time_limit.as_secs();
            io::Error::other(format!("it took longer than the limit of {limit} s"))
        })?
    });
    outcome.map_err(|cause| {
        let command = arguments.first().unwrap_or(&"");
        io::Error::other(format!("`{program} {command}` failed: {cause}"))
    })
}

async fn output(mut command: Command) -> io::Result<Option<Vec<u8>>> {
    let mut child = match command.spawn() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        spawned => spawned?,
    };
    let pipes = child.stdout.take().zip(child.stderr.take());
    let (stdout, mut stderr) = pipes.ok_or(ErrorKind::BrokenPipe)?;
    let (mut output, mut message) = (Vec::new(), Vec::new());
    let read_output = async {
        let mut stdout = stdout.take(MAX_OUTPUT_BYTES + 1);
        if stdout.read_to_end(&mut output).await? as u64 > MAX_OUTPUT_BYTES {
            let limit = MAX_OUTPUT_BYTES >> 20;
            let why = format!("it wrote more than the limit of {limit} MiB");
            return Err(io::Error::other(why));
        }
        Ok(())
    };
    let read_message = async {
        let mut start = (&mut stderr).take(MAX_MESSAGE_BYTES);
        start.read_to_end(&mut message).await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
    };
    let (.., status) = tokio::try_join!(read_output, read_message, child.wait())?;
    if status.success() {
        return Ok(Some(output));
    }
    // Warnings come first, and would crowd out the cause.
    let message = String::from_utf8_lossy(&message);
    let cause = ["Error: ", "error: "]
        .iter()
        .find_map(|it| message.split_once(it));
    let words = cause
        .map_or(&*message, |(_, cause)| cause)
        .split_whitespace();
    let words = Vec::from_iter(words).join(" ");
    let why = if words.is_empty() {
        status.to_string()
    } else {
        words
    };
    Err(io::Error::other(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(script: &str, seconds: u64) -> String {
        let limit = Duration::from_secs(seconds);
        let outcome = run("sh", &["-c", script], Path::new("/"), limit);
        outcome.unwrap_err().to_string()
    }

    #[test]
    fn a_program_is_stopped_at_each_limit() {
        assert!(failure("exec sleep 600", 1).ends_with("longer than the limit of 1 s"));
        assert!(failure("exec cat /dev/zero", 600).ends_with("more than the limit of 64 MiB"));
    }

    #[test]
    fn a_failure_gives_its_cause_and_what_it_wrote_is_not_used() {
        let script = "echo 'kind: Pod'; printf 'Warning: old\\nError: no\\n  chart' >&2; exit 1";
        assert_eq!(failure(script, 600), "`sh -c` failed: no chart");
        assert_eq!(failure("exit 3", 600), "`sh -c` failed: exit status: 3");
    }
}
