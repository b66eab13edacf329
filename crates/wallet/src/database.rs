use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use sovr_core::Result;
use sovr_home::store::Database;

/// A database that opens at its first use and works off the async threads.
pub struct LazyDatabase {
    path: PathBuf,
    migrations: &'static [&'static str],
    opened: Arc<Mutex<Option<Database>>>,
}

impl LazyDatabase {
    pub fn new(path: PathBuf, migrations: &'static [&'static str]) -> Self {
        Self { path, migrations, opened: Arc::default() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (path, migrations, opened) = (self.path.clone(), self.migrations, self.opened.clone());
        sovr_home::blocking(move || {
            match &mut *opened.lock().unwrap_or_else(PoisonError::into_inner) {
                Some(database) => work(database),
                unopened => work(unopened.insert(Database::open(&path, migrations)?)),
            }
        })
        .await
    }
}
