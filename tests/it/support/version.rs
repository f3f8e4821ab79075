//! What differs between the versions of kube-apiserver that the tests run on.

use std::sync::LazyLock;

use serde_json::Value;

use super::process::{run, tool};

/// The 34 of kube-apiserver 1.34.
static KUBERNETES_MINOR: LazyLock<u32> = LazyLock::new(|| {
    let version = run(tool("kube-apiserver").arg("--version"), "").ok();
    version.split('.').nth(1).unwrap().parse().unwrap()
});

/// The flags that only this version takes, or needs.
pub(super) fn flags_of_version() -> &'static [&'static str] {
    // conda-forge's builds, up to 1.34, come with etcd 3.4. There a watch without a resourceVersion would time out.
    const NO_WATCH_LIST: &str = "--feature-gates=WatchList=false";
    const UID_HEADER: &str = "--requestheader-uid-headers=X-Remote-Uid";
    match *KUBERNETES_MINOR {
        ..30 => &[NO_WATCH_LIST, "--feature-gates=TranslateStreamCloseWebsocketRequests=true"],
        30..33 => &[NO_WATCH_LIST],
        33..35 => &[NO_WATCH_LIST, UID_HEADER],
        _ => &[UID_HEADER],
    }
}

/// The flag with which etcd tells quiet watches of its progress, as it does on request from 3.4.31 and 3.5.13.
pub fn report_progress() -> &'static str {
    let help = run(tool("etcd").arg("--help"), "");
    if (help.stdout + &help.stderr).contains(" --watch-progress-notify-interval") {
        "--watch-progress-notify-interval=200ms"
    } else {
        "--experimental-watch-progress-notify-interval=200ms"
    }
}

/// What to add to the query of a watch so that a version that gzips watches does.
pub fn compressible_watch() -> &'static str {
    match *KUBERNETES_MINOR {
        ..35 => "",
        _ => "&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true",
    }
}

/// The `userInfo` of a certificate's holder, without what this version does not take from a certificate.
pub fn comparable(mut user: Value) -> Value {
    for (field, since) in [("extra", 32), ("uid", 33)] {
        if *KUBERNETES_MINOR < since {
            user.as_object_mut().unwrap().remove(field);
        }
    }
    user
}

/// Returns whether this version enables constrained impersonation.
pub fn has_constrained_impersonation() -> bool {
    *KUBERNETES_MINOR >= 36
}

/// Returns the flags with which an apiserver of this version impersonates as 1.35 does.
pub fn without_constrained_impersonation() -> &'static [&'static str] {
    if has_constrained_impersonation() { &["--feature-gates=ConstrainedImpersonation=false"] } else { &[] }
}
