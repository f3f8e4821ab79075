//! The choices that hold for every cluster that a process serves.

#[derive(Clone)]
pub struct MirrorOptions {
    /// Whether the ACE switch is ignored.
    pub always: bool,
    pub omits_directory: bool,
    pub allow_reserved: Vec<String>,
}
