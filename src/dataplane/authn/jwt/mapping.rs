//! Mapping a verified payload to a user.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use tracing::warn;

use super::{
    cel::{self, Input, Variable},
    error::{ClaimsError, invalid},
    payload::{Payload, as_text, as_texts},
    rules::{ClaimRule, Condition, Mapping, Rules},
};
use crate::common::{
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
    /// Maps a payload to its user. If that needs CEL, the work runs on a CEL thread.
    pub async fn apply(self: Arc<Self>, payload: Payload) -> Result<Claims, Refusal> {
        let needs_cel = self.expressions().next().is_some() || !self.user_rules.is_empty();
        let map = move || Ok::<_, ClaimsError>(self.user(&payload)?.into_claims()?);
        if !needs_cel {
            return map().map_err(invalid);
        }
        let mapped = cel::isolated(map).await;
        mapped
            .map_err(|error| {
                Refusal::new(Reason::Overloaded, format!("the JWT could not be evaluated: {error}"))
            })?
            .map_err(invalid)
    }

    /// Runs all mappings and validation rules. All must pass, so their order only decides which error is
    /// reported. The rules with the operator's own messages run first.
    fn user(&self, payload: &Payload) -> Result<MappedUser, ClaimsError> {
        self.check_distributed(payload)?;
        let claims = Input::new(Variable::Claims, payload.claims());
        for rule in &self.claim_rules {
            match rule {
                ClaimRule::Holds(condition) => condition.check(&claims)?,
                ClaimRule::Equals { claim, value } if payload.text(claim)? == value => {}
                ClaimRule::Equals { claim, .. } => {
                    return Err(ClaimsError::WrongValue(claim.clone()));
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

    /// Runs only the mappings of the user name and the groups.
    pub fn user_and_groups(&self, payload: &Payload) -> Result<(String, Vec<String>), ClaimsError> {
        let claims = Input::new(Variable::Claims, payload.claims());
        Ok((self.username(payload, &claims)?, self.groups(payload, &claims)?))
    }

    /// Refuses a distributed groups claim. The apiserver would fetch the groups from a URL in the token. The
    /// proxy does not, and continuing without the groups would change who the user is. The apiserver does not
    /// resolve distributed claims for expressions either.
    fn check_distributed(&self, payload: &Payload) -> Result<(), ClaimsError> {
        for claim in payload.distributed() {
            if matches!(&self.groups, Some(Mapping::Claim { name, .. }) if name == claim) {
                return Err(ClaimsError::Distributed(claim.into()));
            }
            if self.expressions().any(|expression| expression.reads(claim))
                && let Some(suppressed) = UNSEEN_CLAIMS.admit()
            {
                warn!(claim, suppressed, "a JWT has a distributed claim, which expressions see as missing");
            }
        }
        Ok(())
    }

    fn username(&self, payload: &Payload, claims: &Input) -> Result<String, ClaimsError> {
        let is_email = matches!(&self.username, Mapping::Claim { name, .. } if name == "email");
        if is_email && payload.get("email_verified").is_some_and(|verified| verified != true) {
            return Err(ClaimsError::UnverifiedEmail);
        }
        text(&self.username, payload, claims)
    }

    fn groups(&self, payload: &Payload, claims: &Input) -> Result<Vec<String>, ClaimsError> {
        match &self.groups {
            None => Ok(Vec::new()),
            Some(Mapping::Expression(expression)) => Ok(expression.texts(claims)?),
            Some(Mapping::Claim { name, prefix }) => {
                let groups = as_texts(payload.get(name).unwrap_or(&Value::Null))
                    .ok_or_else(|| ClaimsError::WrongType(name.clone(), "a string or a list of strings"))?;
                Ok(groups.into_iter().map(|group| format!("{prefix}{group}")).collect())
            }
        }
    }

    fn extra(&self, payload: &Payload, claims: &Input) -> Result<Vec<(ExtraKey, Vec<String>)>, ClaimsError> {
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

fn text(source: &Mapping, payload: &Payload, claims: &Input) -> Result<String, ClaimsError> {
    match source {
        Mapping::Claim { name, prefix } => Ok(format!("{prefix}{}", payload.text(name)?)),
        Mapping::Expression(expression) => Ok(expression.text(claims)?),
    }
}

impl Condition {
    fn check(&self, input: &Input) -> Result<(), ClaimsError> {
        match (self.expression.holds(input), &self.message) {
            (Ok(true), _) => Ok(()),
            (Ok(false), Some(message)) => Err(ClaimsError::Rule(message.clone())),
            (Ok(false), None) => {
                Err(ClaimsError::Rule(format!("the token breaks the rule {}", self.expression)))
            }
            (Err(error), Some(message)) => Err(ClaimsError::Rule(format!("{message} ({error})"))),
            (Err(error), None) => Err(error.into()),
        }
    }
}

impl MappedUser {
    fn to_json(&self) -> Value {
        let extra: BTreeMap<_, _> = self.extra.iter().map(|(key, values)| (key.key(), values)).collect();
        json!({"username": self.name, "uid": self.uid, "groups": self.groups, "extra": extra})
    }

    fn into_claims(self) -> Result<Claims, IdentityError> {
        // An empty group is dropped, because no header can carry it and no binding can name it.
        let mut claims = Claims::new(&self.name, self.groups.iter().filter(|group| !group.is_empty()))?;
        if !self.uid.is_empty() {
            claims = claims.with_uid(&self.uid)?;
        }
        for (key, values) in self.extra {
            for value in &values {
                // An invalid mapped extra is an error, because the operator configured it and an authorizer
                // may depend on it.
                claims = match key == ExtraKey::CREDENTIAL_ID {
                    true => claims.with_description(key.clone(), value),
                    false => claims.with_extra(key.clone(), value)?,
                };
            }
        }
        Ok(claims)
    }
}
