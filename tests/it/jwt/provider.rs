//! A whole login at an OpenID provider that is not ours: npm's `oidc-provider`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use reqwest::{Url, blocking::RequestBuilder};
use serde_json::json;

use super::{recipes, setup::start};
use crate::support::{Endpoint, Process, Reply, Space, eventually, eventually_eq, free_port, run};

const CALLBACK: &str = "http://127.0.0.1/callback";

/// Installs what the lock file names, unless an earlier run has.
fn install() -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/oidc-provider");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("oidc-provider");
    fs::create_dir_all(&folder).unwrap();
    for name in ["package.json", "package-lock.json", "provider.js"] {
        fs::copy(source.join(name), folder.join(name)).unwrap();
    }
    let lock = fs::read(folder.join("package-lock.json")).unwrap();
    let installed = folder.join("node_modules/.installed");
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        run(
            Command::new("npm")
                .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
                .current_dir(&folder),
            "",
        )
        .ok();
        fs::write(installed, lock).unwrap();
    }
    folder
}

struct Browser<'a> {
    provider: &'a Endpoint,
    cookies: BTreeMap<String, String>,
}

impl Browser<'_> {
    /// Sends a request that is answered with a redirect, and gives its target.
    fn follow(&mut self, request: RequestBuilder) -> String {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = Reply::of(request.header("cookie", cookies.join("; ")));
        assert_eq!(reply.status, 303, "{reply:?}");
        for cookie in reply.headers.get_all("set-cookie") {
            let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.into(), value.into());
        }
        reply.headers["location"].to_str().unwrap().trim_start_matches(&self.provider.url).into()
    }
}

/// Runs the authorization code flow, through the provider's login and consent pages. Gives the ID token.
fn log_in(provider: &Endpoint, name: &str) -> String {
    let mut browser = Browser { provider, cookies: BTreeMap::new() };
    let mut next = browser.follow(provider.request("GET", "/auth", "").query(&[
        ("client_id", "ace-CLUSTER_ID"),
        ("response_type", "code"),
        ("scope", "openid email groups"),
        ("redirect_uri", CALLBACK),
    ]));
    for prompt in ["login", "consent"] {
        next =
            browser.follow(provider.request("POST", &next, "").form(&[("prompt", prompt), ("login", name)]));
        next = browser.follow(provider.request("GET", &next, ""));
    }
    let callback = Url::parse(&next).unwrap();
    let (_, code) = callback.query_pairs().find(|(name, _)| name == "code").unwrap();
    let grant = [("grant_type", "authorization_code"), ("code", &code), ("redirect_uri", CALLBACK)];
    let reply = Reply::of(
        provider.request("POST", "/token", "").basic_auth("ace-CLUSTER_ID", Some("test")).form(&grant),
    );
    reply.json()["id_token"].as_str().unwrap().into()
}

#[test]
fn a_real_providers_tokens_work_with_kubectl_and_across_a_change_of_keys() {
    let space = Space::new();
    let port = free_port();
    let folder = install();
    let ca = &space.cluster.ca;
    let provider = Endpoint::http1(port, space.cluster.ca.client_config(None));
    let launch = || {
        let pair = ca.issue("provider");
        let mut node = Command::new("node");
        node.arg(folder.join("provider.js")).arg(port.to_string()).args([pair.cert, pair.key]);
        let process = Process::spawn(&mut node, space.cluster.folder());
        eventually("the provider answers", || provider.get("/jwks", "").status == 200);
        process
    };
    let process = launch();
    let mut entry = recipes::entry("Dex");
    entry["issuer"]["url"] = json!(provider.url);
    entry["issuer"]["certificateAuthority"] = json!(ca.pem());
    let (proxy, _) = start(&space, &[entry]);

    let token = log_in(&provider, "someone");
    let shown = run(proxy.kubectl(&token).args(["auth", "whoami"]), "").ok();
    assert!(shown.contains("dex:someone@example.com") && shown.contains("dex:ops"), "{shown}");
    proxy.whoami(&log_in(&provider, "unverified")).assert_refusal(401, "email address is not verified");

    drop(process);
    let _process = launch();
    let renewed = log_in(&provider, "someone");
    eventually_eq("the new key is fetched", || proxy.whoami(&renewed).status, 201);
    proxy.whoami(&token).assert_refusal(401, "does not publish");
}
