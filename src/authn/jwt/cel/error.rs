//! Why an expression is refused, or gives no result. Each message completes a sentence about it.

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
    /// It is CEL, but not what this interpreter can be trusted with.
    #[error("{0}")]
    Unsupported(String),
}

/// A failed evaluation. It never quotes a claim, which can hold a secret.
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
