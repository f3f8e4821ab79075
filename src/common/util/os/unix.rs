//! The calls for Linux and macOS.

use std::{
    fs::{DirBuilder, File, Metadata, OpenOptions},
    io,
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    },
    path::Path,
};

use rustix::{
    io::Errno,
    process::{Pid, Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};
use tokio::{
    process::Command,
    signal::unix::{SignalKind, signal},
};

pub type Signal = tokio::signal::unix::Signal;

/// Installs the handlers for SIGTERM and SIGINT, and returns them in that order. SIGHUP is ignored: log rotation
/// sends it, and files are reloaded without it.
pub fn stop_signals() -> io::Result<[Signal; 2]> {
    drop(signal(SignalKind::hangup())?);
    Ok([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?])
}

pub fn open_file_limit() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// Raises the limit on open files as far as it can go, and returns it. The usual soft limit is 1024, and 256 on macOS.
pub fn raise_open_file_limit() -> Option<u64> {
    /// The highest soft limit that every version of macOS accepts, although its hard limit is infinite.
    const MACOS_OPEN_MAX: u64 = 10_240;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(MACOS_OPEN_MAX)), maximum });
    open_file_limit()
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the user and system time of the process.
pub fn cpu_seconds() -> Option<f64> {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    Some(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9)
}

pub fn is_address_family_unsupported(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::AFNOSUPPORT)
}

/// Makes the command lead a process group, which [`kill_process_group`] can end.
pub fn start_process_group(command: &mut Command) {
    command.process_group(0);
}

pub fn kill_process_group(leader: u32) {
    if let Some(group) = Pid::from_raw(leader.cast_signed()) {
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}

/// Returns standard output as a file, without the buffer and the lock of [`io::Stdout`].
pub fn stdout_file() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

/// Opens a file. If the file is created, it gets the permissions `mode`.
pub fn open_with_mode(options: &mut OpenOptions, path: &Path, mode: u32) -> io::Result<File> {
    options.mode(mode).open(path)
}

/// Creates a directory with the permissions `mode` if it is missing, and checks that it is writable.
pub fn prepare_directory(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Returns the device and the inode, which identify a file under any name.
pub fn file_id(metadata: Metadata) -> io::Result<(u64, u64)> {
    Ok((metadata.dev(), metadata.ino()))
}

pub fn is_deleted(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() == 0)
}

/// Returns the size and the free bytes of the volume that holds `path`.
pub fn volume_bytes(path: &Path) -> io::Result<[u64; 2]> {
    let volume = rustix::fs::statvfs(path)?;
    Ok([volume.f_blocks, volume.f_bavail].map(|blocks| blocks.saturating_mul(volume.f_frsize)))
}
