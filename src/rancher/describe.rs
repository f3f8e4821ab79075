//! How a user is named to people.

/// Formats a user name, followed by the login name if there is one.
pub fn describe_user(user: &str, login_name: Option<&str>) -> String {
    match login_name.filter(|login_name| *login_name != user) {
        Some(login_name) => format!("{user} ({login_name})"),
        None => user.into(),
    }
}
