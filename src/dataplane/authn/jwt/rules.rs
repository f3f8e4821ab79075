//! Validating and compiling one issuer's mappings and rules, as kube-apiserver does.

use super::{
    cel::{Expression, Variable},
    file::{ClaimRuleSpec, ExtraSpec, FieldError, JwtAuthenticator, SourceSpec, distinct, given},
};
use crate::common::{identity::ExtraKey, util::names::is_domain_prefixed_path};

const BOTH: &str = "takes claim or expression, not both";
const NEITHER: &str = "needs claim or expression";

pub struct Rules {
    pub username: Mapping,
    pub groups: Option<Mapping>,
    pub uid: Option<Mapping>,
    pub extra: Vec<(ExtraKey, Expression)>,
    pub claim_rules: Vec<ClaimRule>,
    pub user_rules: Vec<Condition>,
}

pub enum Mapping {
    Claim { name: String, prefix: String },
    Expression(Expression),
}

impl Mapping {
    pub fn prefix(&self) -> Option<&str> {
        match self {
            Self::Claim { prefix, .. } => Some(prefix),
            Self::Expression(_) => None,
        }
    }
}

pub enum ClaimRule {
    Equals { claim: String, value: String },
    Holds(Condition),
}

pub struct Condition {
    pub expression: Expression,
    pub message: Option<String>,
}

impl Rules {
    pub fn compile(entry: &JwtAuthenticator) -> Result<Self, FieldError> {
        let JwtAuthenticator {
            claim_validation_rules: claim_rules, user_validation_rules: user_rules, ..
        } = entry;
        let mappings = &entry.claim_mappings;
        distinct("claimValidationRules", ".claim", claim_rules.iter().map(|rule| given(&rule.claim)))?;
        distinct(
            "claimValidationRules",
            ".expression",
            claim_rules.iter().map(|rule| given(&rule.expression)),
        )?;
        distinct(
            "userValidationRules",
            ".expression",
            user_rules.iter().map(|rule| given(&rule.expression)),
        )?;
        distinct("claimMappings.extra", ".key", mappings.extra.iter().map(|extra| Some(extra.key.as_str())))?;
        FieldError::unless(
            mappings.uid.prefix.is_none(),
            "claimMappings.uid.prefix",
            "is not a field of uid",
        )?;
        let rules = Self {
            username: prefixed("claimMappings.username", &mappings.username)?
                .ok_or_else(|| FieldError::new("claimMappings.username", NEITHER))?,
            groups: prefixed("claimMappings.groups", &mappings.groups)?,
            uid: source("claimMappings.uid", &mappings.uid)?,
            extra: each("claimMappings.extra", &mappings.extra, extra)?,
            claim_rules: each("claimValidationRules", claim_rules, claim_rule)?,
            user_rules: each("userValidationRules", user_rules, |key, rule| {
                condition(key, Variable::User, &rule.expression, &rule.message)
            })?,
        };
        rules.check_email_is_verified()?;
        Ok(rules)
    }

    /// Returns every expression that reads `claims`.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let others = self.groups.iter().chain(&self.uid).filter_map(Mapping::expression);
        self.email_guards().chain(others)
    }

    /// Returns the expressions in which Kubernetes looks for a use of `email_verified`.
    fn email_guards(&self) -> impl Iterator<Item = &Expression> {
        let conditions = self.claim_rules.iter().filter_map(|rule| match rule {
            ClaimRule::Holds(condition) => Some(&condition.expression),
            ClaimRule::Equals { .. } => None,
        });
        let extra = self.extra.iter().map(|(_, expression)| expression);
        self.username.expression().into_iter().chain(extra).chain(conditions)
    }

    fn check_email_is_verified(&self) -> Result<(), FieldError> {
        let uses_email = self.username.expression().is_some_and(|expression| expression.selects("email"));
        FieldError::unless(
            !uses_email || self.email_guards().any(|expression| expression.selects("email_verified")),
            "claimMappings.username.expression",
            "uses claims.email, so it, an extra or a claim validation rule must use claims.email_verified",
        )
    }
}

impl Mapping {
    fn expression(&self) -> Option<&Expression> {
        match self {
            Self::Expression(expression) => Some(expression),
            Self::Claim { .. } => None,
        }
    }
}

fn each<S, T>(
    list: &str,
    specs: &[S],
    compile: impl Fn(&str, &S) -> Result<T, FieldError>,
) -> Result<Vec<T>, FieldError> {
    specs.iter().enumerate().map(|(index, spec)| compile(&format!("{list}[{index}]"), spec)).collect()
}

fn expression(key: &str, variable: Variable, text: &Option<String>) -> Result<Expression, FieldError> {
    let text = given(text).ok_or_else(|| FieldError::new(key, "is required"))?;
    Expression::compile(text, variable).map_err(|problem| FieldError::new(key, problem))
}

fn source(key: &str, spec: &SourceSpec) -> Result<Option<Mapping>, FieldError> {
    Ok(match (given(&spec.claim), given(&spec.expression)) {
        (Some(_), Some(_)) => return Err(FieldError::new(key, BOTH)),
        (Some(name), None) => {
            Some(Mapping::Claim { name: name.into(), prefix: spec.prefix.clone().unwrap_or_default() })
        }
        (None, Some(_)) => Some(Mapping::Expression(expression(
            &format!("{key}.expression"),
            Variable::Claims,
            &spec.expression,
        )?)),
        (None, None) => None,
    })
}

fn prefixed(key: &str, spec: &SourceSpec) -> Result<Option<Mapping>, FieldError> {
    let problem = match (source(key, spec)?, &spec.prefix) {
        (Some(Mapping::Claim { .. }), None) => r#"is required with claim; write "" for no prefix"#,
        (Some(Mapping::Expression(_)), Some(_)) => "cannot be used with expression",
        (source, _) => return Ok(source),
    };
    Err(FieldError::new(format!("{key}.prefix"), problem))
}

fn extra(key: &str, spec: &ExtraSpec) -> Result<(ExtraKey, Expression), FieldError> {
    let at = format!("{key}.key");
    let is_sound = is_domain_prefixed_path(&spec.key);
    FieldError::unless(is_sound, &at, "must be a lower-case domain and path, such as example.com/team")?;
    let (domain, _) = spec.key.split_once('/').unwrap_or_default();
    let is_reserved = [".k8s.io", ".kubernetes.io"].iter().any(|end| format!(".{domain}").ends_with(end));
    FieldError::unless(!is_reserved, &at, "is under k8s.io or kubernetes.io, which are reserved")?;
    Ok((
        ExtraKey::new(&spec.key).map_err(|error| FieldError::new(&at, error))?,
        expression(&format!("{key}.valueExpression"), Variable::Claims, &spec.value_expression)?,
    ))
}

fn claim_rule(key: &str, spec: &ClaimRuleSpec) -> Result<ClaimRule, FieldError> {
    match (given(&spec.claim), given(&spec.expression)) {
        (Some(_), Some(_)) => Err(FieldError::new(key, BOTH)),
        (None, None) => Err(FieldError::new(key, NEITHER)),
        (Some(claim), None) => {
            FieldError::unless(
                given(&spec.message).is_none(),
                format!("{key}.message"),
                "cannot be used with claim",
            )?;
            Ok(ClaimRule::Equals {
                claim: claim.into(),
                value: spec.required_value.clone().unwrap_or_default(),
            })
        }
        (None, Some(_)) => {
            let is_alone = given(&spec.required_value).is_none();
            FieldError::unless(is_alone, format!("{key}.requiredValue"), "cannot be used with expression")?;
            condition(key, Variable::Claims, &spec.expression, &spec.message).map(ClaimRule::Holds)
        }
    }
}

fn condition(
    key: &str,
    variable: Variable,
    text: &Option<String>,
    message: &Option<String>,
) -> Result<Condition, FieldError> {
    let key = format!("{key}.expression");
    let expression = expression(&key, variable, text)?;
    FieldError::unless(
        expression.may_be_bool(),
        key,
        "must evaluate to bool: compare, as in `claims.x == true`",
    )?;
    Ok(Condition { expression, message: given(message).map(Into::into) })
}
