//! What the admin port asks of the command that it reports on.

pub trait Health: Send + Sync + 'static {
    /// What keeps the process from being ready, a line each.
    fn problems(&self) -> Vec<String>;

    /// Called before a scrape, for gauges that are read rather than counted.
    fn update_gauges(&self) {}
}
