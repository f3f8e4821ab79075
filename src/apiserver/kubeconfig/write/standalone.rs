//! Writing a new kubeconfig from scratch.

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::endpoint::{AceEndpoint, parse_server};

/// Parses a bearer token that was pasted or piped in. The token need not be a Rancher token, because the
/// proxy also accepts JWTs.
pub fn parse_token(text: &str) -> Result<SecretString, &'static str> {
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() || token.starts_with(':') || token.ends_with(':') {
        return Err("the token is empty, or lacks its name or its secret");
    }
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("the token holds white space or other characters that no token has");
    }
    Ok(token.into())
}

/// Returns a kubeconfig's `user` entry for `token`.
pub fn token_user(token: &SecretString) -> Value {
    json!({"token": token.expose_secret()})
}

/// Returns a kubeconfig whose only cluster, user and context are all called `name`.
pub fn standalone(name: &str, endpoint: &AceEndpoint, user: Value) -> Value {
    let mut config = with_contexts([(name, endpoint, user)]);
    config["current-context"] = name.into();
    config
}

/// Returns a kubeconfig that has a cluster, a user and a context of each name, and no current context.
pub fn with_contexts<'a>(entries: impl IntoIterator<Item = (&'a str, &'a AceEndpoint, Value)>) -> Value {
    let (mut clusters, mut users, mut contexts) = (Vec::new(), Vec::new(), Vec::new());
    for (name, endpoint, user) in entries {
        let mut cluster = json!({});
        endpoint.write_into(&mut cluster);
        clusters.push(json!({"name": name, "cluster": cluster}));
        users.push(json!({"name": name, "user": user}));
        contexts.push(json!({"name": name, "context": {"cluster": name, "user": name}}));
    }
    json!({"apiVersion": "v1", "kind": "Config", "clusters": clusters, "users": users, "contexts": contexts})
}

/// Serializes a kubeconfig. Every string is quoted, because kubectl reads YAML 1.1, in which a bare `no` or
/// `1_000` is not a string.
pub fn to_yaml(config: &Value) -> Result<String, impl std::error::Error + Send + Sync + 'static> {
    let options = serde_saphyr::ser_options! { quote_all: true, prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(config, options)
}

/// The arguments with which kubelogin obtains a JWT. They include no secret, so the OAuth client must be a
/// public client.
#[derive(Clone)]
pub struct OidcLogin {
    pub issuer: String,
    pub client_id: String,
    /// The scopes besides `openid`.
    pub scopes: Vec<String>,
    /// The issuer's CA certificates as PEM, or `None` to use the client's own trust store.
    pub authorities: Option<String>,
    pub uses_device_code: bool,
}

impl OidcLogin {
    /// Returns the `user` entry of a kubeconfig.
    pub fn to_user(&self) -> Value {
        let mut args = vec![
            "oidc-login".to_owned(),
            "get-token".to_owned(),
            format!("--oidc-issuer-url={}", self.issuer),
            format!("--oidc-client-id={}", self.client_id),
        ];
        args.extend(self.scopes.iter().map(|scope| format!("--oidc-extra-scope={scope}")));
        if let Some(pem) = &self.authorities {
            args.push(format!("--certificate-authority-data={}", STANDARD.encode(pem)));
        }
        if self.uses_device_code {
            args.extend(["--grant-type=device-code".to_owned(), "--skip-open-browser".to_owned()]);
        }
        json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "kubectl",
            "args": args,
            "interactiveMode": "IfAvailable",
        }})
    }
}

/// Parses an issuer's URL. A trailing slash is kept, because the URL must equal the JWT's `iss`.
pub fn parse_issuer(text: &str) -> Result<String, &'static str> {
    parse_server(text).map(|_| text.to_owned()).map_err(|_| "write it as https://HOST[:PORT][/PATH]")
}

/// Parses a scope (RFC 6749, section 3.3). A comma is refused because kubelogin would split the scope there.
pub fn parse_scope(text: &str) -> Result<String, &'static str> {
    let is_scope = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !"\"\\,".contains(c));
    is_scope.then(|| text.to_owned()).ok_or("give one scope, such as groups; repeat the flag for more")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;

    use super::*;
    use crate::common::util::yaml::Document;

    #[test]
    fn a_token_is_trimmed_and_otherwise_taken_whole_or_not_at_all() {
        assert_eq!(parse_token("\u{feff}ext/a:b\r\n").unwrap().expose_secret(), "ext/a:b");
        for bad in ["", "\n", "a:", ":b", "Bearer a:b", "a:b\nc:d", "a:é"] {
            assert!(parse_token(bad).is_err(), "{bad:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_text_survives_being_written(key in "[ -~]{1,12}", text in "(?s).{0,120}|no|~|1e3|[ \n#:'\"a]{0,9}") {
            let config = json!({"list": [{key: text}], "empty": {}, "none": null});
            let read: Value = Document::new(Path::new("f"), to_yaml(&config).unwrap()).parse().unwrap();
            prop_assert_eq!(read, config);
        }
    }
}
