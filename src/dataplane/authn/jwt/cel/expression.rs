//! Compiling and evaluating one expression.

use std::fmt;

use cel::{
    ExecutionError, IdedExpr, Value,
    common::ast::{Expr, operators},
};

use super::{
    check,
    check::Usage,
    error::{CompileError, EvaluationError, EvaluationProblem, MAX_NESTING, MAX_SOURCE_BYTES},
    input::{Input, Variable},
    library, rewrite, sandbox,
    sandbox::is_isolated,
};
use crate::common::util::text::clipped;

/// A compiled expression. It must be compiled and evaluated inside [`super::isolated`].
pub struct Expression {
    source: String,
    tree: IdedExpr,
    usage: Usage,
}

impl Expression {
    pub fn compile(source: &str, variable: Variable) -> Result<Self, CompileError> {
        debug_assert!(is_isolated());
        if source.len() > MAX_SOURCE_BYTES {
            return Err(CompileError::TooLong);
        }
        let parser = library::ENVIRONMENT.parser().max_recursion_depth(MAX_NESTING);
        let mut tree = parser.parse(source).map_err(|errors| syntax_error(&errors))?;
        let usage = check::check(&tree, variable)?;
        rewrite::rewrite(&mut tree);
        Ok(Self { source: source.into(), tree, usage })
    }

    /// Returns whether the expression contains `claims.NAME` or `claims.?NAME`, which are the only forms that
    /// Kubernetes looks for.
    pub fn selects(&self, name: &str) -> bool {
        self.usage.selected.contains(name)
    }

    /// Returns whether the expression refers to the claim in any form.
    pub fn reads(&self, name: &str) -> bool {
        self.selects(name) || self.usage.indexed.contains(name)
    }

    pub fn may_be_bool(&self) -> bool {
        self.usage.may_be_bool
    }

    pub fn holds(&self, input: &Input) -> Result<bool, EvaluationError> {
        match self.evaluate(input)? {
            Value::Bool(truth) => Ok(truth),
            _ => Err(self.error(EvaluationProblem::WrongType("true or false"))),
        }
    }

    pub fn text(&self, input: &Input) -> Result<String, EvaluationError> {
        as_text(&self.evaluate(input)?).ok_or_else(|| self.error(EvaluationProblem::WrongType("a string")))
    }

    /// Evaluates to a string, a list of strings or null, and returns the non-empty strings.
    pub fn texts(&self, input: &Input) -> Result<Vec<String>, EvaluationError> {
        if ends_in_a_split(&self.tree, input) {
            return Err(self.error(EvaluationProblem::EndsInSplit));
        }
        let texts = match self.evaluate(input)? {
            Value::Null => Some(Vec::new()),
            Value::List(items) => items.iter().map(as_text).collect(),
            single => as_text(&single).map(|text| vec![text]),
        };
        let mut texts =
            texts.ok_or_else(|| self.error(EvaluationProblem::WrongType("a string or a list of strings")))?;
        texts.retain(|text| !text.is_empty());
        Ok(texts)
    }

    pub(super) fn evaluate(&self, input: &Input) -> Result<Value, EvaluationError> {
        debug_assert!(is_isolated());
        match sandbox::within(|| input.context().resolve(&self.tree)) {
            Some(result) => result.map_err(|error| self.error(EvaluationProblem::Failed(describe(&error)))),
            None => Err(self.error(EvaluationProblem::TooCostly)),
        }
    }

    fn error(&self, problem: EvaluationProblem) -> EvaluationError {
        EvaluationError { expression: self.to_string(), problem }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", clipped(&self.source.split_whitespace().collect::<Vec<_>>().join(" "), 200))
    }
}

/// Returns whether the value comes directly from `split` or `findAll`. The apiserver accepts only two Go
/// types of list, and these functions return a third.
fn ends_in_a_split(node: &IdedExpr, input: &Input) -> bool {
    let Expr::Call(call) = &node.expr else { return false };
    match (call.func_name.as_str(), call.args.as_slice()) {
        ("split" | "@findAll", _) => true,
        ("dyn", [inner]) => ends_in_a_split(inner, input),
        (operators::CONDITIONAL, [condition, then, otherwise]) => {
            let holds =
                matches!(sandbox::within(|| input.context().resolve(condition)), Some(Ok(Value::Bool(true))));
            ends_in_a_split(if holds { then } else { otherwise }, input)
        }
        _ => false,
    }
}

fn as_text(value: &Value) -> Option<String> {
    if let Value::String(text) = value { Some(text.to_string()) } else { None }
}

fn syntax_error(errors: &cel::ParseErrors) -> CompileError {
    match errors.errors.first() {
        Some(error) if error.msg.contains("Recursion") || error.source.is_some() && error.pos == (0, 0) => {
            CompileError::TooDeep
        }
        Some(error) => CompileError::Syntax {
            line: error.pos.0,
            column: error.pos.1,
            message: clipped(&error.msg, 200).into(),
        },
        None => CompileError::NotCel,
    }
}

/// Describes an error. The `cel` crate's own messages are not used because they print values, and a claim can
/// contain a secret.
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
