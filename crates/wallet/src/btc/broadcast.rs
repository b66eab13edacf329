//! Hands payments to a node. One that is refused alone may yet be taken together with a child
//! whose fee pays for both.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bitcoin::{Transaction, Txid};
use sovr_core::Result;

use super::inputs;
use super::node::Nodes;

/// How long a refused parent is kept. The gate sends it just before its child, and an older one may
/// be held back on purpose.
const LIFETIME: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Broadcaster {
    refused: Mutex<HashMap<Txid, (Transaction, Instant)>>,
}

impl Broadcaster {
    pub async fn send(&self, nodes: &Nodes, tx: &Transaction) -> Result<()> {
        let Err(refusal) = nodes.ask(|node| node.broadcast(tx)).await else { return Ok(()) };
        let parent = inputs(tx).find_map(|coin| self.refused().get(&coin.txid).cloned());
        if let Some((parent, _)) = parent
            && nodes.ask(|node| node.broadcast_package(&parent, tx)).await.is_ok()
        {
            return Ok(());
        }
        self.refused().insert(tx.compute_txid(), (tx.clone(), Instant::now()));
        Err(refusal)
    }

    fn refused(&self) -> MutexGuard<'_, HashMap<Txid, (Transaction, Instant)>> {
        let mut refused = self.refused.lock().unwrap_or_else(PoisonError::into_inner);
        refused.retain(|_, (_, at)| at.elapsed() < LIFETIME);
        refused
    }
}
