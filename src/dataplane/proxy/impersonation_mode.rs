//! The mode in which the proxy impersonates callers, which follows what the apiserver supports.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use tokio::{sync::Notify, time::timeout};
use tracing::info;

use crate::apiserver::client::ImpersonationSupport;

/// How long a request waits for the first check after the start.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// The result of the last check of constrained impersonation.
#[derive(Default)]
pub struct CurrentImpersonation {
    support: ArcSwapOption<ImpersonationSupport>,
    checked: Notify,
}

impl CurrentImpersonation {
    /// Returns the result, or `None` if the apiserver has not answered a check yet.
    pub fn support(&self) -> Option<ImpersonationSupport> {
        self.support.load().as_deref().copied()
    }

    pub fn set(&self, support: ImpersonationSupport) {
        if self.support.swap(Some(Arc::new(support))).as_deref() != Some(&support) {
            info!("{}", support.explanation());
        }
        self.checked.notify_waiters();
    }

    /// Returns the result like [`Self::support`], but waits briefly for the first check, so that the first
    /// requests have the same extra keys as later ones.
    pub async fn checked_support(&self) -> Option<ImpersonationSupport> {
        if let Some(support) = self.support() {
            return Some(support);
        }
        let checked = self.checked.notified();
        if self.support().is_none() {
            let _ = Box::pin(timeout(FIRST_CHECK_TIMEOUT, checked)).await;
        }
        self.support()
    }
}
