//! `ace-proxy kubeconfig`.

use std::{path::PathBuf, process::ExitCode};

use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use secrecy::SecretString;

use super::{
    flags::ClusterArgs,
    fleet_kubeconfig::FleetFlags,
    new_token::{TokenFlags, issue},
    terminal::{SecretParser, print, token_or_stdin},
};
use crate::{
    apiserver::kubeconfig::{
        write,
        write::{AceEndpoint, Addition, Merged, OidcLogin, to_yaml},
    },
    resources::{rancher::GET_SCOPED_TOKEN, tokens},
};

const DEFAULT_NAME: &str = "ace";

/// Print a kubeconfig with an ACE context for one cluster or for all, or add one to a kubeconfig from Rancher
#[derive(clap::Args)]
#[command(group = ArgGroup::new("credential").required(true))]
#[command(after_help = "\
Examples:
  ace-proxy kubeconfig --server https://ace.example.com --ca-file ca.crt --user u-ops > ops.yaml
  ace-proxy kubeconfig --server https://ace.example.com --token - < token.txt > ace.yaml
  ace-proxy kubeconfig --server https://ace.example.com --merge prod.yaml > prod-ace.yaml
  ace-proxy kubeconfig --server https://ace.example.com --oidc-issuer https://login.example.com --oidc-client-id ace-c-m-abc123
  ace-proxy kubeconfig --management-kubeconfig rancher.yaml --all --oidc-issuer https://login.example.com --oidc-client-id 'ace-{id}'")]
pub struct Args {
    /// The address at which clients reach ace-proxy
    #[arg(long, value_name = "URL", value_parser = SecretParser(write::parse_server))]
    #[arg(required_unless_present = "all")]
    server: Option<String>,
    /// The CA of ace-proxy's certificate; only its certificates are embedded [default: the client's trust store]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The name to expect in the certificate, if it differs from the host in --server
    #[arg(long, value_name = "NAME", value_parser = write::parse_server_name)]
    tls_server_name: Option<String>,
    /// The name of the context [default: ace; with --merge, CONTEXT-ace]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// Use this token without contacting a cluster; - reads the token from standard input
    #[arg(long, group = "credential", conflicts_with = "token_flags")]
    #[arg(value_parser = SecretParser(write::parse_token))]
    token: Option<SecretString>,

    /// Print this kubeconfig with an added ACE context that shares its user
    #[arg(long, value_name = "FILE", group = "credential", conflicts_with = "token_flags")]
    merge: Option<PathBuf>,
    /// With --merge: the context whose user to share [default: the current one]
    #[arg(long, value_name = "CONTEXT", conflicts_with_all = ["token", "user", "oidc_issuer"])]
    from_context: Option<String>,
    /// With --merge: make the ACE context the current one
    #[arg(long, conflicts_with_all = ["token", "user", "oidc_issuer"])]
    set_current: bool,

    /// Create a token for this user, as `token create` does
    #[arg(long, group = "credential", value_parser = SecretParser(tokens::parse_user))]
    user: Option<String>,
    /// Sign in at this OpenID provider, through kubelogin; the kubeconfig then holds no secret
    #[arg(long, value_name = "URL", group = "credential", conflicts_with = "token_flags")]
    #[arg(requires = "oidc_client_id", value_parser = SecretParser(write::parse_issuer))]
    oidc_issuer: Option<String>,
    #[command(flatten)]
    oidc_flags: OidcFlags,
    #[command(flatten)]
    token_flags: TokenFlags,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// The flags that are used with `--oidc-issuer`.
#[derive(clap::Args)]
#[group(conflicts_with_all = ["token", "user", "merge"])]
struct OidcFlags {
    /// The provider's public client for kubectl
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    oidc_client_id: Option<String>,
    /// A scope to request in addition to openid; may be repeated
    #[arg(long, value_name = "SCOPE", value_parser = write::parse_scope)]
    oidc_scope: Vec<String>,
    /// The CA of the provider's certificate [default: the client's trust store]
    #[arg(long, value_name = "FILE")]
    oidc_ca_file: Option<PathBuf>,
    /// Show a code to enter on another device, for machines with no browser
    #[arg(long)]
    oidc_device_code: bool,
}

impl OidcFlags {
    fn into_login(self, issuer: String) -> anyhow::Result<OidcLogin> {
        Ok(OidcLogin {
            issuer,
            client_id: self.oidc_client_id.unwrap_or_default(),
            scopes: self.oidc_scope,
            authorities: self.oidc_ca_file.as_deref().map(write::read_authorities).transpose()?,
            uses_device_code: self.oidc_device_code,
        })
    }
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.fleet.all {
            let login = self.oidc_flags.into_login(self.oidc_issuer.unwrap_or_default())?;
            return print(&to_yaml(&self.fleet.write(&login).await?)?).map(|()| ExitCode::SUCCESS);
        }
        let authorities = self.ca_file.as_deref().map(write::read_authorities).transpose()?;
        let endpoint = AceEndpoint {
            server: self.server.unwrap_or_default(),
            authorities,
            server_name: self.tls_server_name,
        };
        let name = self.name.as_deref();
        let standalone =
            |user| anyhow::Ok(to_yaml(&write::standalone(name.unwrap_or(DEFAULT_NAME), &endpoint, user))?);
        if let Some(user) = self.user {
            issue(&self.cluster, user, self.token_flags, |token| standalone(write::token_user(token)))
                .await?;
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
        } else if let Some(issuer) = self.oidc_issuer {
            print(&standalone(self.oidc_flags.into_login(issuer)?.to_user())?)?;
        } else if let Some(token) = self.token {
            print(&standalone(write::token_user(&token_or_stdin(token)?))?)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
