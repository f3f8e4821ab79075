//! Tokens, each with the verdict that it must get.

use serde_json::Value;

use super::{issuer::Issuer, setup::with};

pub struct Case {
    pub name: String,
    pub token: String,
    /// The right verdict, so that the proxy and the apiserver cannot agree merely by refusing everything.
    pub accepted: bool,
}

/// One entry of the file, and tokens for it, of which the first is good.
pub struct Suite {
    pub issuer: Issuer,
    pub entry: Value,
    pub cases: Vec<Case>,
}

impl Suite {
    pub fn new(issuer: Issuer, rules: Value) -> Self {
        Self { entry: issuer.entry(rules), issuer, cases: Vec::new() }
    }

    pub fn token(&mut self, name: impl ToString, token: String, accepted: bool) {
        self.cases.push(Case { name: name.to_string(), token, accepted });
    }

    /// Adds a token for each item of the two lists, which are changes to claims that are otherwise good.
    pub fn claims(mut self, base: Value, accepted: Value, refused: Value) -> Self {
        for (list, accepted) in [(accepted, true), (refused, false)] {
            for changes in list.as_array().unwrap() {
                self.token(changes, self.issuer.sign(with(base.clone(), changes.clone())), accepted);
            }
        }
        self
    }
}
