//! `sovr mcp`.

use std::io::{self, IsTerminal};

use clap::Args;
use sovr_agent::secrets::RemoteMcp;
use sovr_core::{Error, Result};
use sovr_secrets::RemoteSettings;
use sovr_server::{ToolGroups, bridge_stdio};

use crate::output::note;
use crate::{Context, block_on};

#[derive(Args)]
pub struct Mcp {
    /// Serve only this identity, by address or name
    #[arg(long, value_name = "ID", env = "SOVR_IDENTITY")]
    identity: Option<String>,
    /// Offer only these groups of tools: identity, contacts, messaging, wallet, secrets, memory
    #[arg(long, value_name = "GROUP,..", env = "SOVR_TOOLS", value_parser = tool_groups)]
    tools: Option<ToolGroups>,
    /// Pass every call to the `sovr serve` at this URL, as the keypair agent that ABADGE_* names
    #[arg(long, value_name = "URL")]
    connect: Option<String>,
    /// Refuse to start unless this variable is set; may repeat
    #[arg(long, value_name = "NAME")]
    needs: Vec<String>,
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<()> {
        if io::stdin().is_terminal() {
            note("Serving MCP on stdin and stdout, for an MCP client. Ctrl-D ends it.");
        }
        let jail = sovr_jail::sockets_if_inside();
        // A jail gets none of sovr's variables: those of `sovr run` count.
        let is_unset = |name: &&String| {
            jail.is_none() && std::env::var_os(name).is_none_or(|it| it.is_empty())
        };
        if let Some(name) = self.needs.iter().find(is_unset) {
            return Err(Error::not_configured(
                format!(
                    "{name} is not set, and without it this server would use another endpoint."
                ),
                "Start the client with it set, or run `sovr setup` again without it.",
            ));
        }
        let pin = self.identity.as_deref().filter(|pin| !pin.is_empty());
        if let Some(url) = &self.connect {
            if pin.is_some() || self.tools.is_some_and(|tools| tools != ToolGroups::default()) {
                return Err(Error::invalid(
                    "With --connect, the broker's owner chooses the identity and the tools.",
                    "Leave out --identity, --tools, SOVR_IDENTITY and SOVR_TOOLS.",
                ));
            }
            let settings = RemoteSettings::load_for(url)?;
            return block_on(async { bridge_stdio(RemoteMcp::start(settings)).await });
        }
        let (program, tools) = (context.program(), self.tools.unwrap_or_default());
        sovr_holder::mcp::serve(&program, &context.home, jail.as_deref(), pin, tools)
    }
}

/// Clients' settings forms pass an unfilled variable as an empty one.
fn tool_groups(text: &str) -> Result<ToolGroups> {
    if text.is_empty() { Ok(ToolGroups::default()) } else { text.parse() }
}
