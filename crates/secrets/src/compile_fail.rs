//! A secret opens only by a permit, or for the owner. Each example follows a twin that compiles, and
//! differs from it in one line.
//!
//! A value comes from an access, and an access from the gate.
//! ```no_run
//! use sovr_secrets::{Caller, Request, Vault};
//! fn open(vault: &Vault, caller: &Caller, request: Request) -> sovr_core::Result<()> {
//!     let _ = vault.access(caller, request)?.try_map(|access| access.value().map(str::len))?;
//!     Ok(())
//! }
//! ```
//! ```compile_fail,E0624
//! use sovr_secrets::{Caller, Request, Vault};
//! fn open(vault: &Vault, caller: &Caller, request: Request) -> sovr_core::Result<()> {
//!     let _ = vault.read(|store| store.content(&vault.item("key")?))?;
//!     Ok(())
//! }
//! ```
//!
//! An access cannot be made, not even from another.
//! ```no_run
//! fn alter(access: sovr_secrets::Access, item: sovr_secrets::Item) -> sovr_secrets::Access {
//!     access
//! }
//! ```
//! ```compile_fail,E0451
//! fn alter(access: sovr_secrets::Access, item: sovr_secrets::Item) -> sovr_secrets::Access {
//!     sovr_secrets::Access { item, ..access }
//! }
//! ```
//!
//! Only the owner's handle reveals.
//! ```no_run
//! fn reveal(vault: &sovr_secrets::VaultAdmin, owners: &sovr_secrets::OwnerVault) {
//!     let _ = owners.reveal(&["key"]);
//! }
//! ```
//! ```compile_fail,E0599
//! fn reveal(vault: &sovr_secrets::VaultAdmin, owners: &sovr_secrets::OwnerVault) {
//!     let _ = vault.reveal(&["key"]);
//! }
//! ```
