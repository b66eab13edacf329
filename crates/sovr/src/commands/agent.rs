//! `sovr agent`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_owner::{agents, secrets};
use sovr_secrets::{AgentKind, KeypairAgent, Refusal};
use sovr_server::abadge;
use sovr_server::api_keys::ApiScope;

use super::one_of;
use crate::Context;
use crate::output::Page;

const KINDS: &[(&str, AgentKind)] = &[
    ("local_cli", AgentKind::LocalCli),
    ("local_mcp", AgentKind::LocalMcp),
    ("remote", AgentKind::Remote),
];

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Add an agent and print its client's settings; from then on every caller needs a key
    Add(Add),
    /// List the agents
    List,
    /// End an agent, its sessions and its grants at once
    Rm {
        /// The agent's name or id
        agent: String,
    },
}

#[derive(Args)]
pub struct Add {
    /// What to call it
    name: String,
    /// A remote agent is never handed a value for a command of its own
    #[arg(long, value_name = "KIND", default_value = "local_mcp", value_parser = one_of(KINDS))]
    kind: AgentKind,
    /// Its public key, as a JWK, instead of a new key in the home
    #[arg(long, value_name = "FILE", conflicts_with = "bootstrap")]
    public_key: Option<PathBuf>,
    /// Print a token with which it enrols its own key, once and within 10 minutes
    #[arg(long)]
    bootstrap: bool,
    /// Memory: read, write, admin. Tools: identity, contacts, messaging, wallet, secrets
    #[arg(long, value_name = "SCOPE,..", value_delimiter = ',', default_value = "secrets")]
    scopes: Vec<ApiScope>,
    /// The identity that it acts as, by address or name
    #[arg(long, value_name = "ID")]
    identity: Option<String>,
    /// Where it reaches `sovr serve`, for the settings that are printed
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8080")]
    url: String,
}

impl AgentCommand {
    pub fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add(command) => command.run(context),
            Self::List => list(context),
            Self::Rm { agent } => remove(context, &agent),
        }
    }
}

impl Add {
    fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        let mut agent = KeypairAgent::new(&self.name, self.kind, "owner")?;
        agents::entitle(home, &mut agent, self.scopes.clone(), self.identity.as_deref())?;
        agent.public_key = self.public_key.as_deref().map(agents::read_public_key).transpose()?;
        let vault = secrets::open_or_create(home, &context.terminal())?;
        let vault = vault.as_owner(&context.authority()?)?;
        if vault.find_agent(&agent.name)?.is_some() {
            let message = format!("There is already an agent {}.", quoted(&agent.name));
            return Err(Error::invalid(message, "Choose another name, or remove that one."));
        }
        let (key_file, token) = if self.bootstrap || agent.public_key.is_some() {
            (None, agents::add(home, &vault, &agent)?)
        } else {
            (Some(agents::add_with_new_key(home, &vault, &mut agent)?), None)
        };

        let config = self.config(&agent, key_file.as_deref());
        let mut page = Page::of(format_args!("Added {}: {}", agent.name, describe(&agent)));
        if let Some(token) = &token {
            page.gap()
                .line("It enrols at POST /v1/agents/enroll, once and within 10 minutes, with:");
            page.gap().indented(&token.text);
        }
        page.gap().line("Settings for its MCP client:");
        page.gap().indented(&format!("{config:#}")).gap();
        if key_file.is_some() {
            page.line("If it runs as another user, move the key file there and change the path.");
        }
        let grant = format_args!("secret grant LABEL --to {} --url PREFIX", agent.id);
        page.line(format_args!("Grant it a secret: {}", context.command(grant)));
        let result = json!({
            "agentId": agent.id,
            "agent": abadge::agent(&agent),
            "privateKeyPath": key_file.map(|path| path.display().to_string()),
            "bootstrapToken": token.as_ref().map(|token| token.text.as_str()),
            "bootstrapExpiresAt": token.as_ref().map(|token| abadge::time(token.expires_at)),
            "config": config,
        });
        context.out.show(&result, &page)
    }

    /// Tools other than those for secrets are the broker's, so they need the bridge.
    fn config(&self, agent: &KeypairAgent, key_file: Option<&Path>) -> Value {
        let args = if self.scopes.iter().all(|scope| *scope == ApiScope::Secrets) {
            json!(["mcp"])
        } else {
            json!(["mcp", "--connect", self.url])
        };
        let key_file = key_file.unwrap_or(Path::new("/path/to/its/key.jwk"));
        let env = json!({
            "ABADGE_API_URL": self.url,
            "ABADGE_AGENT_ID": agent.id,
            "ABADGE_PRIVATE_KEY_PATH": key_file.display().to_string(),
        });
        let program = std::env::current_exe().unwrap_or_else(|_| "sovr".into());
        let command = program.display().to_string();
        json!({ "mcpServers": { "sovr": { "command": command, "args": args, "env": env } } })
    }
}

fn list(context: &Context) -> Result<()> {
    let vault = secrets::open_existing(&context.home, &context.terminal())?;
    let agents = vault.map(|vault| vault.agents()).transpose()?.unwrap_or_default();
    let mut page = Page::default();
    for agent in &agents {
        page.row(&agent.name, describe(agent));
    }
    if agents.is_empty() {
        page.line(format_args!("No agents. Add one: {}", context.command("agent add NAME")));
    }
    let agents: Vec<_> = agents.iter().map(abadge::agent).collect();
    context.out.show(&json!({ "agents": agents }), &page)
}

fn remove(context: &Context, selector: &str) -> Result<()> {
    let vault = secrets::open(&context.home, &context.terminal())?;
    let agent = vault.find_agent(selector)?.ok_or_else(|| {
        let message = format!("There is no agent {}, or it is revoked.", quoted(selector));
        Refusal::AgentNotFound.error(message, "See `sovr agent list`.")
    })?;
    agents::revoke(&context.home, &vault, &agent.id)?;
    let page = Page::of(format_args!("Revoked {}, with its sessions and grants.", agent.name));
    context.out.show(&json!({ "agentId": agent.id, "revoked": true }), &page)
}

fn describe(agent: &KeypairAgent) -> String {
    if agent.revoked_at.is_some() {
        return format!("{}; revoked", agent.id);
    }
    let identity = agent.identity.as_ref().map(|address| format!(" as {address}"));
    let waiting = if agent.public_key.is_none() { "; not enrolled" } else { "" };
    format!("{}; {}{}{waiting}", agent.id, agent.scopes.join(", "), identity.unwrap_or_default())
}
