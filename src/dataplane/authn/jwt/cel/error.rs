//! The errors of compiling and evaluating an expression. Each message completes a sentence whose subject is
//! the expression.

pub(super) const MAX_SOURCE_BYTES: usize = 32 << 10;
pub(super) const MAX_NESTING: u16 = 64;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("is longer than {} KiB", MAX_SOURCE_BYTES >> 10)]
    TooLong,
    #[error("is not CEL, or nests more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("is not CEL")]
    NotCel,
    #[error("is not CEL: at {line}:{column}, {message}")]
    Syntax { line: isize, column: isize, message: String },
    /// The expression is valid CEL, but this interpreter cannot evaluate it as Kubernetes would.
    #[error("{0}")]
    Unsupported(String),
}

/// A failed evaluation. The message never quotes a claim, because a claim can contain a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{expression} {problem}")]
pub struct EvaluationError {
    pub(super) expression: String,
    pub(super) problem: EvaluationProblem,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum EvaluationProblem {
    #[error("did not give {0}")]
    WrongType(&'static str),
    #[error("ends in split() or findAll(), which kube-apiserver refuses too: add .map(x, x)")]
    EndsInSplit,
    #[error("is too costly for these claims")]
    TooCostly,
    #[error("failed: {0}")]
    Failed(String),
}
