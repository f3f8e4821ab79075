//! An etcd, which can be frozen, backed up and restored.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use rustix::process::Signal;

use super::{
    client::Endpoint,
    process::{Process, free_port, run, tool},
    scratch::unique,
    wait::eventually,
};

pub struct Etcd {
    pub port: u16,
    process: Mutex<Process>,
    folder: PathBuf,
    arguments: Vec<String>,
}

impl Etcd {
    pub fn start(folder: &Path, flags: &[&str]) -> Self {
        let port = free_port();
        let mut arguments = vec![
            format!("--data-dir={}", folder.join("etcd").display()),
            format!("--listen-client-urls=http://127.0.0.1:{port}"),
            format!("--advertise-client-urls=http://127.0.0.1:{port}"),
            format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
            "--unsafe-no-fsync".into(),
        ];
        arguments.extend(flags.iter().map(|flag| flag.to_string()));
        let process = Mutex::new(Process::spawn(tool("etcd").args(&arguments), folder));
        Self { port, process, folder: folder.to_owned(), arguments }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.lock().unwrap().signal(signal);
    }

    pub fn back_up(&self) -> PathBuf {
        let backup = self.folder.join(unique("backup"));
        self.while_stopped(|data| drop(run(Command::new("cp").arg("-R").arg(data).arg(&backup), "").ok()));
        backup
    }

    /// Goes back to `backup`, revision and all, as a restore with no revision bump does.
    pub fn restore(&self, backup: &Path) {
        self.while_stopped(|data| {
            fs::remove_dir_all(data).unwrap();
            fs::rename(backup, data).unwrap();
        });
    }

    fn while_stopped(&self, work: impl FnOnce(&Path)) {
        let mut process = self.process.lock().unwrap();
        process.signal(Signal::TERM);
        process.await_exit();
        work(&self.folder.join("etcd"));
        *process = Process::spawn(tool("etcd").args(&self.arguments), &self.folder);
        eventually("etcd is healthy", || Endpoint::plain(self.port).get("/health", "").text.contains("true"));
    }
}
