//! Choosing the contexts, and working on them side by side.

use std::{collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval_at, timeout};

use super::{
    report::{ContextsReport, Done},
    user::FleetUser,
};
use crate::{
    apiserver::{
        client::Client,
        kubeconfig::{Kubeconfig, PluginQueue, UserCredential},
        upstream::credential::{Cluster, ClusterError},
    },
    cli::{
        flags::{ClusterArgs, parse_up_to_an_hour},
        terminal::{Format, note},
    },
    common::{
        config::Namespace,
        util::{
            files::Files,
            os,
            text::{some_of, wildcards},
        },
    },
    resources::rancher::ace::AceApi,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Every context")]
#[command(group = clap::ArgGroup::new("several_contexts").multiple(true))]
pub struct ContextsArgs {
    /// Run in every context of the kubeconfig; the exit status is 1 if any is missed
    #[arg(long, group = "several_contexts")]
    all_contexts: bool,
    /// Run in the contexts whose names match, such as 'prod-*'; may be repeated
    #[arg(long = "contexts", value_name = "PATTERN", group = "several_contexts")]
    patterns: Vec<String>,
    /// How long each cluster may take, not counting the sign-in [default: 10s]
    #[arg(long, value_name = "DURATION", requires = "several_contexts", value_parser = parse_up_to_an_hour)]
    timeout: Option<Duration>,
}

/// The flags of a command that has a choice of formats only when it runs in several contexts.
#[derive(clap::Args)]
pub struct ContextsOutput {
    #[command(flatten)]
    pub contexts: ContextsArgs,
    /// Print one line for each context, or JSON for scripts
    #[arg(long, short, default_value = "text", value_name = "FORMAT", requires = "several_contexts")]
    pub output: Format,
}

impl ContextsArgs {
    pub fn is_given(&self) -> bool {
        self.all_contexts || !self.patterns.is_empty()
    }

    /// Returns the chosen contexts of the command's kubeconfig, or `None` if the command is for one cluster.
    pub fn select(&self, cluster: &ClusterArgs) -> anyhow::Result<Option<Contexts>> {
        if !self.is_given() {
            return Ok(None);
        }
        ensure!(
            cluster.context.is_none(),
            "--context, or ACE_PROXY_CONTEXT, names one context; to choose several, use --contexts PATTERN"
        );
        self.select_in(cluster.kubeconfig.as_deref(), cluster.namespace.clone()).map(Some)
    }

    pub fn select_in(&self, file: Option<&Path>, namespace: Namespace) -> anyhow::Result<Contexts> {
        let config = Kubeconfig::find(file, &mut Files::default())?.context("no kubeconfig was found")?;
        // Where several files define a context, only the first counts.
        let mut names = Vec::from_iter(BTreeSet::from_iter(config.context_names()));
        for pattern in &self.patterns {
            let regex = wildcards(std::slice::from_ref(pattern)).map_err(anyhow::Error::msg)?;
            let has_match = names.iter().any(|name| regex.is_match(name));
            ensure!(has_match, "no context matches {pattern:?}; the kubeconfig has [{}]", some_of(&names));
        }
        if !self.patterns.is_empty() {
            let regex = wildcards(&self.patterns).map_err(anyhow::Error::msg)?;
            names.retain(|name| regex.is_match(name));
        }
        let replaced: Vec<_> = config.replaced_by_ace(&names).into_iter().map(String::from).collect();
        if !replaced.is_empty() {
            note(&format!(
                "ACE contexts are used in place of these, which need Rancher: {}",
                some_of(&replaced)
            ));
            names.retain(|name| !replaced.contains(name));
        }
        ensure!(!names.is_empty(), "the kubeconfig has no context for a cluster");
        os::raise_open_file_limit();
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Ok(Contexts { config, names, namespace, timeout, plugins: PluginQueue::new(timeout) })
    }
}

/// The chosen contexts of a kubeconfig.
pub struct Contexts {
    pub config: Kubeconfig,
    names: Vec<String>,
    namespace: Namespace,
    timeout: Duration,
    plugins: PluginQueue,
}

impl Contexts {
    /// Runs `work` in each cluster.
    pub async fn run(&self, work: impl AsyncFn(&AceApi) -> anyhow::Result<Done>) -> ContextsReport {
        self.for_each(async |name| self.in_time(work(&self.connect(name).await?)).await).await
    }

    /// Runs `work` in each cluster, for the one user whom the fleet knows as `typed`. If no cluster knows that
    /// name, `work` is given the name itself, and the report has a problem.
    pub async fn run_for_user(
        &self,
        typed: &str,
        work: impl AsyncFn(&AceApi, &str) -> anyhow::Result<Done>,
    ) -> ContextsReport {
        let user = FleetUser::new(typed, self.names.len());
        let in_cluster = async |name: &str| {
            let voter = user.voter(name);
            let ace = self.connect(name).await?;
            // A cluster that is slow to list its users may still be quick to do the work.
            let look_up = timeout(self.timeout, voter.look_up(&ace));
            let (_, done) =
                tokio::join!(look_up, async { self.in_time(work(&ace, user.decided().await?)).await });
            done
        };
        let mut report = self.for_each(in_cluster).await;
        user.explain(&mut report);
        report
    }

    /// Runs `work` for each context's name, and reports the progress.
    pub async fn for_each(&self, work: impl AsyncFn(&str) -> anyhow::Result<Done>) -> ContextsReport {
        let mut running: FuturesUnordered<_> =
            self.names.iter().map(async |name| (name, work(name).await)).collect();
        let mut waiting: BTreeSet<_> = self.names.iter().collect();
        let mut report = ContextsReport::default();
        let mut progress = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        let mut last_shown = None;
        loop {
            tokio::select! {
                finished = running.next() => {
                    let Some((name, result)) = finished else { return report };
                    waiting.remove(name);
                    report.add(name, result);
                }
                // The line is not repeated, so that it does not push a plugin's prompt off the screen.
                _ = progress.tick(), if last_shown != Some(waiting.len()) => {
                    last_shown = Some(waiting.len());
                    let (all, names) = (self.names.len(), some_of(&Vec::from_iter(&waiting)));
                    note(&format!("{} of {all} contexts have finished; waiting for {names}", all - waiting.len()));
                }
            }
        }
    }

    /// Returns a context's credential, after running its plugin if it has one.
    pub async fn credential(&self, name: &str) -> anyhow::Result<UserCredential> {
        let credential = self.config.select(Some(name))?.credential(&mut Files::default())?;
        Ok(self.plugins.resolve(credential).await?)
    }

    pub async fn in_time<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let limit = self.timeout;
        timeout(limit, work).await.map_err(|_| anyhow!("the cluster did not answer within {limit:?}"))?
    }

    async fn connect(&self, name: &str) -> anyhow::Result<AceApi> {
        let selection = self.config.select(Some(name))?;
        ensure!(!selection.impersonates(), ClusterError::Impersonates);
        let endpoint = selection.endpoint(&mut Files::default())?;
        let cluster = Cluster::with_credential(endpoint, self.credential(name).await?)?;
        Ok(AceApi { client: Client::connect(cluster).await, namespace: self.namespace.clone() })
    }
}
