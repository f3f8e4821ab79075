//! Whether there is a directory, and why one principal or JWT does or does not get in.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::watch;

use super::{finding::Finding, locks};
use crate::{
    authn::jwt::Issuers,
    config::Config,
    identity::{Claims, Identity, Name},
    k8s::ApiError,
    locks::LockIndex,
    rancher::{
        ace::AceApi,
        describe_user,
        directory::{ACCESS, ACCESS_NAME, Access, Directory, PEOPLE, Person, provider_of_user},
    },
    util::{files::Files, text::some_of},
};

const DIRECTORY: &str = "sign-in.directory";
const JWT: &str = "sign-in.jwt";
const PERSON: &str = "sign-in.person";

/// Who is in question.
#[derive(Clone)]
pub enum Applicant {
    Principal(String),
    Jwt(SecretString),
}

/// What an issuer says, or would say, of an applicant.
pub struct Assertion {
    claims: Arc<Claims>,
    /// `None` for a JWT whose issuer speaks for none of Rancher's providers.
    provider: Option<String>,
    has_groups: bool,
}

impl Assertion {
    /// Their principal in Rancher, if they have one.
    pub fn principal(&self) -> Option<&str> {
        self.provider.as_ref().map(|_| self.claims.user().as_str())
    }
}

/// Works out what is asserted of `applicant`, as far as that needs no cluster.
pub async fn identify(
    applicant: &Applicant,
    config: &Config,
    findings: &mut Vec<Finding>,
) -> Option<Assertion> {
    let assertion = match applicant {
        Applicant::Principal(principal) => of_principal(principal, config, findings),
        Applicant::Jwt(jwt) => of_jwt(jwt, config, findings).await,
    };
    assertion.map_err(|finding| findings.push(finding)).ok()
}

fn of_principal(principal: &str, config: &Config, findings: &mut Vec<Finding>) -> Result<Assertion, Finding> {
    let unusable = || {
        let remedy = "give a user's whole principal, such as genericoidc_user://SUBJECT";
        Finding::fail(PERSON, format!("{principal:?} is not a user's principal"), remedy)
    };
    let provider = provider_of_user(principal).ok_or_else(unusable)?;
    let claims = Claims::new(principal, [""; 0]).map_err(|_| unusable())?;
    let authentication = &config.authentication;
    if authentication.config_file.is_some()
        && authentication.rancher_issuers.iter().all(|issuer| issuer.provider != provider)
    {
        let message = format!("no issuer speaks for the provider {provider}");
        findings.push(Finding::fail(JWT, message, "list its issuer in authentication.rancherIssuers"));
    }
    Ok(Assertion { claims: claims.into(), provider: Some(provider.into()), has_groups: false })
}

async fn of_jwt(
    jwt: &SecretString,
    config: &Config,
    findings: &mut Vec<Finding>,
) -> Result<Assertion, Finding> {
    let Some(file) = &config.authentication.config_file else {
        let remedy =
            "give --config the proxy's config file, whose authentication.configFile names the issuers";
        return Err(Finding::fail(JWT, "no issuer is configured, so no JWT is taken", remedy));
    };
    let issuers = Issuers::load(file, &mut Files::default(), None).await;
    let issuers = issuers.map_err(|error| Finding::fail(JWT, error.to_string(), "correct that file"))?;
    issuers.start(&watch::Sender::new(()));
    let verdict = issuers.verify(jwt.expose_secret(), Timestamp::now()).await.ok_or_else(|| {
        let remedy = "its `iss` must equal an issuer's url exactly, also in a slash at the end";
        Finding::fail(JWT, "it is not a JWT from any issuer in authentication.configFile", remedy)
    })?;
    let verified = verdict.map_err(|refusal| {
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
    Ok(Assertion {
        claims: verified.claims.clone(),
        provider: listed.map(|listed| listed.provider.clone()),
        has_groups: issuers.maps_groups(&verified.issuer),
    })
}

/// Examines the directory if anything needs it, and whether it lets in whom the `assertion` names.
pub async fn examine(
    ace: &AceApi,
    config: &Config,
    assertion: Option<&Assertion>,
    locks: &LockIndex,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut directory = Directory::default();
    if !config.authentication.rancher_issuers.is_empty() || assertion.and_then(Assertion::principal).is_some()
    {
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
    findings.extend(assertion.map(|assertion| verdict(&directory, config, assertion, locks)));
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

fn verdict(directory: &Directory, config: &Config, assertion: &Assertion, locks: &LockIndex) -> Finding {
    let claims = match &assertion.provider {
        None => assertion.claims.clone(),
        Some(provider) => match directory.sign_in(provider, &assertion.claims, assertion.has_groups) {
            Ok(claims) => claims.into(),
            Err(denial) => return Finding::fail(PERSON, denial.to_string(), denial.remedy()),
        },
    };
    if let Err(error) = Identity::admit(claims.clone(), &config.authentication.allow_reserved) {
        return Finding::fail(PERSON, error.to_string(), "take the user out of that group, or list it there");
    }
    let stopping = |claims: &Claims| locks::stopping("sign-in.lock", locks, claims, None);
    stopping(&claims).or_else(|| stopping(&assertion.claims)).unwrap_or_else(|| {
        let groups: Vec<_> = claims.groups().iter().map(Name::as_str).collect();
        let user = describe_user(claims.user().as_str(), claims.login_name());
        Finding::ok(PERSON, format!("they get in as {user}, with the groups [{}]", some_of(&groups)))
    })
}
