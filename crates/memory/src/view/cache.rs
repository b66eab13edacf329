//! One view for each collection: updated from the store before a read, and rebuilt in the background.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock, RwLockWriteGuard};

use sovr_core::Result;
use sovr_home::store::StoreResult;
use sovr_index::{Layout, Lists};
use tokio::sync::Semaphore;

use super::{Snapshot, View};
use crate::store::{Store, StoreTx};

pub(crate) struct Views {
    store: Arc<Store>,
    by_name: Mutex<HashMap<String, Arc<RwLock<View>>>>,
    /// Only one rebuild runs at a time, since it holds a second copy of its collection.
    rebuilds: Arc<Semaphore>,
}

impl Views {
    pub fn of(store: Arc<Store>) -> Self {
        Self { store, by_name: Mutex::default(), rebuilds: Arc::new(Semaphore::new(1)) }
    }

    /// Reads a snapshot of the store together with a view that reflects exactly it.
    pub fn read<T>(
        &self,
        name: &str,
        needs_words: bool,
        work: impl Fn(Snapshot) -> StoreResult<T>,
    ) -> Result<T> {
        let lock = self.get(name)?;
        if let Ok(view) = lock.read() {
            let if_current = |tx: &StoreTx| {
                let collection = &tx.readable(name)?;
                let snapshot = Snapshot { tx, collection, view: &view };
                let is_current =
                    view.reflects(collection) && (!needs_words || view.has_all_words());
                is_current.then(|| work(snapshot)).transpose()
            };
            if let Some(done) = self.store.read(if_current)? {
                return Ok(done);
            }
        }
        let mut view = exclusive(&lock);
        self.store.read(|tx| {
            let collection = tx.readable(name)?;
            view.catch_up(tx, &collection)?;
            view.update_index(&self.store, || self.store.layout(collection.id));
            if needs_words {
                view.index_words(tx, &collection)?;
            }
            if view.needs_rebuild() {
                self.rebuild(name, lock.clone(), view.words.is_some());
            }
            work(Snapshot { tx, collection: &collection, view: &RwLockWriteGuard::downgrade(view) })
        })
    }

    /// Only a collection that exists gets one, so that made-up names take no room.
    pub fn get(&self, name: &str) -> Result<Arc<RwLock<View>>> {
        let mut views = sovr_core::lock(&self.by_name);
        if let Some(view) = views.get(name) {
            return Ok(view.clone());
        }
        self.store.read(|tx| tx.collection(name))?;
        Ok(views.entry(name.to_owned()).or_default().clone())
    }

    pub fn forget(&self, name: &str) {
        sovr_core::lock(&self.by_name).remove(name);
    }

    /// The new view may be behind when it takes the old one's place. Its first reader catches it up.
    fn rebuild(&self, name: &str, lock: Arc<RwLock<View>>, with_words: bool) {
        let Ok(permit) = self.rebuilds.clone().try_acquire_owned() else { return };
        let (store, name) = (self.store.clone(), name.to_owned());
        let work = move || {
            let mut fresh = View::default();
            let load = |tx: &StoreTx| {
                let collection = tx.readable(&name)?;
                fresh.catch_up(tx, &collection)?;
                if with_words { fresh.index_words(tx, &collection) } else { Ok(()) }
            };
            match store.read(load) {
                Ok(()) => {
                    fresh.update_index(&store, || None);
                    let is_gone = |tx: &StoreTx| {
                        Ok(tx.find_collection(&name)?.is_none_or(|it| it.id != fresh.collection_id))
                    };
                    match store.read(is_gone) {
                        Ok(true) => store.remove_layout(fresh.collection_id),
                        _ => std::mem::swap(&mut *exclusive(&lock), &mut fresh),
                    }
                }
                Err(error) => tracing::warn!("could not renew the index of {name}: {error}"),
            }
            drop(permit);
        };
        if let Err(error) = std::thread::Builder::new().name("index".to_owned()).spawn(work) {
            tracing::warn!("could not start to renew an index: {error}");
        }
    }
}

impl View {
    fn update_index(&mut self, store: &Store, saved: impl FnOnce() -> Option<Layout>) {
        if let Some(lists) = self.index.update(saved) {
            self.listed_rows = Some(self.index.live().len());
            if let Some(layout) = (lists == Lists::Trained).then(|| self.index.layout()).flatten() {
                store.save_layout(self.collection_id, layout);
            }
        }
        self.is_indexed = true;
    }
}

/// A view that a panic left half changed is started afresh.
pub(crate) fn exclusive(lock: &RwLock<View>) -> RwLockWriteGuard<'_, View> {
    lock.write().unwrap_or_else(|poisoned| {
        let mut view = poisoned.into_inner();
        *view = View::default();
        lock.clear_poison();
        view
    })
}
