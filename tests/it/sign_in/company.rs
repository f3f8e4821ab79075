//! Rancher in an apiserver of its own, a downstream cluster in another, and an identity provider.

use serde_json::{Value, json};

use crate::{
    jwt::{issuer::Issuer, setup::write_file},
    support::{Proxy, Space, eventually, eventually_eq, merge},
    sync::rancher::Rancher,
};

pub const OPS: &str = "genericoidc_group://ops";
pub const DEV: &str = "genericoidc_group://dev";

pub struct Company {
    pub rancher: Rancher,
    pub space: Space,
    pub issuer: Issuer,
}

impl Company {
    pub fn start() -> Self {
        let space = Space::new();
        Self { rancher: Rancher::start().with_roles(), issuer: Issuer::start(&space.cluster.ca), space }
    }

    pub fn proxy(&self, more: Value) -> Proxy {
        let mut settings = settings(&self.space, &self.issuer);
        merge(&mut settings, more);
        Proxy::start(&self.space, settings)
    }

    pub fn jwt(&self, subject: &str, groups: &[&str]) -> String {
        self.issuer.sign(json!({"sub": subject, "groups": groups}))
    }
}

/// The settings of a proxy for which `issuer` speaks for `genericoidc`.
pub fn settings(space: &Space, issuer: &Issuer) -> Value {
    let mappings = json!({
        "username": {"claim": "sub", "prefix": "genericoidc_user://"},
        "groups": {"claim": "groups", "prefix": "genericoidc_group://"},
    });
    let file = write_file(space, &[issuer.entry(json!({"claimMappings": mappings}))]);
    json!({"authentication": {"configFile": file, "rancherIssuers": [{"url": issuer.url, "provider": "genericoidc"}]}})
}

/// An entry of `rancherIssuers` that needs no JWT file.
pub fn short_form(space: &Space, issuer: &Issuer, provider: &str) -> Value {
    json!({"url": issuer.url, "provider": provider, "audiences": ["ace"], "certificateAuthority": space.cluster.ca.pem()})
}

/// The path of one of our own resources, such as `aceusers/x`.
pub fn own(space: &Space, rest: &str) -> String {
    format!("/apis/ace-proxy.internal/v1/namespaces/{}/{rest}", space.name)
}

/// Writes a directory by hand: these providers are open to all, and each of `people` is a member.
pub fn write_directory(space: &Space, providers: &[&str], people: &[(&str, Value)]) {
    let create = |kind: &str, plural, name: &str, spec| {
        let object = json!({"apiVersion": "ace-proxy.internal/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        eventually("the CRD is served", || space.cluster.exists(&own(space, plural)));
        space.cluster.post(&own(space, plural), object);
    };
    let open = providers.iter().map(|provider| (provider.to_string(), json!({"accessMode": "unrestricted"})));
    create("AceAccess", "aceaccesses", "rancher", json!({"providers": Value::from_iter(open)}));
    for (name, fields) in people {
        let mut spec = json!({"enabled": true, "member": true});
        merge(&mut spec, fields.clone());
        create("AceUser", "aceusers", name, spec);
    }
}

#[track_caller]
pub fn await_user(proxy: &Proxy, jwt: &str, user: &str) {
    let seen = || proxy.whoami(jwt).json()["status"]["userInfo"]["username"].clone();
    eventually_eq("they are their Rancher user", seen, user);
}

#[track_caller]
pub fn await_refusal(proxy: &Proxy, jwt: &str, status: u16, cause: &str) {
    let other_answer =
        || Some(proxy.whoami(jwt).text).filter(|text| !text.replace("\\\"", "\"").contains(cause));
    eventually_eq(&format!("they are refused with {cause:?}"), other_answer, None);
    proxy.whoami(jwt).assert_refusal(status, cause);
}
