//! JWTs whose user name is a principal in Rancher.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    directory::DirectoryCache,
    jwt::{Digest, Issuers, Verified},
};
use crate::{
    config::RancherIssuer,
    identity::Claims,
    refusal::Refusal,
    util::clock::{LastRun, Now},
};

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
    /// When the user's entry was last checked against the datastore.
    verified: Arc<LastRun>,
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
        now: Now,
    ) -> Result<Option<(Arc<Claims>, Duration)>, Refusal> {
        let Some(issuer) = self.issuers.get(&jwt.issuer) else { return Ok(None) };
        let trusted_for = self.directory.trusted_for(now.steady)?;
        let directory_version = self.directory.version();
        let verdict = match self.verdicts.get(&jwt.digest) {
            Some(verdict) if verdict.directory_version == directory_version => verdict,
            outdated => {
                let found = self.directory.read().sign_in(&issuer.provider, asserted, issuer.maps_groups);
                let claims = Arc::new(found.map_err(|denial| denial.to_refusal())?);
                let verified = outdated.map(|verdict| verdict.verified).unwrap_or_default();
                let verdict = Verdict { directory_version, claims, verified };
                self.verdicts.insert(jwt.digest, verdict.clone());
                verdict
            }
        };
        let verify_in = self.directory.verify(verdict.claims.user().as_str(), &verdict.verified, now);
        Ok(Some((verdict.claims, trusted_for.min(verify_in))))
    }
}
