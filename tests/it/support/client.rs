//! A blocking HTTP client for one loopback port.

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
};
use rustls::ClientConfig;
use serde_json::{Value, json};

use super::{constrained::with_plain_keys, wait::TIMEOUT};

pub const WHOAMI: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

/// A client of one port. It keeps its connections open between requests, as kubectl does.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    client: Client,
}

/// A whole response. Status 0 stands for a request that got none; `text` then holds the error.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn of(request: RequestBuilder) -> Self {
        let answered = request.send().and_then(|response| {
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            Ok(Self { status, headers, text: response.text()? })
        });
        answered.unwrap_or_else(|error| Self {
            status: 0,
            headers: HeaderMap::new(),
            text: format!("{error:?}"),
        })
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The `userInfo` in the answer to [`Endpoint::whoami`], with the extra keys of the legacy mode.
    #[track_caller]
    pub fn user(&self) -> Value {
        assert_eq!(self.status, 201, "{self:?}");
        with_plain_keys(self.json()["status"]["userInfo"].take())
    }

    /// Checks that this is a `Status` with `cause` in its message and in a `Warning`.
    #[track_caller]
    pub fn assert_refusal(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{self:?}");
        let body = self.json();
        assert_eq!((&body["kind"], &body["code"]), (&json!("Status"), &json!(status)), "{self:?}");
        assert!(body["message"].as_str().unwrap().contains(cause), "no {cause:?} in {self:?}");
        let warning = String::from_utf8_lossy(self.headers["warning"].as_bytes()).replace("\\\"", "\"");
        assert!(warning.starts_with("299 - \"") && warning.contains(cause), "no {cause:?} in {warning:?}");
    }
}

impl Endpoint {
    pub fn plain(port: u16) -> Self {
        Self { url: format!("http://127.0.0.1:{port}"), client: Self::builder().build().unwrap() }
    }

    pub fn http1(port: u16, tls: ClientConfig) -> Self {
        let client = Self::builder().tls_backend_preconfigured(tls).build().unwrap();
        Self { url: format!("https://127.0.0.1:{port}"), client }
    }

    pub fn http2(port: u16, mut tls: ClientConfig) -> Self {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Self::http1(port, tls)
    }

    fn builder() -> reqwest::blocking::ClientBuilder {
        Client::builder().no_proxy().timeout(*TIMEOUT).redirect(reqwest::redirect::Policy::none())
    }

    /// Begins a request. An empty `token` sends no `Authorization`.
    pub fn request(&self, method: &str, path: &str, token: &str) -> RequestBuilder {
        let request = self
            .client
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url));
        if token.is_empty() { request } else { request.bearer_auth(token) }
    }

    pub fn get(&self, path: &str, token: &str) -> Reply {
        Reply::of(self.request("GET", path, token))
    }

    /// Sends a JSON body. A PATCH is a merge patch.
    pub fn send(&self, method: &str, path: &str, token: &str, body: &Value) -> Reply {
        let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        Reply::of(self.request(method, path, token).header("content-type", kind).body(body.to_string()))
    }

    pub fn whoami(&self, token: &str) -> Reply {
        self.whoami_with(token, &[])
    }

    pub fn whoami_with(&self, token: &str, headers: &[(&str, &str)]) -> Reply {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let request = self.request("POST", WHOAMI, token).header("content-type", "application/json");
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        Reply::of(request.body(review.to_string()))
    }

    /// The value of one series on an admin port, such as `ace_proxy_refusals_total{reason="expired"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let metrics = self.get("/metrics", "").text;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}
