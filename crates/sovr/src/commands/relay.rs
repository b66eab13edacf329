//! `sovr relay`.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use nostr::key::PublicKey;
use nostr::types::Url;
use serde_json::json;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_relay::{Config, Quotas};

use crate::Context;
use crate::output::Page;

const MIB: u64 = 1 << 20;

#[derive(Args)]
pub struct Relay {
    /// The address and port, such as 127.0.0.1:7447; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// The database [default: relay/served.db in the home]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// A URL that clients dial, and so name when they log in; may repeat [default: ws://ADDR]
    #[arg(long, value_parser = relay_url)]
    url: Vec<Url>,
    /// Serve only the mailbox and card of this Nostr key, in hex or as an npub; may repeat
    #[arg(long, value_name = "PUBKEY", value_parser = nostr_key)]
    allow: Vec<PublicKey>,
    /// The same, from a file with a key on each line
    #[arg(long, value_name = "FILE")]
    allow_file: Option<PathBuf>,
    /// Believe the X-Forwarded-For header of this peer; may repeat
    #[arg(long, value_name = "IP")]
    trusted_proxy: Vec<IpAddr>,
    /// Messages a second from one address; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 500)]
    rate: u32,
    /// Space for the messages that wait for one key
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(1..1 << 32))]
    #[arg(default_value_t = Quotas::default().mailbox_bytes / MIB)]
    mailbox_mib: u64,
    /// Space for all events
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u64).range(1..1 << 32))]
    #[arg(default_value_t = Quotas::default().total_bytes / MIB)]
    total_mib: u64,
    /// Connections in all
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u32).range(1..1 << 24))]
    connections: u32,
    /// Connections from one address
    #[arg(long, value_name = "N", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    connections_per_ip: u32,
}

impl Relay {
    pub fn run(self, context: &Context) -> Result<()> {
        let data = self.data.clone().unwrap_or_else(|| context.home.root().join("relay/served.db"));
        let config = Config {
            listen: self.listen,
            data: std::path::absolute(&data).unwrap_or_else(|_| data.clone()),
            allowed: self.allowed()?,
            urls: self.url,
            proxies: self.trusted_proxy,
            quotas: Quotas {
                mailbox_bytes: self.mailbox_mib * MIB,
                total_bytes: self.total_mib * MIB,
            },
            rate: self.rate,
            connections: self.connections,
            connections_per_source: self.connections_per_ip,
        };
        // Unlike other commands, this one has work for every core: checking signatures.
        let runtime = tokio::runtime::Runtime::new().map_err(Error::internal)?;
        runtime.block_on(async {
            let stop = sovr_server::stop_signal()?;
            let relay = sovr_relay::Relay::bind(config).await?;
            let url = format!("ws://{}", relay.address());
            let mut page = Page::of(format_args!("Listening on {url}"));
            page.row("Data", data.display());
            context.out.show(&json!({"url": url, "data": data.to_string_lossy()}), &page)?;
            relay.serve(stop).await;
            Ok(())
        })
    }

    /// An empty file allows nobody, rather than everybody.
    fn allowed(&self) -> Result<Option<HashSet<PublicKey>>> {
        let listed = self.allow_file.as_deref().map(read_keys).transpose()?;
        let limited = listed.is_some() || !self.allow.is_empty();
        Ok(limited.then(|| listed.iter().flatten().chain(&self.allow).copied().collect()))
    }
}

fn read_keys(file: &Path) -> Result<Vec<PublicKey>> {
    let text = std::fs::read_to_string(file).map_err(|cause| {
        Error::invalid(format!("Cannot read {}: {cause}.", file.display()), "Check --allow-file.")
    })?;
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let key = |(line, number): (&str, usize)| {
        nostr_key(line).map_err(|error| {
            Error::invalid(
                format!("{}, line {number}: {}", file.display(), error.message),
                error.hint,
            )
        })
    };
    lines.zip(1..).filter(|(line, _)| !line.is_empty()).map(key).collect()
}

/// The text is not repeated, in case it is a secret key.
fn nostr_key(text: &str) -> Result<PublicKey> {
    PublicKey::parse(text).map_err(|_| {
        Error::invalid("That is not a Nostr public key.", "Give 64 hex digits, or an npub.")
    })
}

fn relay_url(text: &str) -> Result<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "ws" | "wss")).ok_or_else(|| {
        let message = format!("{} is not a relay's URL.", quoted(text));
        Error::invalid(message, "Begin it with wss:// or ws://.")
    })
}
