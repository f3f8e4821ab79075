//! Events that reach an apiserver's watch cache after the progress report that covers them, or never.

use serde_json::{Value, json};

use crate::{
    jwt::issuer::Issuer,
    sign_in::company::{await_refusal, await_user, own, settings, write_directory},
    support::*,
    sync::{downstream::Downstream, rancher::Rancher, running::Sync},
};

/// A namespace, and an apiserver for it whose events can be held back.
struct Scene {
    space: Space,
    apiservers: Balanced,
}

impl Scene {
    fn start() -> Self {
        let cluster = Cluster::start_with_etcd(&[report_progress()], &[]);
        cluster.define_ace();
        Self { space: cluster.space(), apiservers: Balanced::start(&cluster, 1) }
    }

    fn events(&self) -> &LateEvents {
        &self.apiservers.members[0].events
    }

    fn proxy(&self, mut settings: Value) -> Proxy {
        merge(&mut settings, self.apiservers.as_upstream());
        merge(&mut settings, json!({"limits": {"maxCacheAge": "12s"}}));
        Proxy::start(&self.space, settings)
    }

    /// Makes a change, and waits until the event that contains `pattern` is held.
    fn holding(&self, pattern: &str, change: impl FnOnce()) {
        let before = self.events().held();
        self.events().hold(pattern);
        change();
        eventually("the event is held", || self.events().held() > before);
    }
}

#[test]
fn a_lock_that_the_first_list_just_missed_still_applies() {
    let scene = Scene::start();
    let login = scene.space.login();
    // This one installs the CRDs, and has the apiserver start its watch caches.
    drop(scene.proxy(json!({})));
    scene.holding("acelocks/", || {
        run(scene.space.ace_proxy().args(["lock", "create", "--user", &login.user]), "").ok();
    });
    let proxy = scene.proxy(json!({}));
    scene.events().release();
    proxy.await_status(&login.token, 403);
}

#[test]
fn an_event_that_comes_after_its_watch_has_ended_reaches_a_large_collection_without_a_list() {
    const TOKENS: usize = 1002;
    let scene = Scene::start();
    let space = &scene.space;
    for number in 0..TOKENS {
        space.add_token_object(&format!("token-{number}"), "u-none", json!({}));
    }
    let member = Apiserver::at(&space.cluster, scene.apiservers.members[0].port).into();
    let front = StandIn::https(&space.cluster.server, move |head| {
        Answer::Forward(std::sync::Arc::clone(&member), head.uri.to_string())
    });
    let mut settings = front.as_upstream(&space.cluster);
    settings["limits"] = json!({"maxCacheAge": "20s"});
    let proxy = Proxy::start(space, settings);
    let watches = || front.seen("clusterauthtokens?&watch").len();
    let pages = || front.seen("clusterauthtokens?&limit=1000").len();
    eventually("the census after the list is over", || watches() >= 3);

    let (watches_before, pages_before) = (watches(), pages());
    // A change, unlike a deletion, leaves the count of objects as it is.
    let fields = json!({"hash": sha3_hash("secret"), "userName": "u-late"});
    space.add_user("u-late", json!({}));
    scene.holding("/token-7", || drop(space.cluster.patch(&space.token_path("token-7"), fields)));
    scene.holding("/token-8", || drop(space.cluster.delete(&space.token_path("token-8"))));
    eventually("the next watch has begun", || watches() > watches_before);
    scene.events().release();
    proxy.await_metric(r#"cache_objects{resource="clusterauthtokens"}"#, (TOKENS - 1) as f64);
    assert_eq!(proxy.whoami("token-7:secret").status, 201);
    assert_eq!(
        (pages(), proxy.admin.metric(r#"ace_proxy_cache_lookups_total{result="found"}"#)),
        (pages_before, None)
    );
}

#[test]
fn a_lost_change_to_a_token_or_user_in_use_applies_ends_open_streams_and_outlasts_a_new_list() {
    let scene = Scene::start();
    let space = &scene.space;
    let [kept, deleted, unkeyed, dismissed, streaming] = [(); 5].map(|()| space.login());
    space.cluster.grant(&streaming.user, json!("cluster-admin"));
    let proxy = scene.proxy(json!({}));
    let watch = proxy.open(&space.watch(), &streaming.token);
    let off = || json!({"enabled": false});
    scene.holding(&deleted.name, || drop(space.cluster.delete(&space.token_path(&deleted.name))));
    scene.holding(&unkeyed.name, || drop(space.cluster.delete(&space.secret_path(&unkeyed.name))));
    for user in [&dismissed.user, &streaming.user] {
        let key = format!("clusteruserattributes/{}/{user}", space.name);
        scene.holding(&key, || drop(space.cluster.patch(&space.user_path(user), off())));
    }
    scene.events().lose();

    assert!(watch.await_end().contains("is disabled"));
    let revoked = [&deleted, &unkeyed, &dismissed];
    for login in revoked {
        proxy.await_status(&login.token, 401);
    }
    let lists = || proxy.process.log().matches("loaded the cache").count();
    let before = lists();
    scene.apiservers.balancer.cut();
    eventually("everything is listed again", || lists() >= before + 4);
    assert_eq!(revoked.map(|login| proxy.whoami(&login.token).status), [401; 3]);

    space.cluster.patch(&space.user_path(&dismissed.user), json!({"enabled": true}));
    for login in [&dismissed, &kept] {
        proxy.await_status(&login.token, 201);
    }
}

#[test]
fn a_lost_change_to_somebody_who_is_signed_in_applies() {
    let scene = Scene::start();
    let space = &scene.space;
    let issuer = Issuer::start(&space.cluster.ca);
    let proxy = scene.proxy(settings(space, &issuer));
    write_directory(space, &["genericoidc"], &[("u-ann", json!({"principals": ["genericoidc_user://ann"]}))]);
    let jwt = issuer.sign(json!({"sub": "ann"}));
    await_user(&proxy, &jwt, "u-ann");
    let disabled = json!({"spec": {"enabled": false}});
    scene.holding("/u-ann", || drop(space.cluster.patch(&own(space, "aceusers/u-ann"), disabled)));
    scene.events().lose();
    await_refusal(&proxy, &jwt, 401, "is disabled in Rancher");
}

#[test]
fn sync_passes_on_a_revocation_that_is_late_in_rancher_and_one_that_is_lost_there() {
    let mut rancher = Rancher::start();
    let apiservers = Balanced::start(&rancher.cluster, 1);
    let events = &apiservers.members[0].events;
    rancher.kubeconfig = apiservers.kubeconfig();
    let space = Space::new();
    let [late, lost] = [(); 2].map(|()| rancher.login());
    let first = Sync::start(&rancher, &space);
    space.await_token(&late.name);
    drop(first);

    events.hold(&late.name);
    rancher.delete("tokens", &late.name);
    eventually("the event is held", || events.held() > 0);
    let _sync = Sync::start(&rancher, &space);
    events.release();
    space.await_removal(&late.name);

    events.hold(&lost.user);
    rancher.patch("users", &lost.user, json!({"enabled": false}));
    eventually("the event is held", || events.held() > 0);
    events.lose();
    Proxy::start(&space, json!({})).await_status(&lost.token, 401);
}
