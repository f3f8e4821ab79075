//! Why a value in the config file or on the command line is refused.

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?} is not {what}: {hint}")]
pub struct InvalidValue {
    text: String,
    what: &'static str,
    hint: &'static str,
}

impl InvalidValue {
    /// Takes `what` the text should have been, such as "a duration", and a `hint` at how to write one.
    pub fn new(text: &str, what: &'static str, hint: &'static str) -> Self {
        Self { text: text.to_owned(), what, hint }
    }
}
