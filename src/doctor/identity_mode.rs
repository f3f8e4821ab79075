//! Checking the mode in which the proxy identifies callers: whether a front proxy's certificate works, or which
//! kind of impersonation is used and what it costs.

use super::finding::Finding;
use crate::{
    apiserver::{
        client::{Api, CLUSTER_ROLE_BINDINGS, Client, ImpersonationSupport},
        upstream::FrontProxy,
    },
    common::{
        config::{Config, FrontProxyConfig, GroupFilter},
        identity::ImpersonationMode,
        util::files::Files,
    },
    net::tls::TlsLoader,
    resources::rancher::ace::{AceApi, USER_ATTRIBUTES, User},
};

const COST: &str = "cluster.cost";
const IMPERSONATION: &str = "cluster.impersonation";
const FRONT_PROXY: &str = "cluster.frontProxy";
/// The apiserver's time for one binding in one authorization check, as `benches/run --scenarios
/// control-plane` measures it.
const MILLISECONDS_A_BINDING: f64 = 0.0002;
/// The approximate cost of a GET at the apiserver, above which impersonation is reported.
const COSTLY_MILLISECONDS: f64 = 1.5;

/// The first minor version of Kubernetes that enables constrained impersonation by default.
const CONSTRAINED_SINCE: u32 = 36;

/// Checks the mode, and returns the one in which the proxy would impersonate callers.
pub async fn examine(ace: &AceApi, config: &Config) -> (ImpersonationMode, Option<Finding>) {
    if let Some(files) = &config.upstream.front_proxy {
        return (ImpersonationMode::Legacy, front_proxy(ace, files).await);
    }
    let client = &ace.client;
    match async { client.impersonation_support(client.constrained_grant().await?).await }.await {
        Ok(support) => (support.mode(), Some(impersonation(client, support).await)),
        Err(error) => {
            let message = format!("cannot check for constrained impersonation: {error}");
            (ImpersonationMode::Legacy, Some(Finding::warn(IMPERSONATION, message, "run doctor again")))
        }
    }
}

/// Estimates the cost of the legacy mode. In the other modes, the number of groups hardly matters.
pub async fn examine_cost(ace: &AceApi, config: &Config, mode: ImpersonationMode) -> Vec<Finding> {
    if config.upstream.front_proxy.is_some() || mode == ImpersonationMode::Constrained {
        return Vec::new();
    }
    Vec::from_iter(impersonation_cost(ace, config.upstream.only_groups.clone()).await)
}

async fn impersonation(client: &Client, support: ImpersonationSupport) -> Finding {
    let remedy = match support {
        ImpersonationSupport::NotGranted => "grant it, as the chart does with rbac.constrainedImpersonation",
        ImpersonationSupport::TooBroad => "give the proxy an account with only the chart's roles",
        ImpersonationSupport::Constrained { .. } | ImpersonationSupport::Refused => {
            return Finding::ok(IMPERSONATION, support.explanation());
        }
    };
    // A request cannot show whether the apiserver has the mode while RBAC is wrong, so the version decides.
    if minor_version(client).await.is_none_or(|minor| minor < CONSTRAINED_SINCE) {
        return Finding::ok(IMPERSONATION, support.explanation());
    }
    let message =
        format!("{}; the constrained mode would cost this apiserver much less", support.explanation());
    Finding::warn(
        IMPERSONATION,
        message,
        format!("{remedy}; if this is not the proxy's credential, run doctor with --config"),
    )
}

async fn minor_version(client: &Client) -> Option<u32> {
    let version = client.get("/version").await.ok()?;
    // Hosted clusters report versions such as "36+".
    version["minor"].as_str()?.trim_end_matches('+').parse().ok()
}

/// Checks the front proxy's certificate. Returns `None` if the files cannot be loaded, which the settings
/// check reports.
async fn front_proxy(ace: &AceApi, files: &FrontProxyConfig) -> Option<Finding> {
    let pair = TlsLoader::new(&mut Files::default(), None).front_proxy(files).ok()?;
    Some(match FrontProxy::new(&pair, None).check(ace.client.upstream()).await {
        Ok(()) => Finding::ok(FRONT_PROXY, "the apiserver takes the certificate as a front proxy's"),
        Err(error) => {
            let remedy = "replace the certificate, which is reloaded without a restart; or remove upstream.frontProxy, to impersonate";
            Finding::fail(FRONT_PROXY, error.to_string(), remedy)
        }
    })
}

/// Estimates the cost of impersonation. Returns `None` if there are no users or they cannot be listed, which
/// the records check reports.
async fn impersonation_cost(ace: &AceApi, filter: Option<GroupFilter>) -> Option<Finding> {
    // For each user, this counts the groups that are sent to the apiserver, and the other values including
    // the token's name.
    let sizes = ace
        .of(USER_ATTRIBUTES)
        .list(move |object| {
            let claims = User::decode(object).claims.ok()?;
            let told = claims
                .groups()
                .iter()
                .filter(|group| filter.as_ref().is_none_or(|filter| filter.keeps(group.as_str())));
            Some((told.count(), claims.header_count() - claims.groups().len() + 1))
        })
        .await
        .ok()?;
    let mut sizes: Vec<_> = sizes.records.into_values().map(|size| *size).collect();
    sizes.sort_unstable();
    let &(most, others) = sizes.last()?;
    let groups = format!("the median user has {} groups, and the most is {most}", sizes[sizes.len() / 2].0);
    let Ok(Some(bindings)) = Api::new(&ace.client, CLUSTER_ROLE_BINDINGS, None).count().await else {
        return Some(Finding::ok(
            COST,
            format!("{groups}; run doctor as an administrator to weigh that against the ClusterRoleBindings"),
        ));
    };
    let milliseconds = (most + others) as f64 * bindings as f64 * MILLISECONDS_A_BINDING;
    let message = format!(
        "{groups}; with {bindings} ClusterRoleBindings, impersonating adds up to about {milliseconds:.1} ms of the apiserver's CPU to a request"
    );
    let remedy = "use Kubernetes 1.36 or later, or set upstream.frontProxy; on an older hosted cluster, name the groups that matter in upstream.onlyGroups";
    Some(if milliseconds > COSTLY_MILLISECONDS {
        Finding::warn(COST, message, remedy)
    } else {
        Finding::ok(COST, message)
    })
}
