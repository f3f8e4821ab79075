//! The proxy's own Azure identity. Every test names a loopback stand-in: none may reach Azure's addresses.

use std::{
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use http::request::Parts;
use serde_json::{Value, json};

use crate::support::{
    Answer, Cluster, Pair, Proxy, Space, StandIn, ace_proxy, config_findings, eventually, replace_file,
    unique,
};

const AKS: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

/// A stand-in for Azure's token endpoint, which gives one answer until it is told another.
struct TokenService {
    server: StandIn,
    answer: Arc<Mutex<Answer>>,
}

impl TokenService {
    fn start(tls: Option<&Pair>, first: Answer) -> Self {
        let answer = Arc::new(Mutex::new(first));
        let current = answer.clone();
        let decide = move |_: &Parts| current.lock().unwrap().clone();
        let server = match tls {
            Some(pair) => StandIn::https(pair, decide),
            None => StandIn::plain(decide),
        };
        Self { server, answer }
    }

    fn answer(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    fn await_more_requests(&self, more: usize) {
        let wanted = self.server.requests().len() + more;
        eventually("Azure is asked again", || self.server.requests().len() >= wanted);
    }

    /// The proxy's settings, with `azure` pointed here.
    fn settings(&self, space: &Space, mut azure: Value) -> Value {
        azure["endpoint"] = json!(self.server.url);
        upstream(space, azure)
    }
}

fn upstream(space: &Space, azure: Value) -> Value {
    json!({"upstream": {"kubeconfig": space.cluster.kubeconfig(space.cluster.port, json!({})), "azure": azure}})
}

fn token(seconds: u32) -> Answer {
    Answer::Text(200, json!({"access_token": Cluster::PROXY, "expires_in": seconds.to_string()}).to_string())
}

fn refusal(status: u16, description: &str) -> Answer {
    Answer::Text(status, json!({"error": "invalid_request", "error_description": description}).to_string())
}

fn in_a_pod(authority: &str, token_file: &Path) -> Command {
    let mut command = ace_proxy();
    command.envs([
        ("AZURE_AUTHORITY_HOST", authority),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
    ]);
    command.env("AZURE_FEDERATED_TOKEN_FILE", token_file);
    command
}

/// Checks that a new caller is served, which needs the credential twice: to watch, and to forward.
#[track_caller]
fn assert_serves(space: &Space, proxy: &Proxy) {
    let login = space.login();
    eventually("a caller is served", || proxy.whoami(&login.token).status == 201);
    assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
}

#[test]
fn each_kind_of_managed_identity_asks_once_and_never_through_a_proxy() {
    let space = Space::new();
    let http_proxy = StandIn::plain(|_| token(3600));
    let resource =
        "/subscriptions/0/resourceGroups/a b&c/providers/Microsoft.ManagedIdentity/userAssignedIdentities/x";
    for (azure, mut parameters) in [
        (json!({"identity": "managed", "clientId": ""}), json!({})),
        (json!({"identity": "managed", "clientId": "0001"}), json!({"client_id": "0001"})),
        (json!({"identity": "managed", "resourceId": resource}), json!({"msi_res_id": resource})),
    ] {
        let service = TokenService::start(None, token(3600));
        let mut command = ace_proxy();
        command.envs([("HTTP_PROXY", &http_proxy.url), ("ALL_PROXY", &http_proxy.url)]);
        command.env_remove("NO_PROXY").env_remove("no_proxy");
        let proxy = Proxy::spawn(&space, service.settings(&space, azure), command).ready();
        assert_serves(&space, &proxy);
        let [request] = service.server.requests().try_into().unwrap();
        parameters["api-version"] = json!("2018-02-01");
        parameters["resource"] = json!(AKS);
        assert_eq!((request.method.as_str(), request.uri.path()), ("GET", "/metadata/identity/oauth2/token"));
        assert_eq!(json!(request.parameters()), parameters);
        assert_eq!(request.headers["metadata"], "true");
    }
    assert!(http_proxy.requests().is_empty());
}

#[test]
fn azures_error_reaches_readiness_and_the_log_until_a_retry_succeeds() {
    let space = Space::new();
    let service = TokenService::start(None, refusal(410, "IMDS is being updated"));
    let proxy = Proxy::spawn(&space, service.settings(&space, json!({"identity": "managed"})), ace_proxy());
    eventually("readiness tells why", || proxy.readiness().contains("IMDS is being updated"));
    proxy.process.await_log("IMDS is being updated");
    assert_eq!(proxy.whoami(&space.login().token).status, 503);
    service.answer(token(3600));
    assert_serves(&space, &proxy.ready());
}

#[test]
fn a_token_is_renewed_early_and_kept_while_renewal_fails() {
    let space = Space::new();
    let service = TokenService::start(None, token(2));
    let mut command = ace_proxy();
    command.env("RUST_LOG", "trace");
    let proxy =
        Proxy::spawn(&space, service.settings(&space, json!({"identity": "managed"})), command).ready();
    service.await_more_requests(1);
    service.answer(refusal(500, "out of order"));
    proxy.process.await_log("out of order");
    assert_serves(&space, &proxy);
    assert_eq!(proxy.readiness(), "ok\n");
    assert!(!proxy.process.log().contains(Cluster::PROXY));
}

#[test]
fn workload_identity_trades_the_current_federated_token() {
    let space = Space::new();
    let service = TokenService::start(Some(&space.cluster.server), token(2));
    let file = space.cluster.folder().join(unique("federated"));
    replace_file(&file, "first-assertion\n");
    let mut command = in_a_pod(&format!("{}/", service.server.url), &file);
    command.env("SSL_CERT_FILE", &space.cluster.ca.file);
    let proxy = Proxy::spawn(&space, upstream(&space, json!({"identity": "workload"})), command).ready();
    assert_serves(&space, &proxy);
    let request = &service.server.requests()[0];
    assert_eq!((request.method.as_str(), request.uri.path()), ("POST", "/tenant/oauth2/v2.0/token"));
    let form = json!({
        "grant_type": "client_credentials", "client_id": "client", "scope": format!("{AKS}/.default"),
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": "first-assertion",
    });
    assert_eq!(json!(request.parameters()), form);

    replace_file(&file, "second-assertion");
    service.await_more_requests(2);
    assert_eq!(
        service.server.requests().last().unwrap().parameters()["client_assertion"],
        "second-assertion"
    );
    service.answer(refusal(401, "AADSTS700213: second-assertion matches no federated credential"));
    proxy.process.await_log("AADSTS700213");
    assert!(!proxy.process.log().contains("-assertion"));
}

#[test]
fn doctor_shows_a_token_or_why_there_is_none() {
    let space = Space::new();
    let service = TokenService::start(None, token(3600));
    let elsewhere = StandIn::plain(|_| token(3600));
    let file = space.cluster.folder().join(unique("federated"));
    let examine = |azure: Value, command: Command, status: &str, text: &str| {
        let [finding] = config_findings(&space, service.settings(&space, azure), command, "azure.token")
            .try_into()
            .unwrap();
        assert!(
            finding["status"] == status && finding["message"].to_string().contains(text),
            "{text}: {finding}"
        );
    };
    let managed = json!({"identity": "managed"});
    let workload = json!({"identity": "workload"});
    examine(managed.clone(), ace_proxy(), "ok", "lasts until");
    examine(
        json!({"identity": "managed", "clientId": "a", "resourceId": "b"}),
        ace_proxy(),
        "fail",
        "not both",
    );
    examine(
        json!({"identity": "workload", "resourceId": "b"}),
        ace_proxy(),
        "fail",
        "only for identity: managed",
    );
    examine(workload.clone(), ace_proxy(), "fail", "AZURE_TENANT_ID is not set");
    examine(workload, in_a_pod(&elsewhere.url, &file), "fail", "cannot read");
    for (answer, text) in [
        (refusal(400, "Identity not found"), "400 Bad Request: invalid_request: Identity not found"),
        (Answer::Redirect(elsewhere.url.clone()), "307"),
        (Answer::Text(200, "<html>".into()), "holds no access_token"),
        (Answer::Text(200, " ".repeat(2 << 20)), "larger than 1 MiB"),
    ] {
        service.answer(answer);
        examine(managed.clone(), ace_proxy(), "fail", text);
    }
    assert!(elsewhere.requests().is_empty());
}
