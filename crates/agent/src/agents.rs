use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use sovr_core::{Address, Result, lock};
use sovr_home::Home;

use crate::{Agent, Unlocking};

/// One pinned [`Agent`] for each identity that a key acts as, started when first asked for.
pub struct Agents {
    home: Home,
    started: Mutex<HashMap<Address, Arc<Agent>>>,
}

impl Agents {
    pub fn new(home: Home) -> Self {
        Self { home, started: Mutex::default() }
    }

    pub fn get(&self, address: &Address) -> Result<Arc<Agent>> {
        let mut started = lock(&self.started);
        if let Some(agent) = started.get(address) {
            return Ok(Arc::clone(agent));
        }
        let agent = Agent::start(self.home.clone(), Some(address.as_str()), Unlocking::AnyWay)?;
        started.insert(address.clone(), Arc::clone(&agent));
        Ok(agent)
    }

    /// Lets sends finish, then wipes every identity's keys.
    pub async fn shutdown(&self) {
        let agents: Vec<_> = lock(&self.started).values().cloned().collect();
        join_all(agents.iter().map(|agent| agent.shutdown())).await;
    }
}
