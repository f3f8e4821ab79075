//! The kubeconfig user who signs in at an OpenID provider through kubelogin.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::endpoint::parse_server;

/// The arguments with which kubelogin obtains a JWT. They include no secret, so the OAuth client must be a
/// public client.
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
