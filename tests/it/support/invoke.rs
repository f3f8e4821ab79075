//! Running a command, and looking at what it did.

use serde_json::Value;

use super::{
    process::{Finished, run},
    space::Space,
};

pub fn ace(space: &Space, args: &[&str]) -> Finished {
    run(space.ace_proxy().args(args), "")
}

/// Runs `token create`, and returns the new token's `NAME` and `SECRET`.
#[track_caller]
pub fn create(space: &Space, args: &[&str]) -> (String, String) {
    let line = ace(space, &[&["token", "create"], args].concat()).ok();
    let (name, secret) = line.strip_suffix('\n').unwrap().split_once(':').unwrap();
    (name.into(), secret.into())
}

/// The namespace's Secrets, tokens and users, in that order.
pub fn stored(space: &Space) -> Vec<Value> {
    let lists =
        [space.core("secrets"), space.cattle("clusterauthtokens"), space.cattle("clusteruserattributes")];
    lists
        .iter()
        .flat_map(|path| space.cluster.get(path)["items"].as_array().cloned().unwrap_or_default())
        .collect()
}

#[track_caller]
pub fn assert_fails(finished: &Finished, code: i32, cause: &str) {
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(code), ""), "{finished:#?}");
    assert!(finished.stderr.contains(cause), "no {cause:?} in {finished:#?}");
}
