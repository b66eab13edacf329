//! The three command lines.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};
use sovr_core::{Id, Result};

use crate::commands::*;
use crate::features::VERSION;
use crate::{Context, demo};

/// Identity, encrypted messages and policy-gated wallets for AI agents, over MCP
#[derive(Parser)]
#[command(name = "sovr", version = VERSION.as_str())]
#[command(after_help = "New here? Run `sovr demo`, then `sovr init`, `sovr setup` and `sovr run`.")]
pub struct Sovr {
    #[command(flatten)]
    pub(crate) globals: Globals,
    #[command(subcommand)]
    pub(crate) command: Command,
}

/// Serve MCP on stdin and stdout; the same as `sovr mcp`
#[derive(Parser)]
#[command(name = "sovr-mcp", version = VERSION.as_str())]
pub struct SovrMcp {
    #[command(flatten)]
    globals: Globals,
    #[command(flatten)]
    mcp: mcp::Mcp,
}

/// Approve payments, change caps and freeze; `sovr` does the same, and more
#[derive(Parser)]
#[command(name = "sovr-mcp-approve", version = VERSION.as_str(), group = ArgGroup::new("decision"))]
pub struct SovrMcpApprove {
    #[command(flatten)]
    globals: Globals,
    /// The approval to decide
    #[arg(long, value_name = "APPROVAL", requires = "decision")]
    id: Option<Id>,
    /// Allow that one payment
    #[arg(long, group = "decision", requires = "id")]
    approve: bool,
    /// Refuse it, for good
    #[arg(long, group = "decision", requires = "id")]
    deny: bool,
    #[command(subcommand)]
    command: Option<ApproveCommand>,
}

/// One of the three programs. Each translates its command line into `sovr`'s.
pub trait Program: Parser {
    fn into_sovr(self) -> Result<Sovr, clap::Error>;
}

#[derive(Args)]
pub(crate) struct Globals {
    /// The folder that holds everything [default: $SOVR_MCP_HOME, else ~/.sovr-mcp]
    #[arg(long, global = true, help_heading = "Global options", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Keep the home's memory, vault and keys in PostgreSQL; the password is $PGPASSWORD [default: $SOVR_DATABASE_URL]
    #[arg(long, global = true, help_heading = "Global options", value_name = "URL")]
    pub database_url: Option<String>,
    /// A file with the owner's passphrase, for scripts; keep it away from the agent
    #[arg(long, global = true, help_heading = "Global options", value_name = "FILE")]
    pub owner_passphrase_file: Option<PathBuf>,
    /// Print the result, or the error, as one JSON object
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Watch an agent pay another with play money, offline, in a temporary home
    Demo,
    /// Make an identity and a small spending policy
    Init(identity::Init),
    /// Print an MCP client's configuration, or add it to the client's file
    Setup(Box<setup::Setup>),
    /// Start a coding agent in a jail, where its shell cannot reach the keys
    Run(run::Run),
    /// Run a command of your own with the real values of your secrets
    Exec(exec::Exec),
    /// Approve, watch and freeze your agents on a web page
    Console(console::Console),
    /// Keep an agent with your shell from approving itself
    #[command(subcommand)]
    Owner(owner::OwnerCommand),
    /// Serve MCP on stdin and stdout; an MCP client starts this
    Mcp(mcp::Mcp),
    /// Start another MCP server with placeholders for its keys; `sovr setup --wrap` writes this
    #[command(name = sovr_owner::clients::WRAP_COMMAND)]
    Wrap(wrap::Wrap),
    /// Serve MCP, the memory API and the secrets broker over HTTP
    Serve(serve::Serve),
    /// Add, list or revoke the API keys of `sovr serve`
    #[command(subcommand)]
    Key(key::KeyCommand),
    /// Add, list or remove the keypair agents of `sovr serve`
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Show balances, budgets and what waits for you
    Status(status::Status),
    /// Check files, keys, nodes and relays, and say how to mend what is wrong
    Doctor(doctor::Doctor),
    /// Give an address confirmed play coins on the sandbox chain
    Faucet(faucet::Faucet),
    /// Take money out of an identity's wallet, outside its caps
    Send(payment::Send),
    /// List payments, and speed up or cancel one that waits
    #[command(subcommand)]
    Payment(payment::PaymentCommand),
    /// List the payments and uses of secrets that wait for your decision
    Approvals,
    /// Allow one waiting request
    Approve(approvals::Decide),
    /// Refuse one waiting request, for good
    Deny(approvals::Decide),
    /// Change the mode, a cap or auto-freeze in an identity's policy
    SetAutonomy(policy::SetAutonomy),
    /// Work with policy files
    #[command(subcommand)]
    Policy(policy::PolicyCommand),
    /// List, trust or remove an identity's contacts
    #[command(subcommand)]
    Contact(contact::ContactCommand),
    /// Stop an identity, or with @home every use of secrets, at once, in every running server
    Freeze(freeze::Freeze),
    /// End a freeze
    Unfreeze(Who),
    /// Keep an identity and the vault unlocked in the background, for every client
    Unlock(unlock::Unlock),
    /// Wipe an identity's keys from memory, or every identity's
    Lock(Who),
    /// Change the passphrase or custody of an identity, or with @home the vault's
    Passwd(identity::Passwd),
    /// Show an identity's recovery words on the terminal, or write an encrypted archive
    Backup(backup::Backup),
    /// Bring an identity back from recovery words on stdin, or from an archive
    Restore(backup::Restore),
    /// Connect an identity to monero-wallet-rpc
    #[command(subcommand)]
    Xmr(xmr::XmrCommand),
    /// Store secrets, and say which agent may use them, and how
    #[command(subcommand)]
    Secret(secret::SecretCommand),
    /// Make, fill, search and export collections of text or vectors
    #[command(subcommand)]
    #[cfg(feature = "memory")]
    Memory(memory::MemoryCommand),
    /// Copy the home's memory, vault, keys and audit log to --database-url, and check the copy
    #[cfg(all(feature = "memory", feature = "postgres"))]
    Migrate,
    /// Read the audit log, or verify its hash chain
    Audit(audit::Audit),
    /// Print an identity's payments as CSV
    Statement(Who),
    /// Repair the spend ledger
    #[command(subcommand)]
    Ledger(ledger::LedgerCommand),
    /// Run a Nostr relay that holds messages until their recipients fetch them
    #[cfg(feature = "relay-server")]
    Relay(relay::Relay),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Manual { folder: PathBuf },
    #[command(hide = true, name = sovr_holder::COMMAND)]
    Holder,
    #[command(hide = true, name = sovr_jail::init::COMMAND)]
    JailInit { setup: String, command: Vec<OsString> },
    #[cfg(feature = "memory")]
    #[command(hide = true, name = sovr_memory::files::extract::COMMAND)]
    ExtractText { format: String, seconds: u64 },
}

#[derive(Subcommand)]
enum ApproveCommand {
    /// List the payments that wait for your decision
    List,
    /// Change the mode, a cap or auto-freeze in an identity's policy
    SetAutonomy(policy::SetAutonomy),
    /// Stop an identity at once, in every running server
    Freeze(freeze::Freeze),
    /// End a freeze
    Unfreeze(Who),
}

impl Command {
    pub fn run(self, context: &Context) -> Result<ExitCode> {
        let done = match self {
            Self::Run(command) => return command.run(context),
            Self::Wrap(command) => return command.run(context),
            Self::Exec(command) => command.run(context),
            Self::JailInit { setup, command } => {
                // In a jail, the home is the run's folder.
                if let Err(error) =
                    sovr_owner::clients::seed::add_wrapped_servers(context.home.root())
                {
                    tracing::warn!("{error}");
                }
                return Ok(sovr_jail::init::run(&setup, &command)?.code());
            }
            #[cfg(feature = "memory")]
            Self::ExtractText { .. } => Err(sovr_core::Error::internal("it runs without a home")),
            Self::Holder => sovr_holder::hold(&context.home, &context.program()),
            Self::Demo => demo::run(context.out),
            Self::Init(command) => command.run(context),
            Self::Setup(command) => command.run(context),
            Self::Console(command) => command.run(context),
            Self::Owner(command) => command.run(context),
            Self::Statement(who) => statement::run(context, &who),
            Self::Completions { shell } => manual::completions(Sovr::command(), shell),
            Self::Manual { folder } => manual::manual(context, Sovr::command(), &folder),
            Self::Mcp(command) => command.run(context),
            Self::Serve(command) => command.run(context),
            Self::Key(command) => command.run(context),
            Self::Agent(command) => command.run(context),
            Self::Status(command) => command.run(context),
            Self::Doctor(command) => command.run(context),
            Self::Contact(command) => command.run(context),
            Self::Faucet(command) => command.run(context),
            Self::Send(command) => command.run(context),
            Self::Payment(command) => command.run(context),
            Self::Approvals => approvals::list(context),
            Self::Approve(which) => approvals::approve(context, which.id),
            Self::Deny(which) => approvals::deny(context, which.id),
            Self::SetAutonomy(command) => command.run(context),
            Self::Policy(command) => command.run(context),
            Self::Freeze(command) => command.run(context),
            Self::Unfreeze(who) => freeze::unfreeze(context, &who),
            Self::Unlock(command) => command.run(context),
            Self::Lock(who) => unlock::lock(context, &who),
            Self::Passwd(command) => command.run(context),
            Self::Backup(command) => command.run(context),
            Self::Restore(command) => command.run(context),
            Self::Xmr(command) => command.run(context),
            Self::Secret(command) => command.run(context),
            #[cfg(feature = "memory")]
            Self::Memory(command) => command.run(context),
            #[cfg(all(feature = "memory", feature = "postgres"))]
            Self::Migrate => migrate::run(context),
            Self::Audit(command) => command.run(context),
            Self::Ledger(command) => command.run(context),
            #[cfg(feature = "relay-server")]
            Self::Relay(command) => command.run(context),
        };
        done.map(|()| ExitCode::SUCCESS)
    }

    /// Whether it works in a jail, which has no home.
    pub fn needs_no_home(&self) -> bool {
        matches!(
            self,
            Self::Mcp(_)
                | Self::Wrap(_)
                | Self::JailInit { .. }
                | Self::Completions { .. }
                | Self::Manual { .. }
        )
    }

    /// Whether stdout carries MCP or is a client's, so that errors must go to stderr.
    pub fn owns_stdout(&self) -> bool {
        matches!(self, Self::Mcp(_) | Self::Run(_) | Self::Wrap(_) | Self::Exec(_))
    }
}

impl Program for Sovr {
    fn into_sovr(self) -> Result<Sovr, clap::Error> {
        Ok(self)
    }
}

impl Program for SovrMcp {
    fn into_sovr(self) -> Result<Sovr, clap::Error> {
        Ok(Sovr { globals: self.globals, command: Command::Mcp(self.mcp) })
    }
}

impl Program for SovrMcpApprove {
    fn into_sovr(self) -> Result<Sovr, clap::Error> {
        let command = match (self.id, self.command) {
            (Some(id), None) if self.approve => Command::Approve(approvals::Decide { id }),
            (Some(id), None) => Command::Deny(approvals::Decide { id }),
            (None, Some(ApproveCommand::List)) => Command::Approvals,
            (None, Some(ApproveCommand::SetAutonomy(command))) => Command::SetAutonomy(command),
            (None, Some(ApproveCommand::Freeze(command))) => Command::Freeze(command),
            (None, Some(ApproveCommand::Unfreeze(command))) => Command::Unfreeze(command),
            (Some(_), Some(_)) | (None, None) => {
                let message = "give either a command, or --id with --approve or --deny";
                return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
            }
        };
        Ok(Sovr { globals: self.globals, command })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definitions_are_consistent() {
        Sovr::command().debug_assert();
        SovrMcp::command().debug_assert();
        SovrMcpApprove::command().debug_assert();
    }
}
