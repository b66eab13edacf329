//! One view for each collection: kept up with the store, and renewed beside its readers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockWriteGuard};

use sovr_core::Result;
use sovr_home::store::StoreResult;
use sovr_index::{Layout, Lists};

use super::View;
use crate::memory::Shared;
use crate::store::{Desk, Shelf, Store};

#[derive(Default)]
pub(crate) struct Views {
    by_name: Mutex<HashMap<String, Arc<RwLock<View>>>>,
    /// One at a time, since each holds a second copy of its collection.
    is_renewing: Arc<AtomicBool>,
}

/// Ends a renewal, however its thread ends.
struct Turn(Arc<AtomicBool>);

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl Shared {
    /// Reads a snapshot of the store together with a view that reflects exactly it.
    pub fn viewing<T>(
        &self,
        name: &str,
        work: impl Fn(&Desk, &Shelf, &View) -> StoreResult<T>,
    ) -> Result<T> {
        let lock = self.view_of(name)?;
        if let Ok(view) = lock.read() {
            let if_current = |desk: &Desk| {
                let shelf = desk.served(name)?;
                view.reflects(&shelf).then(|| work(desk, &shelf, &view)).transpose()
            };
            if let Some(done) = self.store.read(if_current)? {
                return Ok(done);
            }
        }
        let mut view = exclusive(&lock);
        self.store.read(|desk| {
            let shelf = desk.served(name)?;
            view.catch_up(desk, &shelf)?;
            view.settle(&self.store, || self.store.layout(shelf.id));
            if view.is_worn() {
                self.renew(name, lock.clone());
            }
            work(desk, &shelf, &RwLockWriteGuard::downgrade(view))
        })
    }

    /// Only a collection that exists gets one, so that made-up names take no room.
    pub fn view_of(&self, name: &str) -> Result<Arc<RwLock<View>>> {
        let mut views = self.views.by_name.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(view) = views.get(name) {
            return Ok(view.clone());
        }
        self.store.read(|desk| desk.shelf(name))?;
        Ok(views.entry(name.to_owned()).or_default().clone())
    }

    pub fn forget_view(&self, name: &str) {
        self.views.by_name.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
    }

    /// The new view may be behind when it takes the old one's place. Its first reader catches it up.
    fn renew(&self, name: &str, lock: Arc<RwLock<View>>) {
        if self.views.is_renewing.swap(true, Ordering::AcqRel) {
            return;
        }
        let turn = Turn(self.views.is_renewing.clone());
        let (store, name) = (self.store.clone(), name.to_owned());
        let work = move || {
            let mut fresh = View::default();
            match store.read(|desk| fresh.catch_up(desk, &desk.served(&name)?)) {
                Ok(()) => {
                    fresh.settle(&store, || None);
                    let is_gone = |desk: &Desk| {
                        Ok(desk.find_shelf(&name)?.is_none_or(|it| it.id != fresh.shelf))
                    };
                    match store.read(is_gone) {
                        Ok(true) => store.remove_layout(fresh.shelf),
                        _ => std::mem::swap(&mut *exclusive(&lock), &mut fresh),
                    }
                }
                Err(error) => tracing::warn!("could not renew the index of {name}: {error}"),
            }
            drop(turn);
        };
        if let Err(error) = std::thread::Builder::new().name("index".to_owned()).spawn(work) {
            tracing::warn!("could not start to renew an index: {error}");
        }
    }
}

impl View {
    fn settle(&mut self, store: &Store, saved: impl FnOnce() -> Option<Layout>) {
        if let Some(lists) = self.index.settle(saved) {
            self.listed_rows = Some(self.index.live().len());
            if let Some(layout) = (lists == Lists::Trained).then(|| self.index.layout()).flatten() {
                store.save_layout(self.shelf, layout);
            }
        }
        self.is_settled = true;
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
