//! The calls that differ between operating systems.
//!
//! The servers run only on Linux. The other commands also run on macOS and Windows, where the calls that only a
//! server makes fail as unsupported.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use self::unix::*;
#[cfg(windows)]
pub use self::windows::*;
