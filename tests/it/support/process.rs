//! Child processes that never outlive the tests.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

use super::{scratch::unique, wait::eventually};

/// The binary under test, with none of the developer's own settings.
pub fn ace_proxy() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ace-proxy"));
    let inherited = std::env::vars().map(|(name, _)| name);
    for name in inherited
        .filter(|name| ["ACE_PROXY_", "CATTLE_", "AZURE_", "KUBERNETES_"].iter().any(|p| name.starts_with(p)))
    {
        command.env_remove(name);
    }
    command.env_remove("RUST_LOG").env("KUBECONFIG", "/nonexistent");
    command
}

/// A command that runs etcd, kube-apiserver or kubectl.
pub fn tool(name: &str) -> Command {
    let folder = std::env::var_os("KUBEBUILDER_ASSETS").expect("run the tests with scripts/test");
    Command::new(Path::new(&folder).join(name))
}

/// A free port below the ephemeral range, so that no outgoing connection takes it while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port =
            10_000 + (std::process::id() % 20_000 * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
        if TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output, having checked that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &str) -> Finished {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let input = input.to_owned();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Finished { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A child process, killed when dropped. Its log is printed if the test is failing.
pub struct Process {
    child: Child,
    watchdog: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with both outputs going to a new log in `folder`.
    pub fn spawn(command: &mut Command, folder: &Path) -> Self {
        Self::with_input(command, folder, Stdio::null())
    }

    /// The same, with a standard input that stays open for [`Self::type_in`].
    pub fn interactive(command: &mut Command, folder: &Path) -> Self {
        Self::with_input(command, folder, Stdio::piped())
    }

    pub fn type_in(&self, text: &str) {
        self.child.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn with_input(command: &mut Command, folder: &Path, input: Stdio) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap().to_string_lossy().into_owned();
        let log = folder.join(format!("{}.log", unique(&name)));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let child = command.stdin(input).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let watchdog = when_the_tests_end(r#"kill -9 "$1""#, child.id().to_string());
        Self { child, watchdog, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns the resident heap and stack in KiB. The code is left out, because the kernel may page it out at any time.
    pub fn resident_kib(&self) -> usize {
        self.status_kib("RssAnon:")
    }

    /// The most memory that it has had resident, in KiB.
    pub fn peak_kib(&self) -> usize {
        self.status_kib("VmHWM:")
    }

    fn status_kib(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log says {text:?}"), || self.log().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> Option<i32> {
        eventually("the process exits", || self.exit_status().is_some());
        self.exit_status().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        for process in [&mut self.watchdog, &mut self.child] {
            let _ = process.kill();
            let _ = process.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let tail: Vec<_> =
                log.lines().rev().take(25).map(|line| &line[..line.floor_char_boundary(400)]).collect();
            eprintln!("--- {}", self.log.display());
            for line in tail.iter().rev() {
                eprintln!("{line}");
            }
        }
    }
}

/// Runs `script` once this process is gone, however it went: statics are never dropped.
pub fn when_the_tests_end(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("trap '' INT; read -r _; {script}"), "sh"]).arg(argument);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Lets this process open as many sockets as it may.
pub fn raise_open_file_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
}
