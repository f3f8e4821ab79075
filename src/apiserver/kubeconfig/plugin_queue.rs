//! Running the credential plugins of many contexts.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Mutex;

use super::{
    exec::{ExecError, Plugin, PluginCredential},
    resolve::UserCredential,
};
use crate::common::config::Limits;

/// How long a person at a terminal has to sign in.
const SIGN_IN_TIMEOUT: Duration = Duration::from_mins(3);

type PluginResult = Result<PluginCredential, Arc<ExecError>>;

/// Runs plugins one at a time, because sign-in plugins share the browser, the terminal and a local port. Contexts
/// with the same plugin share one result.
pub struct PluginQueue {
    results: Mutex<Vec<(Plugin, PluginResult)>>,
    /// The time limit once a plugin has timed out, which shows that nobody is signing in.
    short_limit: Duration,
}

impl PluginQueue {
    pub fn new(short_limit: Duration) -> Self {
        Self { results: Mutex::default(), short_limit }
    }

    /// Replaces the credential's plugin, if it has one, with what that plugin issues.
    pub async fn resolve(&self, credential: UserCredential) -> Result<UserCredential, Arc<ExecError>> {
        let Some(plugin) = credential.plugin else { return Ok(credential) };
        let PluginCredential { token, identity, .. } = self.run(plugin).await?;
        Ok(UserCredential { certificate: identity, token, plugin: None })
    }

    async fn run(&self, plugin: Plugin) -> PluginResult {
        let mut results = self.results.lock().await;
        if let Some((_, result)) = results.iter().find(|(earlier, _)| *earlier == plugin) {
            return result.clone();
        }
        let limit =
            if results.iter().any(|(_, result)| result.as_ref().is_err_and(|error| error.is_timeout())) {
                self.short_limit
            } else if io::stderr().is_terminal() {
                SIGN_IN_TIMEOUT
            } else {
                Limits::default().exec_timeout
            };
        let result = plugin.run_attended(limit).await.map_err(Arc::new);
        results.push((plugin, result.clone()));
        result
    }
}
