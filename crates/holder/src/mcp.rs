//! `sovr mcp`: forwards to a holder, or holds the keys itself.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sovr_agent::secrets::{Place, Secrets};
use sovr_agent::{Agent, MemoryService, Unlocking};
use sovr_core::{Error, Result};
use sovr_home::{Home, IdentityDir, block_on};
use sovr_secrets::RemoteSettings;
use sovr_server::{LocalServer, ToolGroups, stop_signal, streams};
use tokio::io::AsyncWriteExt;

use crate::Program;
use crate::forward::{Servers, forward};
use crate::protocol::{Client, Crashed, dial, exchange};
use crate::settings::Claim;

/// What `sovr mcp` in a jail says to the supervisor. It can only narrow what the run offers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub claim: Claim,
    pub identity: Option<String>,
    pub tools: ToolGroups,
}

/// Serves one client until it closes standard input or sends a signal. `jail` is the supervisor's
/// folder of sockets, if this process is in one.
pub fn serve(
    program: &Program,
    home: &Home,
    jail: Option<&Path>,
    pin: Option<&str>,
    tools: ToolGroups,
) -> Result<()> {
    match jail {
        Some(sockets) => block_on(serve_jailed(program, sockets, pin, tools)),
        None => block_on(serve_unjailed(program, home, pin, tools)),
    }
}

async fn serve_unjailed(
    program: &Program,
    home: &Home,
    pin: Option<&str>,
    tools: ToolGroups,
) -> Result<()> {
    let (broker, pinned) =
        (RemoteSettings::load()?, pin.map(|it| home.find(Some(it))).transpose()?);
    let candidates =
        pinned.clone().map_or_else(|| home.identities().unwrap_or_default(), |it| vec![it]);
    let needs_owner = |dir: &IdentityDir| dir.profile().is_ok_and(|it| !it.auto_unlock);
    let waits_for_holder = !candidates.is_empty() && candidates.iter().all(needs_owner);

    let client = Client { tools: tools.clone(), place: Place::of_this_process() };
    let claim = Claim::of_this_process(program, Some(home));
    let mut servers = Servers::new(home, pinned, claim, client, Unlocking::WhenAsked);
    // Among several identities that unlock themselves, a holder must not change which one is taken.
    let holder =
        if waits_for_holder || candidates.len() == 1 { servers.holder().await } else { None };
    if let Some(refusal) = servers.refusal.as_ref().filter(|it| !it.is(Crashed)) {
        tracing::warn!("The holder does not serve this client. {refusal}");
    }
    if holder.is_some() || waits_for_holder {
        let (input, output, _modes_restored_on_return) = streams::open()?;
        return forward(servers, holder, (input, output), stop_signal()?).await;
    }
    let agent = Agent::start(home.clone(), pin, Unlocking::AnyWay)?;
    let (secrets, memory) = (Secrets::start(&agent, home, broker), MemoryService::open(home));
    LocalServer { agent, memory, secrets, groups: tools }.serve_stdio().await
}

async fn serve_jailed(
    program: &Program,
    sockets: &Path,
    pin: Option<&str>,
    tools: ToolGroups,
) -> Result<()> {
    let gone = || Error::unavailable("`sovr run` has ended.", "Start it again.");
    let mut supervisor = dial(&sockets.join(sovr_jail::MCP_SOCKET))?.ok_or_else(gone)?;
    let (claim, identity) = (Claim::of_this_process(program, None), pin.map(str::to_owned));
    exchange::<()>(&mut supervisor, &Greeting { claim, identity, tools })
        .await?
        .ok_or_else(gone)?;
    let (mut input, mut output, _modes_restored_on_return) = streams::open()?;
    let (mut answers, mut requests) = tokio::io::split(supervisor);
    tokio::spawn(async move {
        tokio::io::copy(&mut input, &mut requests).await?;
        requests.shutdown().await
    });
    tokio::select! {
        _ = tokio::io::copy(&mut answers, &mut output) => Ok(()),
        () = stop_signal()? => Ok(()),
    }
}
