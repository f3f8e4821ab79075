//! Real control planes on loopback, and ace-proxy as a black box in front of them.

mod client;
mod cluster;
mod pki;
mod process;
mod proxy;
mod relay;
mod space;
mod stand_in;
mod stream;

use std::{
    fmt::Debug,
    fs,
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};

pub use self::{
    client::{Endpoint, Reply, WHOAMI},
    cluster::{CRDS, Cluster},
    pki::{Authority, Pair},
    process::{Finished, Process, ace_proxy, free_port, run},
    proxy::Proxy,
    relay::Relay,
    space::{Login, Space, sha3_hash},
    stand_in::{Answer, StandIn, TUNNEL_TAIL_BYTES, is_watch},
    stream::{Raw, Stream, bearer},
};

/// Generous, because it only bounds a failure: no test asserts how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    eventually_eq(what, &mut condition, true);
}

/// Polls until `observe` gives `expected`; a failure shows the last thing it gave.
#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(
    what: &str,
    mut observe: impl FnMut() -> T,
    expected: U,
) {
    let start = Instant::now();
    loop {
        let seen = observe();
        if seen == expected {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}; wanted {expected:?}, last saw {seen:?}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// A name that no other test in this process has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Writes a file in one step, as a careful operator does.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) {
    let draft = path.with_added_extension(unique("new"));
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}

/// An RFC 3339 time, in whole seconds from now.
pub fn stamp(seconds_from_now: i64) -> String {
    jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + seconds_from_now).unwrap().to_string()
}

/// `pem` as Rancher writes it inside the quotes of `certificate-authority-data`.
pub fn wrapped_base64(pem: &str) -> String {
    let encoded = STANDARD.encode(pem);
    encoded.as_bytes().chunks(60).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\\\n      ")
}
