//! From a signed payload to the user that it stands for.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tracing::warn;

use super::{
    cel::{self, Input, Variable},
    error::invalid,
    payload::{Payload, as_text, as_texts},
    rules::{ClaimRule, Condition, Mapping, Rules},
};
use crate::{
    identity::{Claims, ExtraKey, IdentityError},
    refusal::{Reason, Refusal},
    telemetry::LogThrottle,
};

static UNSEEN_CLAIMS: LogThrottle = LogThrottle::per_second(1);

struct MappedUser {
    name: String,
    uid: String,
    groups: Vec<String>,
    extra: Vec<(ExtraKey, Vec<String>)>,
}

impl Rules {
    pub fn apply(&self, payload: &Payload) -> Result<Claims, Refusal> {
        let user = if self.expressions().next().is_none() && self.user_rules.is_empty() {
            self.user(payload)
        } else {
            cel::isolated(|| self.user(payload)).map_err(|error| {
                Refusal::new(Reason::Overloaded, format!("the JWT could not be judged: {error}"))
            })?
        };
        user.map_err(invalid)?.into_claims().map_err(invalid)
    }

    /// All steps must pass, so their order decides only which refusal is told. The operator's own
    /// messages come first.
    fn user(&self, payload: &Payload) -> Result<MappedUser, String> {
        self.check_distributed(payload)?;
        let claims = Input::new(Variable::Claims, payload.claims());
        for rule in &self.claim_rules {
            match rule {
                ClaimRule::Holds(condition) => condition.check(&claims)?,
                ClaimRule::Equals { claim, value } if payload.text(claim)? == value => {}
                ClaimRule::Equals { claim, .. } => {
                    return Err(format!("its claim {claim:?} does not have the required value"));
                }
            }
        }
        let user = MappedUser {
            name: self.username(payload, &claims)?,
            uid: self.uid.as_ref().map(|uid| text(uid, payload, &claims)).transpose()?.unwrap_or_default(),
            groups: self.groups(payload, &claims)?,
            extra: self.extra(payload, &claims)?,
        };
        if !self.user_rules.is_empty() {
            let fields = user.to_json();
            let user = Input::new(Variable::User, &fields);
            self.user_rules.iter().try_for_each(|condition| condition.check(&user))?;
        }
        Ok(user)
    }

    /// The apiserver fetches a distributed groups claim from wherever the token says. We do not, and
    /// going on without the groups would make the user somebody else. To expressions it shows none.
    fn check_distributed(&self, payload: &Payload) -> Result<(), String> {
        for claim in payload.distributed() {
            if matches!(&self.groups, Some(Mapping::Claim { name, .. }) if name == claim) {
                return Err(format!(
                    "its claim {claim:?} is a distributed claim, which is not supported: \
                     have the issuer put fewer groups, or roles, in the token itself"
                ));
            }
            if self.expressions().any(|expression| expression.reads(claim))
                && let Some(suppressed) = UNSEEN_CLAIMS.admit()
            {
                warn!(claim, suppressed, "a JWT has a distributed claim, which expressions see as missing");
            }
        }
        Ok(())
    }

    fn username(&self, payload: &Payload, claims: &Input) -> Result<String, String> {
        let is_email = matches!(&self.username, Mapping::Claim { name, .. } if name == "email");
        if is_email && payload.get("email_verified").is_some_and(|verified| verified != true) {
            return Err("its email address is not verified".into());
        }
        text(&self.username, payload, claims)
    }

    fn groups(&self, payload: &Payload, claims: &Input) -> Result<Vec<String>, String> {
        match &self.groups {
            None => Ok(Vec::new()),
            Some(Mapping::Expression(expression)) => expression.texts(claims),
            Some(Mapping::Claim { name, prefix }) => {
                let groups = as_texts(payload.get(name).unwrap_or(&Value::Null))
                    .ok_or_else(|| format!("its claim {name:?} is not a string or a list of strings"))?;
                Ok(groups.into_iter().map(|group| format!("{prefix}{group}")).collect())
            }
        }
    }

    fn extra(&self, payload: &Payload, claims: &Input) -> Result<Vec<(ExtraKey, Vec<String>)>, String> {
        let mut extra = Vec::new();
        if let Some(id) = payload.get("jti").and_then(as_text).filter(|id| !id.is_empty()) {
            extra.push((ExtraKey::CREDENTIAL_ID, vec![format!("JTI={id}")]));
        }
        for (key, expression) in &self.extra {
            extra.push((key.clone(), expression.texts(claims)?));
        }
        extra.retain(|(_, values)| !values.is_empty());
        Ok(extra)
    }
}

fn text(source: &Mapping, payload: &Payload, claims: &Input) -> Result<String, String> {
    match source {
        Mapping::Claim { name, prefix } => Ok(format!("{prefix}{}", payload.text(name)?)),
        Mapping::Expression(expression) => expression.text(claims),
    }
}

impl Condition {
    fn check(&self, input: &Input) -> Result<(), String> {
        match (self.expression.holds(input), &self.message) {
            (Ok(true), _) => Ok(()),
            (Ok(false), Some(message)) => Err(message.clone()),
            (Ok(false), None) => Err(format!("it breaks the rule {}", self.expression)),
            (Err(error), Some(message)) => Err(format!("{message} ({error})")),
            (Err(error), None) => Err(error),
        }
    }
}

impl MappedUser {
    fn to_json(&self) -> Value {
        let extra: BTreeMap<_, _> = self.extra.iter().map(|(key, values)| (key.key(), values)).collect();
        json!({"username": self.name, "uid": self.uid, "groups": self.groups, "extra": extra})
    }

    fn into_claims(self) -> Result<Claims, IdentityError> {
        // No header can carry a group with no name, and no binding can name one.
        let mut claims = Claims::new(&self.name, self.groups.iter().filter(|group| !group.is_empty()))?;
        if !self.uid.is_empty() {
            claims = claims.with_uid(&self.uid)?;
        }
        for (key, values) in self.extra {
            claims = values.iter().try_fold(claims, |claims, value| claims.with_extra(key.clone(), value))?;
        }
        Ok(claims)
    }
}
