//! The flag of every command that validates tokens without the proxy's config file.

use crate::config::parse_reserved;

#[derive(clap::Args)]
pub struct ReservedArgs {
    /// A system:* user or group that a token may claim, as in authentication.allowReserved; may be repeated
    #[arg(long, env = "ACE_PROXY_ALLOW_RESERVED", value_name = "NAME", value_delimiter = ',', value_parser = parse_reserved)]
    pub allow_reserved: Vec<String>,
}
