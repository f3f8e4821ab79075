//! The RBAC permissions that `serve` needs, and checking periodically that its credential has them.
//!
//! A standby proxy has no traffic, so a lost permission would otherwise go unnoticed until an outage.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};
use tracing::{debug, error, info};

use crate::{
    apiserver::client::{ApiError, CONFIG_MAPS, Client, Resource, Reviewer, SECRETS},
    common::{
        config::Config,
        identity::{ExtraKey, ImpersonationMode, service_account},
        telemetry::Scrape,
    },
    dataplane::{authn::jwt::Issuers, proxy::CurrentImpersonation},
    net::request::REQUEST_HEADER_SETTINGS,
    resources::{
        locks::LOCKS,
        rancher::{
            ace::{DEBOUNCE_NAME, TOKENS, USER_ATTRIBUTES},
            directory::{ACCESS, PEOPLE},
        },
        sessions::SESSIONS,
    },
};

const AUTHENTICATION: &str = "authentication.k8s.io";
const REVIEWS_IN_FLIGHT: usize = 4;

/// The feature that stops working without a permission.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    Cache,
    Forwarding,
    Locks,
    SignIn,
    Verification,
    As,
    Bookkeeping,
    Sessions,
    Crds,
    Headers,
}

impl Feature {
    /// Returns whether callers are refused without the permission.
    pub fn is_fatal(self, config: &Config) -> bool {
        matches!(self, Self::Cache | Self::Forwarding | Self::SignIn)
            || self == Self::Locks && config.locks.is_required()
    }
}

/// One permission that the proxy's credential needs.
#[derive(Clone, PartialEq)]
pub struct Permission {
    pub loss: Feature,
    /// The `resourceAttributes` of the access review.
    attributes: Value,
    /// The `resourceAttributes` that are sufficient instead while the proxy uses constrained impersonation.
    constrained: Option<Value>,
    pub description: String,
}

/// Returns those of `permissions` that the client's credential lacks while it impersonates in `mode`.
pub async fn missing_permissions(
    client: &Client,
    permissions: Vec<Permission>,
    mode: ImpersonationMode,
) -> Result<Vec<Permission>, ApiError> {
    let reviewer = &Reviewer::new(client.clone());
    let reviews = stream::iter(permissions).map(|mut permission| async move {
        if reviewer.allows_self(&permission.attributes).await? {
            return Ok::<_, ApiError>(None);
        }
        if let (ImpersonationMode::Constrained, Some(constrained)) = (mode, &permission.constrained)
            && reviewer.allows_self(constrained).await?
        {
            // Only the identities that cannot be constrained still need the legacy verb.
            permission.loss = Feature::As;
        }
        Ok(Some(permission))
    });
    let results: Vec<_> = reviews.buffered(REVIEWS_IN_FLIGHT).try_collect().await?;
    Ok(results.into_iter().flatten().collect())
}

impl Permission {
    fn namespaced(
        loss: Feature,
        verb: &str,
        resource: Resource,
        namespace: &str,
        name: Option<&str>,
    ) -> Self {
        let Resource { group, plural, .. } = resource;
        let named = name.map(|name| format!("/{name}")).unwrap_or_default();
        Self {
            loss,
            attributes: json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name}),
            constrained: None,
            description: format!("{verb} {plural}{named} in {namespace}"),
        }
    }

    fn global(loss: Feature, verb: &str, group: &str, path: &str) -> Self {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
        Self { loss, attributes, constrained: None, description: format!("{verb} {path}") }
    }

    /// Returns the permission to impersonate the resource `path`, which the constrained mode calls
    /// `constrained_path`.
    fn to_impersonate(loss: Feature, group: &str, path: &str, constrained_path: &str) -> Self {
        let constrained =
            Self::global(loss, ImpersonationMode::Constrained.verb(), AUTHENTICATION, constrained_path);
        Self {
            constrained: Some(constrained.attributes),
            ..Self::global(loss, ImpersonationMode::Legacy.verb(), group, path)
        }
    }
}

/// Returns every permission that `serve` uses under `config` with these `issuers`.
pub fn permissions(config: &Config, issuers: &Issuers) -> Vec<Permission> {
    let namespaced = |loss, verb, resource, name| {
        Permission::namespaced(loss, verb, resource, config.namespace.as_str(), name)
    };
    let mut permissions = Vec::new();
    for resource in [TOKENS, USER_ATTRIBUTES, SECRETS] {
        permissions
            .extend(["get", "list", "watch"].map(|verb| namespaced(Feature::Cache, verb, resource, None)));
    }
    permissions.extend(
        ["list", "watch"]
            .map(|verb| namespaced(Feature::Bookkeeping, verb, CONFIG_MAPS, Some(DEBOUNCE_NAME))),
    );
    permissions.extend(
        [TOKENS, USER_ATTRIBUTES].map(|resource| namespaced(Feature::Bookkeeping, "patch", resource, None)),
    );
    permissions.extend(["list", "watch"].map(|verb| namespaced(Feature::Locks, verb, LOCKS, None)));
    permissions.extend(
        ["list", "watch", "create", "patch", "delete"]
            .map(|verb| namespaced(Feature::Sessions, verb, SESSIONS, None)),
    );
    if !config.authentication.rancher_issuers.is_empty() {
        for resource in [PEOPLE, ACCESS] {
            permissions
                .extend(["list", "watch"].map(|verb| namespaced(Feature::SignIn, verb, resource, None)));
            permissions.push(namespaced(Feature::Verification, "get", resource, None));
        }
    }
    permissions.push(Permission::global(
        Feature::Crds,
        "create",
        "apiextensions.k8s.io",
        "customresourcedefinitions",
    ));
    if config.upstream.front_proxy.is_some() {
        let (namespace, name) = REQUEST_HEADER_SETTINGS;
        permissions.push(Permission::namespaced(Feature::Headers, "get", CONFIG_MAPS, namespace, Some(name)));
    } else {
        permissions.extend(impersonation_permissions(config, issuers));
    }
    permissions
}

fn impersonation_permissions(config: &Config, issuers: &Issuers) -> Vec<Permission> {
    let impersonate = |loss, group, path: &str| Permission::to_impersonate(loss, group, path, path);
    let extra = |loss, key: &str| {
        let renamed =
            ExtraKey::new(key).ok().and_then(|key| key.with_domain()).map_or(key.into(), |key| key.key());
        Permission::to_impersonate(
            loss,
            AUTHENTICATION,
            &format!("userextras/{key}"),
            &format!("userextras/{renamed}"),
        )
    };
    let needed_if = |needed| if needed { Feature::Forwarding } else { Feature::As };
    let has_credential_ids = config.authentication.client_certificates || !issuers.is_empty();
    let admits_accounts =
        config.authentication.allow_reserved.iter().any(|name| service_account(name).is_some());

    let mut permissions =
        Vec::from(["users", "groups"].map(|resource| impersonate(Feature::Forwarding, "", resource)));
    permissions
        .extend(["principalid", "username", "requesttokenid"].map(|key| extra(Feature::Forwarding, key)));
    permissions.extend(issuers.mapped_extras().iter().map(|key| extra(Feature::Forwarding, key)));
    permissions.extend([
        impersonate(needed_if(issuers.maps_uids()), AUTHENTICATION, "uids"),
        extra(needed_if(has_credential_ids), "authentication.kubernetes.io/credential-id"),
        extra(Feature::As, "impersonator"),
        impersonate(needed_if(admits_accounts), "", "serviceaccounts"),
        Permission::global(Feature::As, "create", "authorization.k8s.io", "subjectaccessreviews"),
    ]);
    permissions
}

const INTERVAL: Duration = Duration::from_secs(30);
/// The interval while a permission is missing or a check gets no answer.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct PermissionMonitor {
    needed: watch::Sender<Vec<Permission>>,
    /// The permissions that were missing at the last successful check.
    missing: Mutex<Vec<Permission>>,
}

impl PermissionMonitor {
    pub fn start(client: Client, impersonation: Arc<CurrentImpersonation>) -> Arc<Self> {
        let monitor = Arc::new(Self { needed: watch::Sender::default(), missing: Mutex::default() });
        tokio::spawn(monitor.clone().run(client, impersonation));
        monitor
    }

    /// Sets the permissions to check to those that `config` and `issuers` need.
    pub fn configure(&self, config: &Config, issuers: &Issuers) {
        self.needed.send_replace(
            permissions(config, issuers)
                .into_iter()
                .filter(|permission| permission.loss.is_fatal(config))
                .collect(),
        );
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let help = "RBAC permissions that the proxy needs to serve callers, and that its credential lacks";
        scrape.gauge("upstream_rights_missing", help, self.missing.lock().len() as i64);
    }

    async fn run(self: Arc<Self>, client: Client, impersonation: Arc<CurrentImpersonation>) {
        let mut needed = self.needed.subscribe();
        loop {
            let permissions = needed.borrow_and_update().clone();
            let mode = impersonation
                .checked_support()
                .await
                .map_or(ImpersonationMode::Legacy, |support| support.mode());
            let checked = missing_permissions(&client, permissions, mode).await.map(|missing| {
                missing.into_iter().filter(|permission| permission.loss != Feature::As).collect::<Vec<_>>()
            });
            let pause = if checked.as_ref().is_ok_and(Vec::is_empty) { INTERVAL } else { SHORT_INTERVAL };
            match checked {
                Ok(missing) => self.record(missing),
                Err(error) => debug!(%error, "cannot ask what the proxy's credential may do"),
            }
            let _ = timeout(pause, needed.changed()).await;
        }
    }

    fn record(&self, missing: Vec<Permission>) {
        let mut recorded = self.missing.lock();
        if *recorded == missing {
            return;
        }
        if missing.is_empty() {
            info!("the proxy's credential has the permissions that it needs again");
        } else {
            let permissions: Vec<_> =
                missing.iter().map(|permission| permission.description.as_str()).collect();
            error!(
                permissions = permissions.join(", "),
                "the proxy's credential lacks permissions that it needs; grant them in RBAC"
            );
        }
        *recorded = missing;
    }
}
