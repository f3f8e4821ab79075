//! Tokens end with their auth provider.

use serde_json::json;

use super::{
    downstream::Downstream,
    pod::{account, install},
    rancher::Rancher,
    running::Sync,
};
use crate::support::*;

#[test]
fn the_tokens_of_a_disabled_or_missing_provider_stop_and_work_again_with_it() {
    let mut rancher = Rancher::start().with_roles();
    let values =
        json!({"clusterId": rancher.id, "directory": false, "downstream": {"kubeconfigSecret": "theirs"}});
    rancher.kubeconfig = account(&install(rancher.cluster.space(), values)).1;
    let space = Space::new();
    let user = rancher.user(&[]);
    let [classic, local, unnamed, missing] = ["genericoidc", "local", "", "github"]
        .map(|provider| rancher.token(&user, json!({"authProvider": provider})));
    let ext = rancher.ext_token(&user, json!({"principal": json!({"provider": "genericoidc"}).to_string()}));
    let sync = Sync::spawn(Sync::command(&rancher, &space).arg("--no-directory"), &space);
    let proxy = Proxy::start(&space, json!({}));
    let statuses =
        || [&classic, &ext, &local, &unnamed, &missing].map(|login| proxy.whoami(&login.token).status);
    space.await_token(&missing.name);
    eventually_eq("only the missing provider's token is refused", statuses, [201, 201, 201, 201, 401]);

    rancher.patch("authconfigs", "genericoidc", json!({"enabled": false}));
    eventually_eq("the provider's tokens are refused", statuses, [401, 401, 201, 201, 401]);
    // Rancher's own mirror does not look at the provider.
    space.cluster.patch(&space.token_path(&classic.name), json!({"enabled": true}));
    eventually("the copy is disabled again", || {
        space.cluster.get(&space.token_path(&classic.name))["enabled"] == false
    });
    sync.await_rest();
    assert!(Sync::once(&rancher, &space, &["--dry-run", "--no-directory"]).ok().contains("writes: 0"));
    let report = Sync::doctor(&rancher, &space, &["--token-name", &classic.name]);
    assert!(format!("{report:?}").contains("auth provider is disabled"), "{report:?}");

    rancher.patch("authconfigs", "genericoidc", json!({"enabled": true}));
    eventually_eq("they work again", statuses, [201, 201, 201, 201, 401]);
}
