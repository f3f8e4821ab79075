//! The namespace that `sync` mirrors into.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD as BASE64};
use serde_json::json;

use super::rancher::decoded;
use crate::support::{Space, eventually, run};

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const DEBOUNCE: &str = "configmaps/auth-provider-refresh-debounce-seconds";

/// What the tests ask of the downstream side.
pub trait Downstream {
    fn secret_path(&self, name: &str) -> String;
    fn has_token(&self, name: &str) -> bool;
    fn stored_hash(&self, name: &str) -> String;
    /// Whether the stored hash is of `secret`.
    fn takes(&self, name: &str, secret: &str) -> bool;
    fn await_token(&self, name: &str);
    fn await_removal(&self, name: &str);
    /// Each object's kind, name and `resourceVersion`, which any write changes.
    fn versions(&self) -> Vec<String>;
    /// Runs `token create`, and returns the token's name.
    fn create_token(&self, arguments: &[&str]) -> String;
}

impl Downstream for Space {
    fn secret_path(&self, name: &str) -> String {
        self.core(&format!("secrets/{name}"))
    }

    fn has_token(&self, name: &str) -> bool {
        self.cluster.exists(&self.token_path(name))
    }

    fn stored_hash(&self, name: &str) -> String {
        decoded(&self.cluster.get(&self.secret_path(name))["data"]["hash"])
    }

    fn takes(&self, name: &str, secret: &str) -> bool {
        let hash = self.stored_hash(name);
        let ["$3", "1", salt, digest] = hash.split(':').collect::<Vec<_>>()[..] else { return false };
        let salted = [BASE64.decode(salt).unwrap(), secret.into()].concat();
        BASE64.encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA3_512, &salted)) == digest
    }

    #[track_caller]
    fn await_token(&self, name: &str) {
        eventually(&format!("{name} is mirrored, with its user"), || {
            let token = self.cluster.get(&self.token_path(name));
            token["metadata"]["labels"][MANAGED_BY] == json!("ace-proxy-sync")
                && self.cluster.exists(&self.user_path(token["userName"].as_str().unwrap()))
        });
    }

    #[track_caller]
    fn await_removal(&self, name: &str) {
        eventually(&format!("{name} is removed"), || {
            !self.has_token(name) && !self.cluster.exists(&self.secret_path(name))
        });
    }

    fn versions(&self) -> Vec<String> {
        let collections = [
            self.cattle("clusterauthtokens"),
            self.cattle("clusteruserattributes"),
            self.core("secrets"),
            self.core("configmaps"),
        ];
        let mut versions = Vec::new();
        for list in collections.map(|path| self.cluster.get(&path)) {
            for metadata in list["items"].as_array().into_iter().flatten().map(|item| &item["metadata"]) {
                versions
                    .push(format!("{} {} {}", list["kind"], metadata["name"], metadata["resourceVersion"]));
            }
        }
        versions
    }

    fn create_token(&self, arguments: &[&str]) -> String {
        let token = run(self.ace_proxy().args(["token", "create"]).args(arguments), "").ok();
        token.split(':').next().unwrap().to_owned()
    }
}
