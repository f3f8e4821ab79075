//! Principals: Rancher's names for what an auth provider knows, such as `azuread_user://ID`.

/// The provider of Rancher's own users. Each user has the principal `local://NAME`.
pub const LOCAL_PROVIDER: &str = "local";

/// The provider of a user's principal. `None` if it is not one.
pub fn provider_of_user(principal: &str) -> Option<&str> {
    match scheme(principal)? {
        LOCAL_PROVIDER => Some(LOCAL_PROVIDER),
        scheme => scheme.strip_suffix("_user"),
    }
}

/// The provider of a group's principal. `None` if it is not one.
pub fn provider_of_group(principal: &str) -> Option<&str> {
    let (provider, kind) = scheme(principal)?.rsplit_once('_')?;
    matches!(kind, "group" | "org" | "team").then_some(provider)
}

/// Whether it belongs to an account that Rancher made for its own agents.
pub fn is_system_principal(principal: &str) -> bool {
    scheme(principal) == Some("system")
}

fn scheme(principal: &str) -> Option<&str> {
    principal.split_once("://").filter(|(_, id)| !id.is_empty()).map(|(scheme, _)| scheme)
}
