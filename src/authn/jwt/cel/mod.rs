//! CEL as kube-apiserver evaluates it.
//!
//! The `cel` crate parses and evaluates. It checks nothing beforehand, has no cost limit, and differs
//! from cel-go in corners, so `check` refuses what we cannot honour, `rewrite` steers around the
//! corners, and `library` lists every function, with those that Kubernetes adds.

mod budget;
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
