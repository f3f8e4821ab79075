//! Checking the directory, and explaining why one principal or JWT is or is not admitted.

use std::sync::Arc;

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::watch;

use super::{finding::Finding, locks::ClusterLocks, rancher_login};
use crate::{
    apiserver::client::ApiError,
    common::{
        config::Config,
        identity::{Claims, Identity, Name},
        util::text::some_of,
    },
    dataplane::authn::jwt::Issuers,
    resources::{
        locks::CredentialFacts,
        rancher::{
            ace::{AceApi, USER_ATTRIBUTES, User},
            describe_user,
            directory::{
                ACCESS, ACCESS_NAME, Access, Assertion, Denial, Directory, GroupSource, PEOPLE, Person,
                provider_of_user,
            },
        },
    },
};

const DIRECTORY: &str = "sign-in.directory";
const JWT: &str = "sign-in.jwt";
const PERSON: &str = "sign-in.person";
/// The age at which the directory's timestamp, which `sync` renews daily, is reported.
const OLD_MARK: SignedDuration = SignedDuration::from_hours(3 * 24);

/// The person whose sign-in is being checked.
#[derive(Clone)]
pub enum SignInSubject {
    Principal(String),
    Jwt(SecretString),
}

/// What an issuer asserts, or would assert, about an applicant.
pub struct Identified {
    asserted: Asserted,
    credential: CredentialFacts<'static>,
}

enum Asserted {
    InRancher(Assertion),
    /// The issuer belongs to none of Rancher's providers.
    Elsewhere(Arc<Claims>),
}

impl Identified {
    /// Returns the applicant's principal in Rancher, if there is one.
    pub fn principal(&self) -> Option<&str> {
        match &self.asserted {
            Asserted::InRancher(assertion) => Some(assertion.claims.user().as_str()),
            Asserted::Elsewhere(_) => None,
        }
    }
}

/// Determines what is asserted about `subject`, without contacting the cluster. `issuers` is `None` if they
/// could not be loaded.
pub async fn identify(
    subject: &SignInSubject,
    config: &Config,
    issuers: Option<&Issuers>,
    findings: &mut Vec<Finding>,
) -> Option<Identified> {
    let identified = match subject {
        SignInSubject::Principal(principal) => of_principal(principal, config, findings),
        SignInSubject::Jwt(jwt) => of_jwt(jwt, config, issuers?, findings).await,
    };
    identified.map_err(|finding| findings.push(finding)).ok()
}

fn has_issuers(config: &Config) -> bool {
    config.authentication.config_file.is_some() || !config.authentication.rancher_issuers.is_empty()
}

fn of_principal(
    principal: &str,
    config: &Config,
    findings: &mut Vec<Finding>,
) -> Result<Identified, Finding> {
    let unusable = || {
        let remedy = "give a user's whole principal, such as genericoidc_user://SUBJECT";
        Finding::fail(PERSON, format!("{principal:?} is not a user's principal"), remedy)
    };
    let provider = provider_of_user(principal).ok_or_else(unusable)?;
    let claims = Claims::new(principal, [""; 0]).map_err(|_| unusable())?;
    if has_issuers(config)
        && config.authentication.rancher_issuers.iter().all(|issuer| issuer.provider != provider)
    {
        let message = format!("no issuer speaks for the provider {provider}");
        findings.push(Finding::fail(JWT, message, "list its issuer in authentication.rancherIssuers"));
    }
    let group_source = GroupSource::Directory;
    let assertion = Assertion { provider: provider.into(), claims: claims.into(), group_source, jwt: None };
    Ok(Identified { asserted: Asserted::InRancher(assertion), credential: CredentialFacts::FUTURE })
}

async fn of_jwt(
    jwt: &SecretString,
    config: &Config,
    issuers: &Issuers,
    findings: &mut Vec<Finding>,
) -> Result<Identified, Finding> {
    if !has_issuers(config) {
        let remedy = "give --config the proxy's config file, which names the issuers under authentication";
        return Err(Finding::fail(JWT, "no issuer is configured, so no JWT is taken", remedy));
    }
    issuers.start(&watch::Sender::new(()));
    let result = issuers.verify(jwt.expose_secret(), Timestamp::now()).await.ok_or_else(|| {
        let remedy = "its `iss` must equal an issuer's url exactly, also in a slash at the end";
        Finding::fail(
            JWT,
            "the token is not a JWT from any issuer in authentication.configFile or rancherIssuers",
            remedy,
        )
    })?;
    let verified = result.map_err(|refusal| {
        Finding::fail(
            JWT,
            refusal.message,
            "sign in again; if that does not help, correct the issuer's entry or its client",
        )
    })?;
    let listed = config.authentication.rancher_issuers.iter().find(|listed| listed.url == verified.issuer);
    let message = format!(
        "{} vouches for {:?} until {:.0}",
        verified.issuer,
        verified.claims.user(),
        verified.expires_at
    );
    findings.push(match listed {
        Some(_) => Finding::ok(JWT, message),
        None => Finding::ok(
            JWT,
            format!("{message}; it is not in authentication.rancherIssuers, so that is no user of Rancher's"),
        ),
    });
    let claims = verified.claims.clone();
    let asserted = match listed {
        None => Asserted::Elsewhere(claims),
        Some(listed) => Asserted::InRancher(Assertion {
            provider: listed.provider.clone(),
            claims,
            group_source: issuers.group_source(&verified.issuer),
            jwt: Some(verified.raw_claims()),
        }),
    };
    Ok(Identified {
        asserted,
        credential: CredentialFacts { token: None, issued_at: verified.authenticated_at },
    })
}

/// Checks the directory if anything uses it, and whether the `subject` would be admitted.
pub async fn examine(
    ace: &AceApi,
    config: &Config,
    issuers: Option<&Issuers>,
    subject: Option<&Identified>,
    locks: &ClusterLocks,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut directory = Directory::default();
    let listed = &config.authentication.rancher_issuers;
    if !listed.is_empty() || subject.and_then(Identified::principal).is_some() {
        match read(ace).await {
            Ok(read) => directory = read,
            Err(error) => {
                let remedy = "let the credential list and watch aceusers and aceaccesses, as the Helm chart's roles do";
                return vec![Finding::fail(
                    DIRECTORY,
                    format!("the directory cannot be read: {error}"),
                    remedy,
                )];
            }
        }
        findings.extend(summary(&directory, config));
    }
    if let Some((access, issuers)) = directory.access.as_ref().zip(issuers) {
        for listed in listed {
            findings.extend(rancher_login::examine_issuer(listed, issuers, &access.login).await);
        }
    }
    match subject {
        None => {}
        Some(Identified { asserted: Asserted::Elsewhere(claims), credential }) => {
            findings.push(result(config, locks, claims, claims, *credential))
        }
        Some(Identified { asserted: Asserted::InRancher(assertion), credential }) => {
            match sign_in(ace, &directory, assertion).await {
                Ok(claims) => {
                    findings.push(result(config, locks, &claims, &assertion.claims, *credential));
                    let person = directory.person(claims.user().as_str());
                    findings.extend(
                        person.and_then(|person| rancher_login::examine_groups(assertion, person, &claims)),
                    );
                }
                Err(finding) => findings.push(finding),
            }
        }
    }
    findings
}

pub async fn read(ace: &AceApi) -> Result<Directory, ApiError> {
    let people = match ace.of(PEOPLE).list(Person::decode).await {
        Err(error) if error.is(StatusCode::NOT_FOUND) => return Ok(Directory::default()),
        listed => listed?.records,
    };
    let access = ace.of(ACCESS).only(ACCESS_NAME).list(Access::decode).await?.records.remove(ACCESS_NAME);
    Ok(Directory::new(access, people))
}

fn summary(directory: &Directory, config: &Config) -> Vec<Finding> {
    let Some(access) = &directory.access else {
        let remedy =
            "run `ace-proxy sync` for this cluster; if it runs, its log says what it may not read or write";
        return vec![Finding::fail(
            DIRECTORY,
            "there is no directory, so nobody can sign in as their Rancher user",
            remedy,
        )];
    };
    let mut findings = vec![Finding::ok(DIRECTORY, format!("people in the directory: {}", directory.len()))];
    findings.extend(age(access));
    for issuer in
        config.authentication.rancher_issuers.iter().filter(|issuer| !access.has_provider(&issuer.provider))
    {
        let message = format!(
            "{} speaks for {}, which is not an enabled provider in Rancher",
            issuer.url, issuer.provider
        );
        findings.push(Finding::fail(
            DIRECTORY,
            message,
            "`kubectl get authconfigs` in Rancher's cluster lists the providers",
        ));
    }
    findings
}

/// Reports a directory that `sync` has not confirmed for some days.
fn age(access: &Access) -> Option<Finding> {
    let now = Timestamp::now();
    let mark = access.synced_at.filter(|mark| now.duration_since(*mark) >= OLD_MARK)?;
    let end = access.expires_at();
    let expired = Denial::Expired(end);
    Some(if end <= now {
        Finding::fail(DIRECTORY, expired.to_string(), expired.remedy())
    } else {
        let message =
            format!("sync last confirmed the directory at {mark:.0}; from {end:.0}, nobody can sign in");
        Finding::warn(DIRECTORY, message, expired.remedy())
    })
}

async fn sign_in(ace: &AceApi, directory: &Directory, assertion: &Assertion) -> Result<Arc<Claims>, Finding> {
    let denied = |denial: Denial| Finding::fail(PERSON, denial.to_string(), denial.remedy());
    let claims = directory.sign_in(assertion, Timestamp::now()).map_err(denied)?;
    match ace.of(USER_ATTRIBUTES).get(claims.user().as_str()).await {
        Ok(Some(attribute)) if !User::decode(&attribute).enabled => Err(denied(Denial::disabled(&claims))),
        Ok(_) => Ok(claims.into()),
        Err(error) => {
            let message = format!("cannot tell whether Rancher's mirror has disabled the user: {error}");
            Err(Finding::fail(PERSON, message, "use a credential that may read clusteruserattributes"))
        }
    }
}

/// Reports whether the user with these `claims` would be admitted, given the claims that the issuer
/// `asserted`.
fn result(
    config: &Config,
    locks: &ClusterLocks,
    claims: &Arc<Claims>,
    asserted: &Claims,
    credential: CredentialFacts<'_>,
) -> Finding {
    if let Err(error) = Identity::admit(claims.clone(), &config.authentication.allow_reserved) {
        return Finding::fail(PERSON, error.to_string(), "take the user out of that group, or list it there");
    }
    let stopping = |claims: &Claims| locks.stopping("sign-in.lock", claims, credential);
    stopping(claims).or_else(|| stopping(asserted)).unwrap_or_else(|| {
        let groups: Vec<_> = claims.groups().iter().map(Name::as_str).collect();
        let user = describe_user(claims.user().as_str(), claims.login_name());
        Finding::ok(PERSON, format!("they get in as {user}, with the groups [{}]", some_of(&groups)))
    })
}
