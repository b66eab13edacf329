//! Hands each committed event to the connections that may see it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use nostr::key::PublicKey;
use sovr_core::lock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError, mpsc};

use crate::Verified;

/// A connection that is further behind is dropped. Its events stay in the store.
const MOST_BEHIND_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Hub {
    topics: Mutex<HashMap<Topic, HashMap<u64, Sink>>>,
    next_id: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    Mailbox(PublicKey),
    Public,
}

/// One connection's queue of live events.
pub struct Feed<'a> {
    hub: &'a Hub,
    id: u64,
    topics: Vec<Topic>,
    sink: Sink,
    queue: mpsc::UnboundedReceiver<Queued>,
}

#[derive(Clone)]
struct Sink {
    queue: mpsc::UnboundedSender<Queued>,
    /// A permit for each byte. Closed, for good, once an event did not fit.
    room: Arc<Semaphore>,
}

type Queued = (Arc<Verified>, Option<OwnedSemaphorePermit>);

impl Hub {
    pub fn feed(&self) -> Feed<'_> {
        let (sender, queue) = mpsc::unbounded_channel();
        let sink = Sink { queue: sender, room: Arc::new(Semaphore::new(MOST_BEHIND_BYTES)) };
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        Feed { hub: self, id, topics: Vec::new(), sink, queue }
    }

    pub fn announce(&self, event: Verified) {
        let topic = if event.is_wrap() { Topic::Mailbox(event.owner()) } else { Topic::Public };
        let size = u32::try_from(event.json().len()).unwrap_or(u32::MAX);
        let event = Arc::new(event);
        for sink in lock(&self.topics).get(&topic).into_iter().flat_map(HashMap::values) {
            match Arc::clone(&sink.room).try_acquire_many_owned(size) {
                Ok(room) => drop(sink.queue.send((Arc::clone(&event), Some(room)))),
                Err(TryAcquireError::NoPermits) => {
                    sink.room.close();
                    // Wakes the connection even if it has just caught up, so that it ends.
                    sink.queue.send((Arc::clone(&event), None)).ok();
                }
                Err(TryAcquireError::Closed) => {}
            }
        }
    }
}

impl Feed<'_> {
    pub fn join(&mut self, topic: Topic) {
        if !self.topics.contains(&topic) {
            self.topics.push(topic);
            lock(&self.hub.topics).entry(topic).or_default().insert(self.id, self.sink.clone());
        }
    }

    pub async fn next(&mut self) -> Option<Arc<Verified>> {
        self.queue.recv().await.map(|(event, _room)| event)
    }

    pub fn try_next(&mut self) -> Option<Arc<Verified>> {
        self.queue.try_recv().ok().map(|(event, _room)| event)
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn missed_events(&self) -> bool {
        self.sink.room.is_closed()
    }
}

impl Drop for Feed<'_> {
    fn drop(&mut self) {
        let mut topics = lock(&self.hub.topics);
        for topic in &self.topics {
            if let Some(sinks) = topics.get_mut(topic) {
                sinks.remove(&self.id);
                if sinks.is_empty() {
                    topics.remove(topic);
                }
            }
        }
    }
}
