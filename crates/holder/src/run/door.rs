//! The jail's MCP socket.

use std::sync::Arc;

use sovr_agent::Unlocking;
use sovr_agent::secrets::Place;
use sovr_core::text::quoted;
use sovr_core::{Code, Error, Result};
use sovr_jail::Jail;
use sovr_server::ToolGroups;
use tokio::net::UnixListener;
use tokio::time::sleep;

use super::keys::{HolderLink, RETRY};
use crate::forward::{Servers, forward};
use crate::mcp::Greeting;
use crate::protocol::{self, Client, Connection, answer};

/// All that it leads to. It is fixed before the client starts.
pub(super) struct Door {
    pub holder: HolderLink,
    pub tools: ToolGroups,
    pub jail: Jail,
}

impl Door {
    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().attend(Connection::new(stream)))),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn attend(self: Arc<Self>, mut connection: Connection) -> Result<()> {
        let Ok(greeting) = protocol::receive(&mut connection).await else { return Ok(()) };
        let servers = self.servers_for(greeting);
        answer(&mut connection, &servers.as_ref().map(drop).map_err(Error::clone)).await;
        let (mut servers, gone) = (servers?, protocol::hung_up(&connection));
        let (holder, (input, output)) = (servers.holder().await, tokio::io::split(connection));
        forward(servers, holder, (Box::new(input), Box::new(output)), gone).await
    }

    fn servers_for(&self, Greeting { mut claim, identity, tools }: Greeting) -> Result<Servers> {
        let HolderLink { dir, claim: own, .. } = &self.holder;
        if let Some(other) = identity.filter(|name| !dir.answers_to(name)) {
            return Err(Error::new(
                Code::PolicyDenied,
                format!("This jail acts as {}, and not as {}.", dir.address(), quoted(&other)),
                "The owner chooses that with `sovr run --identity`.",
            ));
        }
        claim.variables = own.variables.clone().into_iter().chain(claim.variables).collect();
        claim.credentials.extend(own.credentials.clone());
        let client = Client {
            tools: tools.within(&self.tools),
            place: Place::Jail(self.jail.clone().into()),
        };
        Ok(Servers::new(dir.home(), Some(dir.clone()), claim, client, Unlocking::OwnerOnly))
    }
}
