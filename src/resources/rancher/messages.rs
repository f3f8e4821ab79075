//! Text about Rancher's users and tokens that several commands print.

/// Instructions for getting a token from Rancher that works through ACE.
pub const GET_SCOPED_TOKEN: &str = "create an API key in Rancher with this cluster as its scope, and give it to \
    `ace-proxy kubeconfig --token`; a downloaded kubeconfig works only if the cluster's ACE switch is on, \
    and so never on a hosted cluster";

/// Instructions for Rancher's credential plugin, which keeps returning a refused token until the token
/// expires.
pub const CLEAR_PLUGIN_CACHE: &str =
    "if your kubeconfig runs `rancher token`, clear its cache with `rancher token delete all`";

/// Explains why a token has no user attribute. `is_local` is whether `token create` made the token.
pub fn missing_user(is_local: bool) -> &'static str {
    if is_local {
        "Rancher is the likely cause: it deletes the attribute of a user whom it does not know, or whose last \
         Rancher token is gone. Make a new token with `ace-proxy token create`"
    } else {
        "Rancher is the likely cause: it deletes the attribute of a user who has never logged in to it. \
         Log in to Rancher; if that does not help, run `ace-proxy sync`"
    }
}

/// Formats a user name, followed by the login name if there is one.
pub fn describe_user(user: &str, login_name: Option<&str>) -> String {
    match login_name.filter(|login_name| *login_name != user) {
        Some(login_name) => format!("{user} ({login_name})"),
        None => user.into(),
    }
}
