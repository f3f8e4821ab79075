//! What the admin port asks of the command that it reports on.

use super::scrape::Scrape;

pub trait Health: Send + Sync + 'static {
    /// What keeps the process from being ready, a line each.
    fn problems(&self) -> Vec<String>;

    /// Adds its metrics to one scrape.
    fn export(&self, scrape: &mut Scrape);
}
