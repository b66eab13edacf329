//! A folder's small JSON files and its locks. For a home with a database, the home's own are rows
//! and an advisory lock. A name is a path within the folder. Everything here blocks.

use std::io::ErrorKind;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sovr_core::Result;

use crate::postgres::{HOME_SCHEMA, Postgres};
use crate::{FileLock, ScopeDir, files};

impl ScopeDir {
    /// The database that holds this folder's documents. An identity's never has one.
    pub fn database(&self) -> Option<&Postgres> {
        self.home().database().filter(|_| self.is_home())
    }

    /// Where a document is, for a message.
    pub fn place(&self, name: &str) -> String {
        match self.database() {
            Some(database) => format!("{name} in {database}"),
            None => self.file(name).display().to_string(),
        }
    }

    /// Runs `work` with every other holder of the lock excluded. A database has one lock for all.
    pub fn locked<T>(&self, lock: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(database) = self.database() {
            return database.locked(work);
        }
        let _lock = FileLock::acquire(&self.file(lock))?;
        work()
    }

    /// True after any error but "no such file", so that an unreadable freeze still counts.
    pub fn has(&self, name: &str) -> Result<bool> {
        if self.database().is_some() {
            return Ok(self.read_text(name)?.is_some());
        }
        Ok(!self.file(name).symlink_metadata().is_err_and(|e| e.kind() == ErrorKind::NotFound))
    }

    /// `repair` is the hint for a damaged one.
    pub fn read_json<T: DeserializeOwned>(&self, name: &str, repair: &str) -> Result<Option<T>> {
        self.read_text(name)?
            .map(|text| files::parse_json(&text, self.place(name), repair))
            .transpose()
    }

    pub fn write_json(&self, name: &str, body: &impl Serialize) -> Result<()> {
        self.write_text(name, &files::print_json(body)?)
    }

    pub fn read_text(&self, name: &str) -> Result<Option<String>> {
        let Some(database) = self.database() else { return files::read_text(&self.file(name)) };
        let select = "SELECT body FROM documents WHERE name = $1";
        Ok(database.session(&HOME_SCHEMA, |session| session.column(select, &[&name]))?.pop())
    }

    /// Replaces a document atomically and durably.
    pub fn write_text(&self, name: &str, text: &str) -> Result<()> {
        let Some(database) = self.database() else {
            if let Some((folder, _)) = name.rsplit_once('/') {
                files::create_dir(&self.file(folder))?;
            }
            return files::replace(&self.file(name), text.as_bytes());
        };
        let upsert =
            "INSERT INTO documents VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET body = $2";
        database.session(&HOME_SCHEMA, |session| session.execute(upsert, &[&name, &text])).map(drop)
    }

    /// Says whether it was there.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let Some(database) = self.database() else { return files::remove(&self.file(name)) };
        let delete = "DELETE FROM documents WHERE name = $1";
        Ok(database.session(&HOME_SCHEMA, |session| session.execute(delete, &[&name]))? > 0)
    }

    /// The names of the documents in a subfolder, in order.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let Some(database) = self.database() else {
            let paths = files::list(&self.file(folder))?;
            let names = paths.iter().filter_map(|path| path.file_name()?.to_str());
            return Ok(names.map(|name| format!("{folder}/{name}")).collect());
        };
        let select = "SELECT name FROM documents WHERE starts_with(name, $1 || '/') ORDER BY name";
        database.session(&HOME_SCHEMA, |session| session.column(select, &[&folder]))
    }
}
