//! Processes and a folder that cannot outlive this process.
//!
//! No destructor runs on SIGKILL, but the kernel closes pipes. So each server runs under a shell that
//! kills it when its standard input closes, and another shell removes the folder once this process and
//! all those shells are gone. They have process groups of their own, so that they survive a signal to ours.

use std::{
    ffi::OsString,
    fs,
    io::{self, PipeWriter, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use parking_lot::Mutex;

use crate::{Error, Result, wait};

/// Takes a log file, a receipt file and a command line. Each line of input names a signal for the command,
/// and is written to the receipt file once that signal has been sent. When the command has ended, its exit status goes
/// beside the receipt, and all that it has started is killed. That is in the shell's process group, or in its own.
const SUPERVISOR: &str = r#"
log=$1 receipt=$2; shift 2
exec 3<&0
"$@" >>"$log" 2>&1 </dev/null 3<&- &
server=$!
{
    while read -r signal; do
        kill -s "$signal" "$server"
        echo "$signal" >"$receipt"
    done
    kill -s KILL "$server"
} <&3 >/dev/null &
wait "$server"
echo "$?" >"$receipt.status"
kill -s KILL -- "-$server"
kill -s KILL 0
"#;
/// Takes a folder, and removes it once its own input closes.
const CLEANER: &str = r#"read -r _; rm -rf -- "$1""#;
const PROBE: &str = "KUBE_TESTKIT_PROBE";
const LOG_LINES: usize = 20;

fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "kube-testkit"]).stderr(Stdio::null()).process_group(0);
    command
}

/// A private temporary folder. Drop it after the processes that were started in it.
pub(crate) struct Folder {
    path: PathBuf,
    /// The write end of the cleaner's input. The folder stays while any copy of this is open.
    keep_alive: Option<PipeWriter>,
    cleaner: Child,
}

impl Folder {
    pub(crate) fn create() -> Result<Self> {
        let create = || {
            let private = fs::Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("kube-testkit-").permissions(private).tempdir()?;
            let (cleaner_input, keep_alive) = io::pipe()?;
            let cleaner =
                shell(CLEANER).arg(folder.path()).stdin(cleaner_input).stdout(Stdio::null()).spawn()?;
            Ok(Self { path: folder.keep(), keep_alive: Some(keep_alive), cleaner })
        };
        create().map_err(Error::io("create a temporary folder"))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, content).map_err(Error::io(format!("write {}", path.display())))?;
        Ok(path)
    }

    /// Starts `program` in this folder, with its output appended to the file `log`.
    pub(crate) fn spawn(&self, program: &Path, args: &[OsString], log: &str) -> Result<Process> {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.path);
        // etcd refuses to start when a variable repeats one of its flags.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" {
                command.env_remove(name);
            }
        }
        self.spawn_command(command, log)
    }

    /// Starts a command with its arguments, its variables and its working folder. Its output is appended to the file `log`.
    pub(crate) fn spawn_command(&self, mut command: Command, log: &str) -> Result<Process> {
        // A command does not tell whether `env_clear` was called, but after that it keeps no note of a removal.
        let inherits_variables = command.env_remove(PROBE).get_envs().any(|(name, _)| name == PROBE);
        let program = Path::new(command.get_program());
        let log = self.path.join(log);
        let receipt = log.with_extension("signal");
        let spawn = || {
            let keep_alive = self.keep_alive.as_ref().ok_or(io::ErrorKind::NotFound)?.try_clone()?;
            let mut supervisor = shell(SUPERVISOR);
            supervisor.arg(&log).arg(&receipt).arg(program).args(command.get_args());
            if let Some(folder) = command.get_current_dir() {
                supervisor.current_dir(folder);
            }
            if !inherits_variables {
                supervisor.env_clear();
            }
            for (name, value) in command.get_envs() {
                match value {
                    Some(value) => supervisor.env(name, value),
                    None => supervisor.env_remove(name),
                };
            }
            supervisor.stdin(Stdio::piped()).stdout(keep_alive).spawn()
        };
        let supervisor = spawn().map_err(Error::io(format!("start {}", program.display())))?;
        Ok(Process { program: program.into(), log, receipt, supervisor: Mutex::new(supervisor) })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.keep_alive = None;
        let _ = self.cleaner.wait();
    }
}

/// A server, which is killed when this is dropped.
pub(crate) struct Process {
    program: PathBuf,
    log: PathBuf,
    /// Holds the name of the last signal that the supervisor sent.
    receipt: PathBuf,
    supervisor: Mutex<Child>,
}

impl Process {
    /// Asks the server to shut down.
    pub(crate) fn terminate(&self) {
        self.signal("TERM");
    }

    /// Suspends the server until the result is dropped.
    pub(crate) async fn pause(&self) -> Result<Paused<'_>> {
        self.check_running()?;
        fs::write(&self.receipt, "").map_err(Error::io(format!("write {}", self.receipt.display())))?;
        self.signal("STOP");
        let paused = Paused(self);
        let is_sent = || async { fs::read(&self.receipt).is_ok_and(|signal| signal == b"STOP\n") };
        wait::until(&format!("{} to pause", self.program.display()), is_sent).await?;
        Ok(paused)
    }

    fn signal(&self, name: &str) {
        if let Some(signals) = &mut self.supervisor.lock().stdin {
            // This fails only if the server has ended already.
            let _ = writeln!(signals, "{name}");
        }
    }

    /// Fails, with the end of its log, if the server has ended.
    pub(crate) fn check_running(&self) -> Result<()> {
        let status = self.supervisor.lock().try_wait().map_err(Error::io("check on a server"))?;
        if status.is_none() {
            return Ok(());
        }
        let status = fs::read_to_string(self.receipt.with_added_extension("status")).unwrap_or_default();
        Err(self.failure(format!("ended with exit status: {}", status.trim())))
    }

    pub(crate) fn failure(&self, cause: String) -> Error {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let log = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
        Error::Start { program: self.program.clone(), cause, log }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // `wait` first closes the supervisor's input, upon which the supervisor kills the server.
        let _ = self.supervisor.get_mut().wait();
    }
}

/// A suspended server, which goes on when this is dropped.
pub(crate) struct Paused<'a>(&'a Process);

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        self.0.signal("CONT");
    }
}
