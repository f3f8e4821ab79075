//! One compiled expression, and evaluating it.

use std::fmt;

use cel::{
    ExecutionError, IdedExpr, Value,
    common::ast::{Expr, operators},
};

use super::{
    budget,
    check::{self, Usage},
    input::{Input, Variable},
    library, rewrite,
    sandbox::isolated,
};
use crate::util::text::clipped;

const MAX_SOURCE_BYTES: usize = 32 << 10;
pub(super) const MAX_NESTING: u16 = 64;

/// Evaluate it only inside [`isolated`].
pub struct Expression {
    source: String,
    tree: IdedExpr,
    usage: Usage,
}

impl Expression {
    pub fn compile(source: &str, variable: Variable) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("is longer than {} KiB", MAX_SOURCE_BYTES >> 10));
        }
        let compile = || {
            let parser = library::ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING);
            let mut tree = parser.parse(source).map_err(|errors| syntax_error(&errors))?;
            let usage = check::check(&tree, variable)?;
            rewrite::rewrite(&mut tree);
            Ok(Self { source: source.into(), tree, usage })
        };
        isolated(compile).map_err(|error| format!("cannot be compiled: {error}"))?
    }

    /// Whether it says `claims.NAME` or `claims.?NAME`, which is all that Kubernetes looks for.
    pub fn selects(&self, name: &str) -> bool {
        self.usage.selected.contains(name)
    }

    /// Whether it names the claim in any way.
    pub fn reads(&self, name: &str) -> bool {
        self.selects(name) || self.usage.indexed.contains(name)
    }

    pub fn may_be_bool(&self) -> bool {
        self.usage.may_be_bool
    }

    pub fn holds(&self, input: &Input) -> Result<bool, String> {
        match self.evaluate(input)? {
            Value::Bool(truth) => Ok(truth),
            _ => Err(format!("{self} did not give true or false")),
        }
    }

    pub fn text(&self, input: &Input) -> Result<String, String> {
        as_text(&self.evaluate(input)?).ok_or_else(|| format!("{self} did not give a string"))
    }

    /// A string, a list of strings or null. Empty strings are left out.
    pub fn texts(&self, input: &Input) -> Result<Vec<String>, String> {
        if ends_in_a_split(&self.tree, input) {
            return Err(format!(
                "{self} ends in split() or findAll(), which kube-apiserver refuses too: add .map(x, x)"
            ));
        }
        let texts = match self.evaluate(input)? {
            Value::Null => Some(Vec::new()),
            Value::List(items) => items.iter().map(as_text).collect(),
            single => as_text(&single).map(|text| vec![text]),
        };
        let mut texts = texts.ok_or_else(|| format!("{self} did not give a string or a list of strings"))?;
        texts.retain(|text| !text.is_empty());
        Ok(texts)
    }

    pub(super) fn evaluate(&self, input: &Input) -> Result<Value, String> {
        match budget::within(|| input.context().resolve(&self.tree)) {
            Some(result) => result.map_err(|error| format!("{self} failed: {}", describe(&error))),
            None => Err(format!("{self} is too costly for these claims")),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", clipped(&self.source.split_whitespace().collect::<Vec<_>>().join(" "), 200))
    }
}

/// The apiserver takes a list only in two of Go's forms, and these two functions give a third.
fn ends_in_a_split(node: &IdedExpr, input: &Input) -> bool {
    let Expr::Call(call) = &node.expr else { return false };
    match (call.func_name.as_str(), call.args.as_slice()) {
        ("split" | "@findAll", _) => true,
        ("dyn", [inner]) => ends_in_a_split(inner, input),
        (operators::CONDITIONAL, [condition, then, otherwise]) => {
            let holds =
                matches!(budget::within(|| input.context().resolve(condition)), Some(Ok(Value::Bool(true))));
            ends_in_a_split(if holds { then } else { otherwise }, input)
        }
        _ => false,
    }
}

fn as_text(value: &Value) -> Option<String> {
    if let Value::String(text) = value { Some(text.to_string()) } else { None }
}

fn syntax_error(errors: &cel::ParseErrors) -> String {
    match errors.errors.first() {
        Some(error) if error.msg.contains("Recursion") || error.source.is_some() && error.pos == (0, 0) => {
            format!("is not CEL, or nests more than {MAX_NESTING} deep")
        }
        Some(error) => {
            format!("is not CEL: at {}:{}, {}", error.pos.0, error.pos.1, clipped(&error.msg, 200))
        }
        None => "is not CEL".into(),
    }
}

/// The crate's own messages print values, and a claim can hold a secret.
fn describe(error: &ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {}", clipped(key, 64)),
        ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. } => error.to_string(),
        ExecutionError::FunctionError { function, message } if function == library::WHOLE_CLAIMS => {
            message.clone()
        }
        ExecutionError::FunctionError { function, .. } => format!("{function}() cannot use its arguments"),
        ExecutionError::IndexOutOfBounds(_) => "an index is out of range".into(),
        _ => "an operator cannot use its operands".into(),
    }
}
