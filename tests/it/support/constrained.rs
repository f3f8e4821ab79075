//! Running the tests with constrained impersonation, on the versions of Kubernetes that have it.

use serde_json::{Value, json};

const DOMAIN: &str = "ace-proxy.internal/";
const OWN_KEYS: [&str; 4] = ["principalid", "username", "requesttokenid", "impersonator"];
/// The other extras that the tests' callers have.
const OTHER_KEYS: [&str; 2] = ["authentication.kubernetes.io/credential-id", "example.org/Scope"];

/// Returns rules that allow everything except the legacy impersonation of any extra.
pub(super) fn rules_of_the_proxy() -> Value {
    let verbs = "get list watch create update patch delete deletecollection escalate bind proxy post put head options ";
    let verbs: Vec<_> =
        verbs.split(' ').flat_map(|verb| [verb.into(), format!("impersonate-on:user-info:{verb}")]).collect();
    let extras = OWN_KEYS.into_iter().chain(OTHER_KEYS).map(|key| format!("userextras/{key}"));
    let legacy: Vec<_> =
        extras.chain(["users", "groups", "serviceaccounts", "uids"].map(Into::into)).collect();
    json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": verbs},
        {"nonResourceURLs": ["*"], "verbs": verbs},
        {"apiGroups": ["*"], "resources": legacy, "verbs": ["impersonate"]},
        {"apiGroups": ["authentication.k8s.io"], "resources": ["*"], "verbs": ["impersonate:user-info"]},
    ])
}

/// Returns a `UserInfo` with the extra keys that it would have in the legacy mode, so that a test can expect the
/// same user in both modes. The tests in `serve::constrained` check the real keys.
pub fn with_plain_keys(mut user: Value) -> Value {
    let Some(fields) = user.as_object_mut() else { return user };
    let Some(Value::Object(mut extra)) = fields.remove("extra") else { return user };
    extra.remove(&format!("{DOMAIN}constrained"));
    let renamed = extra.into_iter().map(|(key, values)| (key.trim_start_matches(DOMAIN).to_owned(), values));
    let extra: serde_json::Map<_, _> = renamed.collect();
    if !extra.is_empty() {
        fields.insert("extra".into(), extra.into());
    }
    user
}
