//! The variable that an expression is evaluated against.

use std::{cell::OnceCell, collections::HashMap};

use cel::{Context, Value};
use serde_json::Value as Json;

use super::library;

/// The one variable that an expression sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Variable {
    Claims,
    User,
}

impl Variable {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Claims => "claims",
            Self::User => "user",
        }
    }
}

/// A variable's value, which is converted to CEL when an expression first needs it.
pub struct Input<'a> {
    variable: Variable,
    json: &'a Json,
    context: OnceCell<Context<'static, 'static>>,
}

impl<'a> Input<'a> {
    pub fn new(variable: Variable, json: &'a Json) -> Self {
        Self { variable, json, context: OnceCell::new() }
    }

    pub(super) fn context(&self) -> &Context<'static, 'static> {
        self.context.get_or_init(|| {
            let mut context = Context::with_env(library::ENVIRONMENT.clone());
            context.add_variable_from_value(self.variable.name(), from_json(self.json));
            context
        })
    }
}

/// Converts JSON to CEL. As in Go, every JSON number becomes a double.
fn from_json(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.as_str(), from_json(value)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
