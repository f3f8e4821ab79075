//! Logging to standard error.

use std::io::{self, IsTerminal};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt, prelude::*};

const MAX_QUEUED_LINES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// Starts logging. `default_level` applies if `RUST_LOG` is not set. Dropping the guard flushes the log.
pub fn init(format: LogFormat, default_level: &str) -> WorkerGuard {
    // A separate thread writes the log, so that a stalled reader loses log lines instead of blocking
    // requests.
    let (stderr, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).finish(io::stderr());
    let asked = std::env::var("RUST_LOG").ok().filter(|directives| !directives.trim().is_empty());
    let levels = EnvFilter::builder().parse_lossy(asked.as_deref().unwrap_or(default_level));
    // Libraries such as h2 log headers and bodies, which hold secrets. No value of RUST_LOG may enable their
    // logs.
    let ours = filter_fn(|metadata| metadata.target().starts_with(env!("CARGO_CRATE_NAME")));
    let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(levels).with(ours);
    match format {
        LogFormat::Text => registry.with(lines.with_ansi(io::stderr().is_terminal())).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
    guard
}
