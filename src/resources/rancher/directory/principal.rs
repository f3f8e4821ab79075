//! Principals, which are Rancher's names for an auth provider's users and groups, such as
//! `azuread_user://ID`.

/// The provider of Rancher's local users. Every user has the principal `local://NAME`.
pub const LOCAL_PROVIDER: &str = "local";

/// Returns the provider of a user principal, or `None` if `principal` is not a user principal.
pub fn provider_of_user(principal: &str) -> Option<&str> {
    match scheme(principal)? {
        LOCAL_PROVIDER => Some(LOCAL_PROVIDER),
        scheme => scheme.strip_suffix("_user"),
    }
}

/// Returns the provider of a group principal, or `None` if `principal` is not a group principal.
pub fn provider_of_group(principal: &str) -> Option<&str> {
    let (provider, kind) = scheme(principal)?.rsplit_once('_')?;
    matches!(kind, "group" | "org" | "team").then_some(provider)
}

/// Returns whether the principal belongs to an account that Rancher created for its own agents.
pub fn is_system_principal(principal: &str) -> bool {
    scheme(principal) == Some("system")
}

fn scheme(principal: &str) -> Option<&str> {
    principal.split_once("://").filter(|(_, id)| !id.is_empty()).map(|(scheme, _)| scheme)
}
