//! `sovr migrate`.

use std::time::{Duration, Instant};

use serde_json::json;
use sovr_agent::VaultHandle;
use sovr_core::Result;
use sovr_home::postgres::{DATABASE_URL_VAR, PASSWORD_VAR};
use sovr_keys::Custody;
use sovr_owner::migrate;

use crate::output::{Page, count, note};
use crate::{Context, block_on};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub fn run(context: &Context) -> Result<()> {
    let home = &context.home;
    context.authority()?;
    // Memory makes its own check, so neither part is copied into a database that the other refuses.
    let database = migrate::check(home)?;
    let mut told = Instant::now();
    let progress = |collection: &str, done| {
        if told.elapsed() >= PROGRESS_EVERY {
            note(format_args!("{collection}: {}", count(done, "entity", "entities")));
            told = Instant::now();
        }
    };
    let copy = sovr_memory::copy_to_postgres(home, database, progress, || migrate::copy(home));
    let (memory, state) = block_on(copy)?;
    home.remember_database()?;

    let left = |name| format!("{name} is on Arkiv, and was left. Follow it from another home.");
    let mut warnings = Vec::from_iter(memory.left.iter().map(left));
    if VaultHandle::custody(home) == Ok(Custody::Keychain) {
        warnings.push(
            "The vault's passphrase is in this machine's keychain. For replicas elsewhere, run \
             `sovr passwd @home --custody env`."
                .to_owned(),
        );
    }
    let mut page = Page::of(format_args!("{database} holds a checked copy of this home."));
    page.row("Collections", memory.collections).row("Entities", memory.entities);
    page.row("Vault records", state.vault_records).row("Audit entries", state.audit_entries);
    page.line(format_args!(
        "This home now uses it, with the password in {PASSWORD_VAR}. On other machines, set \
         {DATABASE_URL_VAR}."
    ));
    page.warnings(&warnings);
    let database = database.to_string();
    let result =
        json!({"database": database, "memory": memory, "home": state, "warnings": warnings});
    context.out.show(&result, &page)
}
