//! The warning about a token that will expire, and the metrics of local tokens.

use serde_json::json;

use crate::support::{invoke::ace, *};

#[test]
fn kubectl_warns_once_in_a_tokens_last_three_days() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let [soon, later] =
        [71, 73].map(|hours| space.login_with(json!({}), json!({"expiresAt": stamp(hours * 3600)})));
    eventually_eq(
        "both are cached",
        || proxy.admin.metric("ace_proxy_cache_objects{resource=\"clusterauthtokens\"}"),
        Some(2.0),
    );
    let warnings = |login: &Login| {
        run(proxy.kubectl(&login.token).args(["auth", "whoami"]), "").stderr.matches("expires at").count()
    };
    assert_eq!([&soon, &soon, &later].map(warnings), [1, 0, 0]);
}

#[test]
fn every_use_of_a_local_token_is_counted_and_a_long_lived_ones_expiry_is_exported() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let create = |args: &[&str]| ace(&space, &[&["token", "create"], args].concat()).ok().trim().to_owned();
    let tokens = [
        create(&["--user=a", "--ttl=30d"]),
        create(&["--user=b"]),
        create(&["--user=ace-proxy-probe", "--group=admins"]),
        space.login().token,
    ];
    for token in &tokens {
        let reply = proxy.whoami(token);
        assert!(reply.status == 201 && !reply.headers.contains_key("warning"), "{reply:?}");
    }
    proxy.await_metric("local_token_uses_total", 3.0);
    let is_exported = |token: &String| {
        let name = token.split(':').next().unwrap();
        proxy
            .admin
            .metric(&format!("ace_proxy_local_token_expiry_timestamp_seconds{{token=\"{name}\"}}"))
            .is_some()
    };
    eventually_eq(
        "one expiry is exported",
        || tokens.each_ref().map(is_exported),
        [true, false, false, false],
    );
}
