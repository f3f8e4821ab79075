//! The groups of flags that several commands share.

use std::{path::PathBuf, time::Duration};

use jiff::{Timestamp, civil::Date, tz::TimeZone};

use super::terminal::SecretParser;
use crate::{
    apiserver::{
        client::Client,
        kubeconfig::write::parse_server,
        upstream::credential::{Cluster, ClusterError, ClusterSource},
    },
    common::config::{Namespace, parse_duration, parse_reserved},
    resources::rancher::ace::AceApi,
    sync::{FleetOptions, GivenAddress, MirrorOptions, RouteOptions},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Downstream cluster")]
pub struct ClusterArgs {
    /// The kubeconfig [default: the one that kubectl would use, or else the pod's service account]
    #[arg(long, global = true, env = "ACE_PROXY_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, env = "ACE_PROXY_CONTEXT")]
    pub context: Option<String>,
    /// The namespace of the tokens; the context's namespace is ignored
    #[arg(long, short, global = true, env = "ACE_PROXY_NAMESPACE", default_value = "cattle-system")]
    pub namespace: Namespace,
}

impl ClusterArgs {
    pub fn source(&self) -> ClusterSource {
        ClusterSource::kubeconfig(self.kubeconfig.clone(), self.context.clone())
    }

    /// Reads the kubeconfig and waits for its credential. The apiserver is not yet contacted.
    pub async fn connect(&self) -> Result<AceApi, ClusterError> {
        let client = Client::connect(Cluster::load(&self.source())?).await;
        Ok(AceApi { client, namespace: self.namespace.clone() })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Every cluster")]
#[group(conflicts_with_all = ["cluster_id", "kubeconfig", "context"])]
pub struct FleetArgs {
    /// Select every cluster that Rancher has, and reach each one through Rancher's tunnel
    #[arg(long)]
    pub all: bool,
    /// Select only the clusters whose labels match, as in kubectl: env=prod,region!=eu
    #[arg(long, short = 'l', env = "ACE_PROXY_SELECTOR", value_name = "LABELS", requires = "all")]
    selector: Option<String>,
    /// A file with one API key for all clusters [default: the credential that Rancher keeps for each]
    #[arg(long, env = "ACE_PROXY_RANCHER_TOKEN_FILE", value_name = "FILE", requires = "all")]
    rancher_token_file: Option<PathBuf>,
    /// The URL of Rancher's server [default: from Rancher's Settings]
    #[arg(long, env = "ACE_PROXY_RANCHER_URL", value_name = "URL", requires = "all")]
    #[arg(value_parser = SecretParser(parse_server))]
    rancher_url: Option<String>,
    /// The CA of the certificate of Rancher's server [default: this machine's trust store]
    #[arg(long, env = "ACE_PROXY_RANCHER_CA_FILE", value_name = "FILE", requires = "rancher_url")]
    rancher_ca_file: Option<PathBuf>,
    /// A directory of kubeconfigs, each named after a cluster id, for clusters that are reached directly
    #[arg(long, env = "ACE_PROXY_KUBECONFIG_DIR", value_name = "FOLDER", requires = "all")]
    kubeconfig_dir: Option<PathBuf>,
    /// Allow the kubeconfigs in --kubeconfig-dir to run credential plugins, which can be any program
    #[arg(long, requires = "kubeconfig_dir")]
    allow_kubeconfig_plugins: bool,
    /// Log in to each cluster through its advertised address, with a short-lived token that has no permissions
    #[arg(long, requires = "all")]
    pub probe: bool,
}

impl FleetArgs {
    pub fn selector(&self) -> Option<&str> {
        label_selector(self.selector.as_deref())
    }

    pub fn into_options(
        self,
        namespace: Namespace,
        mirror: MirrorOptions,
        probe_interval: Option<Duration>,
    ) -> FleetOptions {
        let selector = self.selector().map(String::from);
        let routes = RouteOptions {
            address: self.rancher_url.map(|url| GivenAddress { url, ca_file: self.rancher_ca_file }),
            key_file: self.rancher_token_file,
            kubeconfig_dir: self.kubeconfig_dir,
            allows_plugins: self.allow_kubeconfig_plugins,
        };
        FleetOptions { selector, routes, namespace, mirror, probe_interval }
    }
}

/// Returns the value of `--selector`, or `None` if the value is empty and so selects everything.
pub fn label_selector(given: Option<&str>) -> Option<&str> {
    given.map(str::trim).filter(|selector| !selector.is_empty())
}

/// Parses an interval or a timeout.
pub fn parse_up_to_an_hour(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_hours(1);
    parse_duration(text)
        .ok()
        .filter(|duration| allowed.contains(duration))
        .ok_or("write a duration from 1s to 1h")
}

#[derive(clap::Args)]
pub struct Period {
    /// The start of the period: an age such as 7d, a date in UTC such as 2027-01-04, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    since: Option<Timestamp>,
    /// The end of the period; a date means the start of that day
    #[arg(long, value_name = "TIME", value_parser = parse_moment)]
    until: Option<Timestamp>,
}

impl Period {
    /// Returns whether the interval from `start` to `end` overlaps the period.
    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= end) && self.until.is_none_or(|until| start <= until)
    }
}

pub fn parse_moment(text: &str) -> Result<Timestamp, &'static str> {
    let age = || Timestamp::now().checked_sub(parse_duration(text).ok()?).ok();
    // The date parser would also accept a time without an offset, and would discard the time.
    let date = || Some(Date::strptime("%F", text).ok()?.to_zoned(TimeZone::UTC).ok()?.timestamp());
    text.parse().ok().or_else(age).or_else(date).ok_or("write it like 7d, 2027-01-04 or 2027-01-04T09:30:00Z")
}

#[derive(clap::Args)]
pub struct ReservedArgs {
    /// A system:* user or group that a token may claim, as in authentication.allowReserved; may be repeated
    #[arg(long, env = "ACE_PROXY_ALLOW_RESERVED", value_name = "NAME", value_delimiter = ',', value_parser = parse_reserved)]
    pub allow_reserved: Vec<String>,
}
