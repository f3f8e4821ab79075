//! Evaluating CEL as kube-apiserver does.
//!
//! The `cel` crate parses and evaluates expressions, but it has no type check and no cost limit, and it
//! differs from cel-go in edge cases. `check` therefore rejects unsupported expressions, `rewrite` works
//! around the differences, and `library` lists every function, including those that Kubernetes adds.

mod check;
mod error;
mod expression;
mod functions;
mod input;
mod library;
mod pattern;
mod rewrite;
mod sandbox;
#[cfg(test)]
mod tests;

pub use self::{
    error::EvaluationError,
    expression::Expression,
    input::{Input, Variable},
    sandbox::isolated,
};
