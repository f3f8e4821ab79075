//! The calls for Windows. The functions are described in `unix.rs`.

use std::{
    env,
    fs::{File, Metadata, OpenOptions},
    io,
    path::Path,
};

use tokio::{process::Command, signal::windows::CtrlC};

pub type Signal = CtrlC;

fn only_on_linux<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "ace-proxy's servers run only on Linux"))
}

pub fn stop_signals() -> io::Result<[Signal; 2]> {
    only_on_linux()
}

/// Returns `None`, because Windows has no such limit on sockets.
pub fn open_file_limit() -> Option<u64> {
    None
}

pub fn raise_open_file_limit() -> Option<u64> {
    None
}

pub fn hostname() -> String {
    env::var("COMPUTERNAME").unwrap_or_default()
}

pub fn cpu_seconds() -> Option<f64> {
    None
}

pub fn is_address_family_unsupported(error: &io::Error) -> bool {
    const WSAEAFNOSUPPORT: i32 = 10047;
    error.raw_os_error() == Some(WSAEAFNOSUPPORT)
}

/// Does nothing. A Windows process group cannot be killed, so only the command's own process is.
pub fn start_process_group(_: &mut Command) {}

pub fn kill_process_group(_: u32) {}

pub fn stdout_file() -> io::Result<File> {
    only_on_linux()
}

pub fn open_with_mode(_: &mut OpenOptions, _: &Path, _: u32) -> io::Result<File> {
    only_on_linux()
}

pub fn prepare_directory(_: &Path, _: u32) -> io::Result<()> {
    only_on_linux()
}

pub fn write_all_at(_: &File, _: &[u8], _: u64) -> io::Result<()> {
    only_on_linux()
}

pub fn file_id(_: Metadata) -> io::Result<(u64, u64)> {
    only_on_linux()
}

pub fn is_deleted(_: &File) -> io::Result<bool> {
    only_on_linux()
}

pub fn volume_bytes(_: &Path) -> io::Result<[u64; 2]> {
    only_on_linux()
}
