//! Named sets of migrations, which any number of replicas may apply at once.

use sovr_core::{Error, Result, lock};

use super::{Client, Postgres, Schema};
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

impl Postgres {
    /// Applies what the database lacks of `schema`, all or nothing, once in a process.
    pub(super) async fn migrate(&self, client: &mut Client, schema: &Schema) -> Result<()> {
        let migrated = || lock(&self.0.migrated);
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
