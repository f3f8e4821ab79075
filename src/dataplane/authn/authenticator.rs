//! Choosing the authentication method for a request, and checking the locks.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    cache::LockCache,
    caller::{Caller, Credential, Verification},
    jwt::{Issuers, Verified},
    passthrough::Passthrough,
    rancher::RancherTokens,
    sign_in::SignIn,
};
use crate::{
    common::{
        config::Authentication,
        identity::{Claims, Identity},
        refusal::{Reason, Refusal},
        util::clock::Now,
    },
    net::tls::ClientCertificate,
    resources::{
        locks::CredentialFacts,
        rancher::{Bearer, ace::UserRecords},
    },
};

/// All authentication methods, under one version of the settings.
pub struct Authenticator {
    pub tokens: RancherTokens,
    pub issuers: Arc<Issuers>,
    /// Sign-in through the directory, or `None` if there is no Rancher issuer.
    pub sign_in: Option<SignIn>,
    /// Token passthrough, or `None` unless `authentication.passthrough` is set.
    pub passthrough: Option<Arc<Passthrough>>,
    pub locks: LockCache,
    pub settings: Authentication,
}

impl Authenticator {
    /// Authenticates a caller. The token's format selects the method, and that method's result is final: a
    /// refused token is never passed through, and never falls back on the certificate.
    pub async fn authenticate(
        &self,
        token: Option<&str>,
        certificate: Option<&ClientCertificate>,
        now: Now,
    ) -> Result<Credential, Refusal> {
        let Some(token) = token else {
            let identity = self.admit(self.certificate_claims(certificate)?)?;
            let verification = Verification::Certificate(certificate.and_then(|shown| shown.valid_from));
            return Ok(Credential::Known { identity, verification });
        };
        if let Some(bearer) = Bearer::parse(token) {
            let (identity, verification) =
                self.tokens.authenticate(bearer, &self.settings.allow_reserved, now).await?;
            return Ok(Credential::Known { identity, verification: Verification::Token(verification) });
        }
        if let Some(result) = Box::pin(self.issuers.verify(token, now.wall)).await {
            let verified = result?;
            let (identity, _) = self.admit_jwt(&verified, verified.claims.clone(), now)?;
            return Ok(Credential::Known { identity, verification: Verification::Jwt(verified) });
        }
        Box::pin(self.passthrough()?.identify(token)).await.map(Credential::Passthrough)
    }

    /// Admits the holder of `credential`, unless the holder or the `--as` target is locked. This is the only
    /// way to create a `Caller`.
    pub fn let_in(
        &self,
        credential: Credential,
        acting_as: Option<Arc<Claims>>,
        now: Now,
    ) -> Result<Caller, Refusal> {
        let caller = Caller::new(credential, acting_as);
        self.check_locks(&caller, caller.claims(), now)?;
        Ok(caller)
    }

    /// Checks the locks on `claims`, which are the caller's current claims. Returns how long the result is
    /// valid.
    fn check_locks(&self, caller: &Caller, claims: &Claims, now: Now) -> Result<Duration, Refusal> {
        let check = |claims, facts| self.locks.check(claims, facts, |user| self.records(user), now);
        let facts = caller.credential().facts();
        let valid_for = check(claims, facts)?;
        // An exact lock may name the principal that a JWT has as its user name.
        if let Some(asserted) =
            caller.credential().jwt_claims().filter(|asserted| asserted.user() != claims.user())
        {
            check(asserted, facts)?;
        }
        if let Some(target) = caller.acting_as() {
            // The lock's reason is withheld, because any caller can ask to act as any user.
            check(target, CredentialFacts::default()).map_err(|refusal| {
                let message = format!(
                    "cannot act as {:?}: that user, or one of those groups, is locked out",
                    target.user()
                );
                Refusal::new(refusal.reason, message).with_detail(refusal.message)
            })?;
        }
        Ok(valid_for)
    }

    fn records(&self, user: &str) -> UserRecords {
        let entry = self.sign_in.as_ref().and_then(|sign_in| sign_in.directory.read().person(user).cloned());
        UserRecords { attribute: self.tokens.cache.user(user), entry }
    }

    /// Checks that a caller who was admitted earlier would still be admitted, with at least the same groups.
    /// Returns how long the result is valid if nothing changes. A JWT is accepted for `jwt_grace` after its
    /// expiry.
    pub async fn recheck(
        &self,
        caller: &Caller,
        certificate: Option<&ClientCertificate>,
        jwt_grace: Duration,
        now: Now,
    ) -> Result<Duration, Refusal> {
        let Credential::Known { identity, verification } = caller.credential() else {
            self.passthrough()?;
            return self.check_locks(caller, caller.claims(), now);
        };
        let (current, valid_for) = match verification {
            Verification::Token(verification) => {
                self.tokens.recheck(verification, identity, &self.settings.allow_reserved, now)?
            }
            Verification::Jwt(verified) => {
                let end = verified.expires_at.checked_add(jwt_grace).unwrap_or(Timestamp::MAX);
                if end <= now.wall {
                    return Err(Refusal::new(
                        Reason::Expired,
                        format!("the JWT expired at {}", verified.expires_at),
                    ));
                }
                let (identity, valid_for) =
                    self.admit_jwt(verified, self.issuers.recheck(verified).await?, now)?;
                (identity, valid_for.min(now.until(end)))
            }
            Verification::Certificate(_) => {
                (self.admit(self.certificate_claims(certificate)?)?, Duration::MAX)
            }
        };
        if !Arc::ptr_eq(current.claims(), identity.claims()) && !current.claims().covers(identity.claims()) {
            return Err(Refusal::new(
                Reason::IdentityChanged,
                "the user has lost a group, or is now another user",
            ));
        }
        Ok(valid_for.min(self.check_locks(caller, current.claims(), now)?))
    }

    /// Returns the identity for a JWT's `asserted` claims, and how long the result is valid if nothing
    /// changes.
    fn admit_jwt(
        &self,
        jwt: &Verified,
        asserted: Arc<Claims>,
        now: Now,
    ) -> Result<(Identity, Duration), Refusal> {
        let in_rancher = match &self.sign_in {
            Some(sign_in) => sign_in.resolve(jwt, &asserted, &self.tokens.cache, now)?,
            None => None,
        };
        let (claims, trusted_for) = in_rancher.unwrap_or((asserted, Duration::MAX));
        Ok((self.admit(claims)?, trusted_for))
    }

    fn admit(&self, claims: Arc<Claims>) -> Result<Identity, Refusal> {
        Identity::admit(claims, &self.settings.allow_reserved)
            .map_err(|error| Refusal::new(Reason::BadIdentity, error.to_string()))
    }

    fn certificate_claims(&self, certificate: Option<&ClientCertificate>) -> Result<Arc<Claims>, Refusal> {
        let missing = |message| Refusal::new(Reason::NoCredential, message);
        let certificate = certificate.ok_or_else(|| missing("the request has no bearer token"))?;
        if !self.settings.client_certificates {
            return Err(missing(
                "the request has no bearer token, and a client certificate alone is not taken here",
            ));
        }
        certificate.claims.clone().map_err(|error| {
            Refusal::new(Reason::BadIdentity, format!("the client certificate names nobody usable: {error}"))
        })
    }

    fn passthrough(&self) -> Result<&Passthrough, Refusal> {
        let message =
            "the bearer token is neither a Rancher token (NAME:SECRET) nor a JWT from a configured issuer";
        self.passthrough.as_deref().ok_or_else(|| Refusal::new(Reason::ForeignToken, message))
    }
}
