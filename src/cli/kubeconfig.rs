use std::{
    io::{self, Read},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, anyhow};
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use secrecy::{ExposeSecret, SecretString};

use super::{
    cluster::ClusterArgs,
    issue::{TokenFlags, issue},
    output::print,
    terminal::SecretParser,
};
use crate::{
    kubeconfig::write::{self, AceEndpoint, Addition, Merged, to_yaml},
    rancher::GET_SCOPED_TOKEN,
    tokens,
};

const DEFAULT_NAME: &str = "ace";
const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// Print a kubeconfig with an ACE context, or add one to a kubeconfig from Rancher
#[derive(clap::Args)]
#[command(group = ArgGroup::new("credential").required(true))]
#[command(after_help = "\
Examples:
  ace-proxy kubeconfig --server https://ace.example.com --ca-file ca.crt --user u-ops > ops.yaml
  ace-proxy kubeconfig --server https://ace.example.com --token - < token.txt > ace.yaml
  ace-proxy kubeconfig --server https://ace.example.com --merge prod.yaml > prod-ace.yaml")]
pub struct Args {
    /// Where clients reach ace-proxy
    #[arg(long, value_name = "URL", value_parser = SecretParser(write::parse_server))]
    server: String,
    /// The CA of ace-proxy's certificate; only its certificates are embedded [default: the client's trust store]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The name to expect in the certificate, if not the server's
    #[arg(long, value_name = "NAME", value_parser = write::parse_server_name)]
    tls_server_name: Option<String>,
    /// The name of the context [default: ace; with --merge, CONTEXT-ace]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// Use this token, and contact no cluster; - reads it from standard input
    #[arg(long, group = "credential", conflicts_with = "token_flags")]
    #[arg(value_parser = SecretParser(write::parse_token))]
    token: Option<SecretString>,

    /// Print this kubeconfig with an ACE context added, which shares its user
    #[arg(long, value_name = "FILE", group = "credential", conflicts_with = "token_flags")]
    merge: Option<PathBuf>,
    /// With --merge: the context whose user to share [default: the current one]
    #[arg(long, value_name = "CONTEXT", conflicts_with_all = ["token", "user"])]
    from_context: Option<String>,
    /// With --merge: make the ACE context the current one
    #[arg(long, conflicts_with_all = ["token", "user"])]
    set_current: bool,

    /// Create a token for this user, as `token create` does
    #[arg(long, group = "credential", value_parser = SecretParser(tokens::parse_user))]
    user: Option<String>,
    #[command(flatten)]
    token_flags: TokenFlags,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let authorities = self.ca_file.as_deref().map(write::read_authorities).transpose()?;
        let endpoint = AceEndpoint { server: self.server, authorities, server_name: self.tls_server_name };
        let name = self.name.as_deref();
        let standalone = |token: &SecretString| {
            anyhow::Ok(to_yaml(&write::standalone(name.unwrap_or(DEFAULT_NAME), &endpoint, token))?)
        };
        if let Some(user) = self.user {
            issue(&self.cluster, user, self.token_flags, standalone).await?;
        } else if let Some(file) = self.merge {
            let from_context = self.from_context.as_deref();
            let addition =
                Addition { endpoint: &endpoint, from_context, name, set_current: self.set_current };
            let Merged { config, context: name, is_unscoped } = write::add_context(&file, &addition)?;
            print(&to_yaml(&config)?)?;
            eprintln!("the ACE context is {name:?}");
            if is_unscoped {
                eprintln!(
                    "warning: Rancher wrote no ACE context in this kubeconfig, so its token is probably not scoped to the cluster, and will be refused: {GET_SCOPED_TOKEN}"
                );
            }
        } else {
            let given = self.token.filter(|token| token.expose_secret() != "-");
            print(&standalone(&given.map_or_else(read_token, Ok)?)?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn read_token() -> anyhow::Result<SecretString> {
    let text =
        io::read_to_string(io::stdin().take(MAX_TOKEN_BYTES + 1)).context("cannot read standard input")?;
    anyhow::ensure!(text.len() as u64 <= MAX_TOKEN_BYTES, "standard input is too long to be a token");
    write::parse_token(&text).map_err(|problem| anyhow!("standard input: {problem}"))
}
