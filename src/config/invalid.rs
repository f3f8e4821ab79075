//! Why a value in the config file or on the command line is refused.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?} is not {what}: {hint}")]
pub struct InvalidValue {
    text: String,
    what: &'static str,
    hint: &'static str,
}

impl InvalidValue {
    /// Creates the error. `what` is what the text should have been, such as "a duration", and `hint` says how
    /// to write a valid value.
    pub fn new(text: &str, what: &'static str, hint: &'static str) -> Self {
        Self { text: text.to_owned(), what, hint }
    }
}
