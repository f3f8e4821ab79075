//! Signing in with a JWT whose user name is a principal in Rancher.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    cache::{DirectoryCache, TokenCache},
    jwt::{Digest, Issuers, Verified},
};
use crate::{
    common::{
        config::RancherIssuer,
        identity::Claims,
        refusal::Refusal,
        util::clock::{LastRun, Now},
    },
    resources::rancher::{
        ace::USER_ATTRIBUTES,
        directory::{Assertion, Denial, GroupSource},
    },
};

const MAX_CACHE_BYTES: u64 = 16 << 20;
const CACHE_IDLE_TIMEOUT: Duration = Duration::from_mins(10);

/// The issuers in `authentication.rancherIssuers` and the directory, under one version of the settings.
pub struct SignIn {
    pub directory: Arc<DirectoryCache>,
    issuers: BTreeMap<String, IssuerScope>,
    /// The user that each JWT resolved to. A result is valid only until the directory changes in any way.
    results: moka::sync::Cache<Digest, SignInResult>,
}

/// The auth provider that an issuer belongs to, and the source of its users' groups.
struct IssuerScope {
    provider: String,
    group_source: GroupSource,
}

#[derive(Clone)]
struct SignInResult {
    directory_version: u64,
    claims: Arc<Claims>,
    /// When the directory expires.
    expires_at: Timestamp,
    /// When the user's entry was last checked against the datastore.
    verified: Arc<LastRun>,
}

impl SignIn {
    pub fn new(listed: &[RancherIssuer], issuers: &Issuers, directory: Arc<DirectoryCache>) -> Self {
        let scope = |RancherIssuer { url, provider, .. }: &RancherIssuer| {
            (url.clone(), IssuerScope { provider: provider.clone(), group_source: issuers.group_source(url) })
        };
        let results = moka::sync::Cache::builder()
            .max_capacity(MAX_CACHE_BYTES)
            .time_to_idle(CACHE_IDLE_TIMEOUT)
            .weigher(|_, result: &SignInResult| result.claims.footprint().try_into().unwrap_or(u32::MAX))
            .build();
        Self { directory, issuers: listed.iter().map(scope).collect(), results }
    }

    /// Resolves the `asserted` claims of `jwt` to a Rancher user, and returns how long the result is valid if
    /// the directory does not change. Returns `None` if the JWT's issuer is not a Rancher issuer.
    pub fn resolve(
        &self,
        jwt: &Verified,
        asserted: &Arc<Claims>,
        tokens: &TokenCache,
        now: Now,
    ) -> Result<Option<(Arc<Claims>, Duration)>, Refusal> {
        let Some(issuer) = self.issuers.get(&jwt.issuer) else { return Ok(None) };
        let trusted_for =
            self.directory.watches.trusted_for(now.steady)?.min(tokens.watches.trusted_for(now.steady)?);
        let directory_version = self.directory.version();
        let result = match self.results.get(&jwt.digest) {
            Some(result) if result.directory_version == directory_version && now.wall < result.expires_at => {
                result
            }
            outdated => {
                let assertion = Assertion {
                    provider: issuer.provider.clone(),
                    claims: asserted.clone(),
                    group_source: issuer.group_source,
                    jwt: Some(jwt.raw_claims()),
                };
                let directory = self.directory.read();
                let claims =
                    directory.sign_in(&assertion, now.wall).map_err(|denial| denial.to_refusal())?.into();
                let expires_at = directory.access.as_ref().map_or(now.wall, |access| access.expires_at());
                drop(directory);
                let verified = outdated.map(|result| result.verified).unwrap_or_default();
                let result = SignInResult { directory_version, claims, expires_at, verified };
                self.results.insert(jwt.digest, result.clone());
                result
            }
        };
        let user = result.claims.user().as_str();
        // Rancher's own mirror keeps the attribute current while `sync` is stopped.
        if tokens.user(user).is_some_and(|attribute| !attribute.enabled) {
            return Err(Denial::disabled(&result.claims).to_refusal());
        }
        let verify_in = self.directory.watches.verification_interval();
        result.verified.run_if_due(verify_in, now.wall, || {
            self.directory.verify_soon(user) && tokens.watches.verify_soon(USER_ATTRIBUTES, user)
        });
        let valid_for = trusted_for.min(verify_in).min(now.until(result.expires_at));
        Ok(Some((result.claims, valid_for)))
    }
}
