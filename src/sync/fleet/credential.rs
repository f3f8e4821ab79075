//! The sources of the token with which a cluster is reached through Rancher's tunnel.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::RwLock;
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    apiserver::{
        client::{Api, Client, SECRETS, secret_text},
        kubeconfig::{Kubeconfig, write::parse_token},
        upstream::credential::{NoToken, TokenSupplier},
    },
    common::util::files::Files,
    resources::rancher::{ClusterId, Provisioned},
    sync::view::RancherView,
};

/// How soon to look again for a `Cluster` whose status Rancher has not filled in yet.
const NO_CLUSTER_YET: Duration = Duration::from_millis(100);
/// How soon to look again for a Secret that Rancher has not created yet.
const NO_SECRET_YET: Duration = Duration::from_secs(2);

/// How often the API key's file is read, so that a new key is in use before the old one expires.
const KEY_REFRESH: Duration = Duration::from_secs(10);
/// How often a cluster's Secret is read. Each read is a request to Rancher's apiserver.
const SECRET_REFRESH: Duration = Duration::from_mins(1);

/// A file with one API key for all clusters.
pub struct ApiKey(pub PathBuf);

impl ApiKey {
    pub fn read(&self) -> Result<SecretString, NoToken> {
        let text = Files::default().read(&self.0).map_err(NoToken::because)?;
        parse_token(&text).map_err(|problem| NoToken::because(format!("{}: {problem}", self.0.display())))
    }
}

impl TokenSupplier for ApiKey {
    fn token(&self) -> BoxFuture<'_, Result<SecretString, NoToken>> {
        async { self.read() }.boxed()
    }

    fn refresh_interval(&self) -> Duration {
        KEY_REFRESH
    }
}

/// The token in the kubeconfig Secret that Rancher keeps for a cluster.
///
/// Anyone who may write that Secret controls its content, so only the token is used, and never an address, a
/// file or a plugin.
pub struct KeptByRancher {
    pub management: Client,
    pub rancher: Arc<RwLock<RancherView>>,
    pub id: ClusterId,
}

impl KeptByRancher {
    async fn read(&self) -> Result<SecretString, NoToken> {
        let not_yet = |delay, cause| NoToken { cause, retry_delay: Some(delay) };
        let provisioned = self.rancher.read().provisioned(&self.id);
        let provisioned = provisioned.ok_or_else(|| {
            not_yet(
                NO_CLUSTER_YET,
                format!("no Cluster of provisioning.cattle.io names a kubeconfig Secret for {}", self.id),
            )
        })?;
        let Provisioned { namespace, secret, .. } = &*provisioned;
        let name = format!("{namespace}/{secret}");
        let object = Api::new(&self.management, SECRETS, Some(namespace)).get(secret).await;
        let object =
            object.map_err(|error| NoToken::because(format!("cannot read the Secret {name}: {error}")))?;
        let object =
            object.ok_or_else(|| not_yet(NO_SECRET_YET, format!("the Secret {name} does not exist")))?;
        let text = object.fields::<Value>().and_then(|fields| secret_text(&fields["data"], "value"));
        text.as_deref()
            .and_then(inline_token)
            .ok_or_else(|| NoToken::because(format!("the Secret {name} holds no kubeconfig with a token")))
    }
}

impl TokenSupplier for KeptByRancher {
    fn token(&self) -> BoxFuture<'_, Result<SecretString, NoToken>> {
        self.read().boxed()
    }

    fn refresh_interval(&self) -> Duration {
        SECRET_REFRESH
    }
}

fn inline_token(kubeconfig: &str) -> Option<SecretString> {
    Kubeconfig::parse(Path::new("value"), kubeconfig).ok()?.select(None).ok()?.inline_token()
}
