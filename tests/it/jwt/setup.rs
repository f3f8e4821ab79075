//! Authentication files, and proxies that trust them.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Proxy, Space, replace_file, unique};

pub fn document(entries: &[Value]) -> String {
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": entries})
        .to_string()
}

pub fn write_file(space: &Space, entries: &[Value]) -> PathBuf {
    let path = space.cluster.folder().join(unique("authentication"));
    replace_file(&path, document(entries));
    path
}

/// A proxy that trusts `entries`, and the file that says so.
pub fn start(space: &Space, entries: &[Value]) -> (Proxy, PathBuf) {
    let file = write_file(space, entries);
    (Proxy::start(space, json!({"authentication": {"configFile": file}})), file)
}

/// `base` with the fields of `more` laid over it.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn by_subject() -> Value {
    json!({"claimMappings": {
        "username": {"claim": "sub", "prefix": "oidc:"},
        "groups": {"claim": "groups", "prefix": "oidc:"},
    }})
}

pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
