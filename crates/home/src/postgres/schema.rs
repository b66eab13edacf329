//! Named sets of migrations, which any number of replicas may apply at once.

use std::sync::PoisonError;

use sovr_core::{Error, Result};

use super::{Client, Postgres};
use crate::store::StoreResult;

/// The lock's first key spells `sovr`. Testing first spares a role that may not create anything.
const PREPARE: &str = "
    SELECT pg_advisory_xact_lock(1936684658, 0);
    DO $$ BEGIN
        IF to_regnamespace('sovr') IS NULL THEN CREATE SCHEMA sovr; END IF;
        IF to_regclass('sovr.versions') IS NULL THEN
            CREATE TABLE sovr.versions (name text PRIMARY KEY, version bigint NOT NULL);
        END IF;
    END $$";

/// The home's small files, and its audit chain.
pub const HOME_SCHEMA: Schema = Schema {
    name: "home",
    migrations: &[r#"
        CREATE TABLE documents (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);
        CREATE TABLE audit (seq bigint PRIMARY KEY, line bytea NOT NULL);
        CREATE TABLE audit_head (only_row boolean PRIMARY KEY CHECK (only_row), seq bigint NOT NULL, hash text NOT NULL);
        INSERT INTO audit_head VALUES (true, 0, repeat('0', 64));
    "#],
};

/// The tables of one capability. A released migration never changes; their count is the version.
pub struct Schema {
    pub name: &'static str,
    pub migrations: &'static [&'static str],
}

impl Postgres {
    /// Applies what the database lacks of `schema`, all or nothing, once in a process.
    pub(super) async fn migrate(&self, client: &mut Client, schema: &Schema) -> Result<()> {
        let migrated = || self.0.migrated.lock().unwrap_or_else(PoisonError::into_inner);
        if !migrated().contains(&schema.name) {
            self.run(self.apply(client, schema)).await?;
            migrated().push(schema.name);
        }
        Ok(())
    }

    async fn apply(&self, client: &mut Client, schema: &Schema) -> StoreResult<()> {
        let Schema { name, migrations } = schema;
        let tx = client.transaction().await?;
        tx.batch_execute(PREPARE).await?;
        let row = tx.query_opt("SELECT version FROM versions WHERE name = $1", &[name]).await?;
        let found = row.map_or(Ok(0_i64), |row| row.try_get(0))?.unsigned_abs();
        let Some(missing) = migrations.get(found as usize..) else {
            let what = format!("The {name} schema in {self}");
            let error = Error::newer_format(what, found, migrations.len() as u64);
            return Err(Error { hint: "Upgrade sovr. Nothing was changed.".into(), ..error }.into());
        };
        for migration in missing {
            tx.batch_execute(migration).await?;
            let count = "INSERT INTO versions VALUES ($1, 1)
                         ON CONFLICT (name) DO UPDATE SET version = versions.version + 1";
            tx.execute(count, &[name]).await?;
        }
        Ok(tx.commit().await?)
    }
}
