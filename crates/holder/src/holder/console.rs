//! The console that a holder keeps up while no other runs on the home, and logging in to it.

use std::net::SocketAddr;

use sovr_agent::{Agent, Session};
use sovr_core::{Error, Result};
use sovr_gate::Gate;
use sovr_home::consoles::USUAL_ADDRESS;
use sovr_home::{Home, IdentityDir};
use sovr_keys::statement;
use sovr_owner::console::{self, Console, Links};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::protocol::{Request, ask};

pub(super) struct HeldConsole {
    dir: IdentityDir,
    running: Mutex<Option<(Links, JoinHandle<Result<()>>)>>,
}

/// A link that logs in to a holder's console, if one has it. `public` is a proxy's URL.
pub async fn login_link(home: &Home, public: Option<&str>) -> Result<Option<String>> {
    public.map(console::origin).transpose()?;
    for dir in home.identities()? {
        let nonce = sovr_keys::random_id()?.to_string();
        let request = Request::ConsoleLink { nonce: nonce.clone(), public: public.map(Into::into) };
        let Ok(Some((Some(vouched), _))) = ask::<Option<String>>(&dir, &request).await else {
            continue;
        };
        // The owner will type the passphrase there, and a shell could have posed as the holder.
        return match statement::check::<(String, String)>(Session::LINK_FORM, &vouched) {
            Ok(it) if it.signer == *dir.address() && it.claims.0 == nonce => Ok(Some(it.claims.1)),
            _ => Err(Error::unavailable(
                format!("Another program poses as the holder of {}.", dir.label()),
                "Find out which. `sovr unlock` puts a real one in its place.",
            )),
        };
    }
    Ok(None)
}

impl HeldConsole {
    pub fn new(dir: &IdentityDir) -> Self {
        Self { dir: dir.clone(), running: Mutex::default() }
    }

    pub async fn keep_up(&self) {
        let (mut running, home) = (self.running.lock().await, self.dir.home());
        if running.is_some() || home.console_address().is_some() {
            return;
        }
        let named = Gate::new(self.dir.clone()).policy().ok().and_then(|it| it.console_url.clone());
        let public = named.filter(|url| console::origin(url).is_ok());
        for address in [USUAL_ADDRESS, SocketAddr::new(USUAL_ADDRESS.ip(), 0)] {
            match Console::bind(home.clone(), address, public.as_deref()).await {
                Ok(console) => {
                    return *running = Some((console.links(), tokio::spawn(console.serve())));
                }
                Err(error) => tracing::debug!("{error}"),
            }
        }
    }

    /// Its logins end, and with them the owner key.
    pub async fn stop(&self) {
        if let Some((_, serving)) = &mut *self.running.lock().await {
            serving.abort();
            let _ = serving.await;
        }
    }

    /// `None` if another process has the console.
    pub async fn vouched_link(
        &self,
        agent: &Agent,
        nonce: &str,
        public: Option<&str>,
    ) -> Result<Option<String>> {
        self.keep_up().await;
        let link = self.running.lock().await.as_ref().map(|(links, _)| links.fresh_through(public));
        let Some(link) = link.transpose()? else { return Ok(None) };
        agent.session().await?.vouch_for_link(nonce, &link).map(Some)
    }
}
