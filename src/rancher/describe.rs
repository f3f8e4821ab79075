//! How a user is named to people.

/// A user's name, with their login name if they have one.
pub fn describe_user(user: &str, login_name: Option<&str>) -> String {
    match login_name.filter(|login_name| *login_name != user) {
        Some(login_name) => format!("{user} ({login_name})"),
        None => user.into(),
    }
}
