//! `sovr mcp`.

use std::io::{self, IsTerminal};

use clap::Args;
use sovr_agent::{Agent, Library};
use sovr_core::Result;
use sovr_server::{ToolGroups, serve_stdio};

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
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<()> {
        if io::stdin().is_terminal() {
            note("Serving MCP on stdin and stdout, for an MCP client. Ctrl-D ends it.");
        }
        let pin = self.identity.as_deref().filter(|pin| !pin.is_empty());
        block_on(async {
            let agent = Agent::start(context.home.clone(), pin)?;
            serve_stdio(agent, Library::open(&context.home), self.tools.unwrap_or_default()).await
        })
    }
}

/// Clients' settings forms pass an unfilled variable as an empty one.
fn tool_groups(text: &str) -> Result<ToolGroups> {
    if text.is_empty() { Ok(ToolGroups::default()) } else { text.parse() }
}
