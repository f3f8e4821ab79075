//! How Rancher reads a JWT's claims when somebody logs in.
//!
//! The OIDC rules are those of `pkg/auth/providers/oidc/oidc_provider.go` in Rancher.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::principal::LOCAL_PROVIDER;
use crate::resources::rancher::version::{RancherVersion, Release};

const COGNITO: &str = "cognito";
const ENTRA_ID: &str = "azuread";
const OIDC_PROVIDERS: [&str; 4] = ["genericoidc", "keycloakoidc", "oidc", COGNITO];

const FIRST_WITH_GROUPS_CLAIM: Release = (2, 12, 0);
const FIRST_WITH_ROLES: Release = (2, 13, 0);
/// From this release on, an empty list in the `groupsClaim` counts as a missing claim.
const FIRST_IGNORING_EMPTY_GROUPS_CLAIM: Release = (2, 13, 0);
const FIRST_WITH_STRING_GROUPS_CLAIM: Release = (2, 15, 1);

/// Rancher's requirements for a login, other than the access mode.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoginSettings {
    /// Rancher's version, or `None` if `sync` cannot read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rancher_version: Option<RancherVersion>,
    /// The settings of each provider that has any.
    pub providers: BTreeMap<Box<str>, ProviderLogin>,
}

/// The fields of one `AuthConfig` that affect a login.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderLogin {
    pub acr_value: String,
    pub groups_claim: String,
    /// Whether there is an LDAP `userLoginFilter`, which only the LDAP server can evaluate.
    pub has_user_login_filter: bool,
    /// Whether Entra ID's `groupMembershipFilter` is set, which only Microsoft Graph can evaluate.
    pub has_group_filter: bool,
}

/// Returns the claim that identifies a provider's users, and the prefix that turns the claim into a
/// principal. Returns `None` for a provider that does not use JWTs.
pub fn subject_claim(provider: &str) -> Option<(&'static str, String)> {
    match provider {
        LOCAL_PROVIDER => Some(("sub", format!("{LOCAL_PROVIDER}://"))),
        ENTRA_ID => Some(("oid", format!("{ENTRA_ID}_user://"))),
        _ => OIDC_PROVIDERS.contains(&provider).then(|| ("sub", format!("{provider}_user://"))),
    }
}

impl LoginSettings {
    /// Returns the value that a JWT's `acr` claim must have, if the provider requires one.
    pub fn required_acr(&self, provider: &str) -> Option<&str> {
        Some(&*self.providers.get(provider)?.acr_value).filter(|value| !value.is_empty())
    }

    /// Returns the group principals that Rancher would give to the holder of a JWT with these `claims`. Where
    /// Rancher does not take groups from the JWT, the groups that Rancher last `recorded` are used.
    pub fn groups(&self, provider: &str, claims: &Value, recorded: &[&str]) -> Vec<String> {
        let principal = |name: &str| format!("{provider}_group://{name}");
        let mut groups: Vec<String> = match provider {
            _ if OIDC_PROVIDERS.contains(&provider) => {
                self.oidc_groups(provider, claims).filter(|name| !name.is_empty()).map(principal).collect()
            }
            // Entra ID omits the claim for a user in more than 200 groups. Rancher always asks Microsoft
            // Graph instead.
            ENTRA_ID if !claims["groups"].is_null() => {
                let is_filtered = self.providers.get(provider).is_some_and(|login| login.has_group_filter);
                let named = strings(&claims["groups"]).map(principal);
                named.filter(|group| !is_filtered || recorded.contains(&group.as_str())).collect()
            }
            _ => recorded.iter().map(|&group| group.into()).collect(),
        };
        groups.sort_unstable();
        groups.dedup();
        groups
    }

    fn oidc_groups<'a>(&self, provider: &str, claims: &'a Value) -> impl Iterator<Item = &'a str> + use<'a> {
        let paths = &claims["full_group_path"];
        let groups =
            paths.is_null().then(|| self.custom_groups(provider, claims).unwrap_or(&claims["groups"]));
        // Roles are omitted if the version is unknown, because a missing group is safer than an extra one.
        let has_roles = self.rancher_version.is_some() && self.is_at_least(FIRST_WITH_ROLES);
        let roles = has_roles.then(|| &claims["roles"]);
        strings(paths)
            .flat_map(|path| path.split('/'))
            .chain(groups.into_iter().chain(roles).flat_map(strings))
    }

    /// Returns the claim that `groupsClaim` names, if Rancher would use that claim in place of `groups`.
    fn custom_groups<'a>(&self, provider: &str, claims: &'a Value) -> Option<&'a Value> {
        let name =
            if provider == COGNITO { "cognito:groups" } else { &self.providers.get(provider)?.groups_claim };
        let claim =
            claims.get(name).filter(|_| !name.is_empty() && self.is_at_least(FIRST_WITH_GROUPS_CLAIM))?;
        let is_taken = match claim {
            Value::Array(list) => !list.is_empty() || !self.is_at_least(FIRST_IGNORING_EMPTY_GROUPS_CLAIM),
            Value::String(_) => self.is_at_least(FIRST_WITH_STRING_GROUPS_CLAIM),
            _ => false,
        };
        is_taken.then_some(claim)
    }

    /// Returns whether Rancher's version is `wanted` or later. A development build counts as the latest
    /// version.
    fn is_at_least(&self, wanted: Release) -> bool {
        self.rancher_version
            .as_ref()
            .and_then(RancherVersion::release)
            .is_none_or(|release| release >= wanted)
    }
}

/// Returns the strings of a claim that is either a list or a single string.
fn strings(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice).iter().filter_map(Value::as_str)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        common::util::testing::{any_json, seeded},
        resources::rancher::directory::provider_of_group,
    };

    fn groups(provider: &str, version: Option<&str>, login: Value, claims: &Value) -> String {
        let settings = json!({"rancherVersion": version, "providers": {provider: login}});
        let settings: LoginSettings = serde_json::from_value(settings).unwrap();
        let prefix = format!("{provider}_group://");
        settings.groups(provider, claims, &[&format!("{prefix}recorded")]).join(" ").replace(&prefix, "")
    }

    #[test]
    fn an_oidc_users_groups_depend_on_the_release_and_on_groups_claim() {
        let versions = ["v2.11.3", "v2.12.12", "v2.13.0", "v2.15.0", "v2.15.1", "dev"];
        for (claims, expected) in [
            (json!({"groups": ["g", ""], "roles": ["r"]}), ["g", "g", "g r", "g r", "g r", "g r"]),
            (json!({"groups": "g", "roles": null, "full_group_path": null}), ["g"; 6]),
            (json!({"groups": ["g"], "teams": ["t"], "full_group_path": ["/a/b", "/a"]}), ["a b"; 6]),
            (json!({"groups": ["g"], "full_group_path": []}), [""; 6]),
            (json!({"groups": ["g"], "teams": ["t"]}), ["g", "t", "t", "t", "t", "t"]),
            (json!({"groups": ["g"], "teams": []}), ["g", "", "g", "g", "g", "g"]),
            (json!({"groups": ["g"], "teams": "t"}), ["g", "g", "g", "g", "t", "t"]),
            (json!({"groups": null, "teams": null}), [""; 6]),
        ] {
            let read =
                |version| groups("genericoidc", Some(version), json!({"groupsClaim": "teams"}), &claims);
            assert_eq!(versions.map(read), expected, "{claims}");
        }
        assert_eq!(
            groups("oidc", None, json!({}), &json!({"groups": ["g"], "roles": ["r"], "": ["x"]})),
            "g"
        );
        let claims = json!({"cognito:groups": ["c"], "teams": ["t"]});
        assert_eq!(groups("cognito", Some("v2.12.0"), json!({"groupsClaim": "teams"}), &claims), "c");
    }

    #[test]
    fn entra_id_falls_back_on_the_recorded_groups_and_keeps_to_them_under_a_filter() {
        let claims = json!({"groups": ["new", "recorded"], "roles": ["r"]});
        assert_eq!(groups("azuread", Some("v2.14.4"), json!({}), &claims), "new recorded");
        assert_eq!(groups("azuread", Some("v2.14.4"), json!({"hasGroupFilter": true}), &claims), "recorded");
        assert_eq!(
            groups("azuread", None, json!({}), &json!({"_claim_names": {"groups": "src1"}})),
            "recorded"
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_claims_give_only_groups_of_the_provider(a in any_json(), b in any_json(), c in any_json()) {
            let settings = LoginSettings { rancher_version: Some(RancherVersion("dev".into())), ..LoginSettings::default() };
            for group in settings.groups("oidc", &json!({"groups": a, "roles": b, "full_group_path": c}), &[]) {
                prop_assert_eq!(provider_of_group(&group), Some("oidc"));
            }
        }
    }
}
