//! The console that a holder keeps up while no other runs on the home, and logging in to it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use serde_json::json;
use sovr_agent::{Agent, Session};
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_home::{Home, IdentityDir};
use sovr_keys::statement;
use sovr_owner::console::{self, Console, Links};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::protocol::{LinkRequest, Request, ask};

/// For `sovr console` to take the port.
const YIELD_FOR: Duration = Duration::from_secs(3);

pub(super) struct HeldConsole {
    dir: IdentityDir,
    state: Mutex<State>,
}

enum State {
    /// It does not start before this time.
    Down(Instant),
    Up(Links, JoinHandle<Result<()>>),
}

/// A link that logs in to a holder's console, if one has it. `public` is a proxy's URL.
pub async fn login_link(home: &Home, public: Option<&str>) -> Result<Option<String>> {
    public.map(console::origin).transpose()?;
    for dir in home.identities()? {
        let wanted = LinkRequest {
            nonce: sovr_keys::random_id()?.to_string(),
            public: public.map(Into::into),
        };
        let (asked, request) = (json!(wanted).to_string(), Request::ConsoleLink(wanted));
        let Ok(Some((Some(vouched), _))) = ask::<Option<String>>(&dir, &request).await else {
            continue;
        };
        // The owner will type the passphrase there, and a shell could have posed as the holder.
        return match statement::check::<(String, String)>(Session::LINK_FORM, &vouched) {
            Ok(it) if it.signer == *dir.address() && it.claims.0 == asked => Ok(Some(it.claims.1)),
            _ => Err(Error::unavailable(
                format!("Another program poses as the holder of {}.", dir.label()),
                "Find out which. `sovr unlock` puts a real one in its place.",
            )),
        };
    }
    Ok(None)
}

/// Has a holder whose console listens on `address` give it up.
pub async fn free_console_address(home: &Home, address: SocketAddr) -> Result<()> {
    if home.console_address() == Some(address) {
        for dir in home.identities()? {
            // If it does not, listening there fails, and says so.
            let _ = ask::<()>(&dir, &Request::YieldConsole).await;
        }
    }
    Ok(())
}

impl HeldConsole {
    pub fn new(dir: &IdentityDir) -> Self {
        Self { dir: dir.clone(), state: Mutex::new(State::Down(Instant::now())) }
    }

    pub async fn keep_up(&self) {
        let (mut state, home) = (self.state.lock().await, self.dir.home());
        if !matches!(*state, State::Down(from) if from <= Instant::now())
            || home.console_address().is_some()
        {
            return;
        }
        let named = Gate::new(self.dir.clone()).policy().ok().and_then(|it| it.console_url.clone());
        let public = named.filter(|url| console::origin(url).is_ok());
        match Console::bind_usual(home, public.as_deref()).await {
            Ok(console) => *state = State::Up(console.links(), tokio::spawn(console.serve())),
            Err(error) => tracing::debug!("{error}"),
        }
    }

    /// Its logins end, and with them the owner key.
    pub async fn stop(&self) {
        let mut state = self.state.lock().await;
        if let State::Up(_, serving) =
            std::mem::replace(&mut *state, State::Down(Instant::now() + YIELD_FOR))
        {
            serving.abort();
            let _ = serving.await;
        }
    }

    pub async fn has_logins(&self) -> bool {
        matches!(&*self.state.lock().await, State::Up(links, _) if links.has_logins())
    }

    /// `None` if another process has the console.
    pub async fn vouched_link(
        &self,
        agent: &Agent,
        wanted: &LinkRequest,
    ) -> Result<Option<String>> {
        self.keep_up().await;
        let link = match &*self.state.lock().await {
            State::Up(links, _) => links.fresh_through(wanted.public.as_deref())?,
            State::Down(_) => return Ok(None),
        };
        agent.session().await?.vouch_for_link(&json!(wanted).to_string(), &link).map(Some)
    }
}
