//! Logs on stderr.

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

/// Starts logging. `default_level` applies where `RUST_LOG` is not set. Dropping the guard writes the last
/// lines.
pub fn init(format: LogFormat, default_level: &str) -> WorkerGuard {
    // A thread of its own, so that a stalled reader costs log lines and not requests.
    let (stderr, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).finish(io::stderr());
    let asked = std::env::var("RUST_LOG").ok().filter(|directives| !directives.trim().is_empty());
    let levels = EnvFilter::builder().parse_lossy(asked.as_deref().unwrap_or(default_level));
    // kube logs whole response bodies, and h2 headers. No value of RUST_LOG may let those through.
    let ours = filter_fn(|metadata| metadata.target().starts_with(env!("CARGO_CRATE_NAME")));
    let lines = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(levels).with(ours);
    match format {
        LogFormat::Text => registry.with(lines.with_ansi(io::stderr().is_terminal())).init(),
        LogFormat::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
    guard
}
