//! The interface between a long-running command and its admin port.

use super::scrape::Scrape;

pub trait Health: Send + Sync + 'static {
    /// Returns one line for each reason why the process is not ready.
    fn problems(&self) -> Vec<String>;

    /// Adds the command's metrics to `scrape`.
    fn export(&self, scrape: &mut Scrape);
}
