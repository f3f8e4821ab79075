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
    match *KUBERNETES_MINOR {
        ..30 => &["--feature-gates=TranslateStreamCloseWebsocketRequests=true"],
        30..33 => &[],
        _ => &["--requestheader-uid-headers=X-Remote-Uid"],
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
