//! Tests of what is planned for each state of the two clusters.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    outcome::{Notes, Plan},
    token::TokenFacts,
    user::UserFacts,
};
use crate::{
    apiserver::client::{Object, Records},
    resources::rancher::{Hash, MANAGED_BY, SERVER_VERSION, SYNC, TOKEN_CREATE, ace::TokenSecret},
    sync::{
        cluster_match::SharedTokenSearch,
        record::Record,
        skip::Skip,
        step::Step,
        view::{Downstream, RancherView, Sides, Table},
    },
};

const ID: &str = "c-1";

/// Both clusters, listed and empty.
struct World(Sides);

impl World {
    fn new() -> Self {
        let downstream = Downstream {
            tokens: listed(),
            secrets: listed(),
            users: listed(),
            settings: listed(),
            ..Downstream::default()
        };
        let rancher =
            RancherView { tokens: listed(), users: listed(), attributes: listed(), ..RancherView::default() };
        Self(Sides::new(&ID.parse().unwrap(), rancher.into_shared(), downstream))
    }

    /// Rancher has the user `u`, with the group `g`.
    fn user(self) -> Self {
        put(&mut self.0.rancher.write().users, "u", json!({}));
        let principals = json!({"p": {"Items": [{"metadata": {"name": "g"}}]}});
        put(&mut self.0.rancher.write().attributes, "u", json!({"GroupPrincipals": principals}));
        self
    }

    /// Rancher has the token `t` of `u`, with these `fields` on top.
    fn token(self, fields: Value) -> Self {
        let hashed = json!({"annotations": {"authn.management.cattle.io/token-hashed": "true"}});
        let usual = json!({"metadata": hashed, "clusterName": ID, "userId": "u", "token": hash()});
        put(&mut self.0.rancher.write().tokens, "t", merged(usual, fields));
        self
    }

    fn token_copy(self, name: &str, owner: Option<&str>, fields: Value) -> Self {
        let usual = json!({"metadata": {"labels": labels(owner)}, "userName": "u", "enabled": true});
        put(&mut self.0.downstream.write().tokens, name, merged(usual, fields));
        self
    }

    fn secret(self, owner: Option<&str>, hash: &str) -> Self {
        let metadata = json!({"metadata": {"labels": labels(owner)}});
        put(&mut self.0.downstream.write().secrets, "t", merged(TokenSecret::encode(hash), metadata));
        self
    }

    fn user_copy(self, owner: Option<&str>, groups: &[&str]) -> Self {
        let fields = json!({"metadata": {"labels": labels(owner)}, "enabled": true, "groups": groups});
        put(&mut self.0.downstream.write().users, "u", fields);
        self
    }

    fn proven(self) -> Self {
        self.0.downstream.write().shared_token = Arc::new(SharedTokenSearch::found());
        self
    }

    fn version(self, value: &str) -> Self {
        self.0.rancher.write().version = listed();
        put(&mut self.0.rancher.write().version, SERVER_VERSION, json!({"value": value}));
        self
    }

    fn token_plan(&self, hash_is_right: bool) -> Plan {
        TokenFacts::from_view(&self.0.view(), "t", true).plan(hash_is_right)
    }

    fn user_steps(&self, on: bool) -> String {
        steps(&UserFacts::from_view(&self.0.view(), "u", on).plan(&mut Notes::default()))
    }
}

fn listed<R: Record>() -> Table<R> {
    Records::default().into()
}

fn hash() -> String {
    Hash::encode_sha3_with(b"salt", "secret")
}

fn labels(owner: Option<&str>) -> Value {
    owner.map_or(json!({}), |owner| json!({MANAGED_BY: owner}))
}

fn merged(mut usual: Value, fields: Value) -> Value {
    usual.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    usual
}

fn put<R: Record>(table: &mut Table<R>, name: &str, fields: Value) {
    table.set(name, R::read(&Object::named(name, fields), Some(&ID.parse().unwrap())).map(Arc::new));
}

fn steps(plan: &Plan) -> String {
    plan.steps.iter().map(Step::to_string).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_new_token_gets_its_secret_first_and_a_current_one_nothing() {
    let world = World::new().user().token(json!({}));
    assert_eq!(steps(&world.token_plan(false)), "create Secret t, create ClusterAuthToken t");
    let world = world.token_copy("t", Some(SYNC), json!({})).secret(Some(SYNC), &hash());
    assert_eq!(steps(&world.token_plan(true)), "");
}

#[test]
fn disabling_does_not_wait_for_the_secret() {
    let world = World::new().user().token(json!({"enabled": false})).token_copy("t", Some(SYNC), json!({}));
    assert_eq!(steps(&world.token_plan(false)), "update ClusterAuthToken t, create Secret t");
}

#[test]
fn a_token_that_passes_to_another_user_is_deleted_before_its_secret_changes() {
    let world =
        World::new().user().token(json!({})).token_copy("t", Some(SYNC), json!({"userName": "other"}));
    let plan = world.secret(Some(SYNC), &Hash::encode_sha3("old")).token_plan(false);
    assert_eq!(steps(&plan), "delete ClusterAuthToken t, update Secret t, create ClusterAuthToken t");
}

#[test]
fn only_what_sync_labelled_is_deleted() {
    for (owner, expected) in [
        (Some(SYNC), "delete ClusterAuthToken t, delete Secret t"),
        (Some(TOKEN_CREATE), ""),
        (Some("helm"), ""),
        (None, ""),
    ] {
        let world = World::new().token_copy("t", owner, json!({})).secret(owner, &hash());
        assert_eq!(steps(&world.token_plan(false)), expected, "{owner:?}");
    }
}

#[test]
fn ranchers_copies_are_deleted_or_rekeyed_only_on_evidence() {
    let left = || {
        let labelled = json!({"metadata": {"labels": {"cattle.io/creator": "norman"}}});
        World::new().token_copy("t", None, labelled).secret(None, &Hash::encode_sha3("other"))
    };
    assert_eq!(steps(&left().token_plan(false)), "");
    assert_eq!(steps(&left().proven().token_plan(false)), "delete ClusterAuthToken t, delete Secret t");
    assert_eq!(steps(&World::new().token_copy("t", None, json!({})).proven().token_plan(false)), "");

    let namesake = || left().user().token(json!({}));
    let plan = namesake().token_plan(false);
    assert_eq!((steps(&plan).as_str(), plan.skip), ("", Some(Skip::Unproven)));
    assert_eq!(steps(&namesake().proven().token_plan(false)), "update Secret t, adopt ClusterAuthToken t");
}

#[test]
fn a_hash_is_moved_only_for_a_rancher_that_could_not_find_it() {
    for (version, when_new, when_in_a_secret) in [
        ("v2.12.12", "create ClusterAuthToken t", "update ClusterAuthToken t"),
        ("v2.13.0", "create Secret t, create ClusterAuthToken t", ""),
        ("dev", "create Secret t, create ClusterAuthToken t", ""),
    ] {
        let world = || World::new().user().token(json!({})).version(version);
        assert_eq!(steps(&world().token_plan(false)), when_new, "{version}");
        let in_a_secret =
            world().token_copy("t", Some(SYNC), json!({"hash": ""})).secret(Some(SYNC), &hash());
        assert_eq!(steps(&in_a_secret.token_plan(true)), when_in_a_secret, "{version}");
        let inline = world().token_copy("t", Some(SYNC), json!({"hash": hash()}));
        assert_eq!(steps(&inline.token_plan(true)), "", "{version}");
    }
}

#[test]
fn somebody_elses_objects_are_in_the_way_and_are_not_written() {
    let world = || World::new().user().token(json!({}));
    for (world, skip) in [
        (world().token_copy("t", Some(TOKEN_CREATE), json!({})), Skip::TokenInTheWay),
        (world().token_copy("t", None, json!({"userName": "other"})), Skip::TokenInTheWay),
        (world().secret(None, "a password"), Skip::SecretInTheWay),
        (world().user_copy(Some("helm"), &["g", "more"]), Skip::UserInTheWay),
    ] {
        let plan = world.token_plan(false);
        assert_eq!((steps(&plan).as_str(), plan.skip), ("", Some(skip)));
    }
}

#[test]
fn a_user_comes_with_a_token_and_goes_with_the_last() {
    assert_eq!(World::new().user().user_steps(true), "");
    let with_token = World::new().user().token(json!({}));
    assert_eq!(with_token.user_steps(true), "create ClusterUserAttribute u");
    assert_eq!(with_token.user_copy(None, &["g"]).user_steps(true), "adopt ClusterUserAttribute u");
    assert_eq!(
        World::new().user().user_copy(Some(SYNC), &["g"]).user_steps(true),
        "delete ClusterUserAttribute u"
    );
    assert_eq!(World::new().user().user_copy(None, &["g"]).user_steps(true), "");
}

#[test]
fn a_user_whom_other_tokens_need_has_the_fate_that_keeps_nobody_in_wrongly() {
    let local = &[Some(TOKEN_CREATE)][..];
    let foreign = &[None][..];
    let both = &[Some(TOKEN_CREATE), None][..];
    // For a user whom Rancher knows, one whom it does not, and with ACE off.
    for (owners, expected) in [
        (local, ["update", "", ""]),
        (foreign, ["update", "delete", ""]),
        (both, ["update", "update", ""]),
        (&[], ["delete", "delete", "delete"]),
    ] {
        let verb = |mut world: World, on| {
            for (number, owner) in owners.iter().enumerate() {
                world = world.token_copy(&format!("other-{number}"), *owner, json!({}));
            }
            world.user_copy(Some(SYNC), &["stale"]).user_steps(on).split(' ').next().unwrap().to_owned()
        };
        let verbs =
            [verb(World::new().user(), true), verb(World::new(), true), verb(World::new().user(), false)];
        assert_eq!(verbs, expected, "{owners:?}");
    }
}
