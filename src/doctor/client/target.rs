//! One context of a user's kubeconfig, with its files loaded.

use std::{fmt, sync::Arc};

use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    apiserver::kubeconfig::{Kubeconfig, Plugin, UserCredential, write::parse_token},
    common::{config::Limits, identity::Claims, util::files::Files},
    doctor::{finding::Finding, token::PastedToken},
    net::outbound::Endpoint,
    resources::rancher::{Bearer, CLEAR_PLUGIN_CACHE},
};

const SHORTEST_REAL_SECRET: usize = 12;
pub const REMAKE: &str = "correct the kubeconfig, or get it again from Rancher or `ace-proxy kubeconfig`";
pub const WRITE_CA: &str = "put the CA that signed the endpoint's certificate in the kubeconfig: Rancher takes it from the cluster's ACE setting \"CA Certificates\", and `ace-proxy kubeconfig` from --ca-file";

pub struct ClientContext {
    pub context: String,
    pub endpoint: Endpoint,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub token: Option<SecretString>,
    /// The exec plugin, which supplies the token or the certificate.
    pub plugin: Option<Plugin>,
    /// The user of the kubeconfig's `as` fields.
    pub acting_as: Option<Claims>,
}

impl ClientContext {
    pub fn new(config: &Kubeconfig, context: &str) -> Result<Self, Finding> {
        let files = &mut Files::default();
        let selection = config.select(Some(context)).map_err(broken)?;
        selection.trust(files).map_err(|error| Finding::fail("client.ca", error.to_string(), WRITE_CA))?;
        let endpoint = selection.endpoint(files).map_err(broken)?;
        if !endpoint.is_tls() {
            return Err(broken(
                "its server is not of the form https://HOST[:PORT], so kubectl sends no token",
            ));
        }
        let UserCredential { certificate, token, plugin } = selection.credential(files).map_err(broken)?;
        let token = token.map(|token| parse_token(token.expose_secret())).transpose().map_err(broken)?;
        Ok(Self {
            context: context.into(),
            endpoint,
            certificate,
            token,
            plugin,
            acting_as: selection
                .acting_as()
                .map_err(|error| broken(format!("its `as` fields cannot be used: {error}")))?,
        })
    }

    /// Runs the exec plugin, if there is one, and keeps its credential. Rancher writes `rancher token` as a plugin
    /// when it is configured not to put tokens in kubeconfigs.
    pub async fn run_plugin(&mut self) -> Result<(), Finding> {
        let Some(plugin) = &self.plugin else { return Ok(()) };
        let ran =
            async { plugin.check_unattended().map(|()| plugin.run(Limits::default().exec_timeout))?.await };
        let credential = ran
            .await
            .map_err(|error| Finding::fail("client.login", error.to_string(), self.plugin_remedy()))?;
        (self.token, self.certificate) = (credential.token, credential.identity);
        Ok(())
    }

    pub fn plugin_remedy(&self) -> String {
        format!(
            "run `kubectl --context {} auth whoami`, which lets the plugin ask you to log in; {CLEAR_PLUGIN_CACHE}",
            self.context
        )
    }

    /// Returns the credential if it is a token in Rancher's format.
    pub fn pasted_token(&self) -> Option<PastedToken> {
        self.token.as_ref().map(ExposeSecret::expose_secret).filter(|token| token.contains(':'))?.parse().ok()
    }

    /// Removes the secret from `text`, because the server could repeat what it was sent.
    pub fn without_secret(&self, text: &str) -> String {
        let Some(token) = self.token.as_ref().map(ExposeSecret::expose_secret) else { return text.into() };
        let secret = Bearer::parse(token).map_or(token, |bearer| bearer.secret);
        // A mistyped secret of a few letters could also occur in ordinary words, so the whole token is
        // matched instead.
        let known_by = if secret.len() < SHORTEST_REAL_SECRET { token } else { secret };
        text.replace(known_by, "[redacted]")
    }
}

fn broken(problem: impl fmt::Display) -> Finding {
    Finding::fail("client.kubeconfig", problem.to_string(), REMAKE)
}
