//! JWTs whose user name is a principal in Rancher.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    directory::DirectoryCache,
    jwt::{Digest, Issuers, Verified},
};
use crate::{config::RancherIssuer, identity::Claims, refusal::Refusal};

const MAX_VERDICT_BYTES: u64 = 16 << 20;
const VERDICT_IDLE: Duration = Duration::from_mins(10);

/// The issuers of `authentication.rancherIssuers` and their directory, under one version of the settings.
pub struct SignIn {
    pub directory: Arc<DirectoryCache>,
    issuers: BTreeMap<String, IssuerScope>,
    /// Who each JWT was found to be. A verdict serves only until the directory changes in any way.
    verdicts: moka::sync::Cache<Digest, Verdict>,
}

/// What an issuer speaks for.
struct IssuerScope {
    provider: String,
    maps_groups: bool,
}

#[derive(Clone)]
struct Verdict {
    directory_version: u64,
    claims: Arc<Claims>,
}

impl SignIn {
    pub fn new(listed: &[RancherIssuer], issuers: &Issuers, directory: Arc<DirectoryCache>) -> Self {
        let scope = |RancherIssuer { url, provider }: &RancherIssuer| {
            (url.clone(), IssuerScope { provider: provider.clone(), maps_groups: issuers.maps_groups(url) })
        };
        let verdicts = moka::sync::Cache::builder()
            .max_capacity(MAX_VERDICT_BYTES)
            .time_to_idle(VERDICT_IDLE)
            .weigher(|_, verdict: &Verdict| verdict.claims.footprint().try_into().unwrap_or(u32::MAX))
            .build();
        Self { directory, issuers: listed.iter().map(scope).collect(), verdicts }
    }

    /// The user in Rancher whom `jwt` names by the `asserted` claims, and how long that holds unless the directory
    /// changes. `None` if its issuer does not speak for Rancher's users.
    pub fn resolve(
        &self,
        jwt: &Verified,
        asserted: &Claims,
        now: Instant,
    ) -> Result<Option<(Arc<Claims>, Duration)>, Refusal> {
        let Some(issuer) = self.issuers.get(&jwt.issuer) else { return Ok(None) };
        let trusted_for = self.directory.trusted_for(now)?;
        let directory_version = self.directory.version();
        if let Some(verdict) = self.verdicts.get(&jwt.digest)
            && verdict.directory_version == directory_version
        {
            return Ok(Some((verdict.claims, trusted_for)));
        }
        let found = self.directory.read().sign_in(&issuer.provider, asserted, issuer.maps_groups);
        let claims = Arc::new(found.map_err(|denial| denial.to_refusal())?);
        self.verdicts.insert(jwt.digest, Verdict { directory_version, claims: claims.clone() });
        Ok(Some((claims, trusted_for)))
    }
}
