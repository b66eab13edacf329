//! `sovr run`, with real jails. They need bubblewrap, git, curl and perl, so they run only when
//! asked for: `cargo test --workspace --test blackbox -- --ignored jail::`.

mod files;
mod grants;
mod keys;
mod network;
mod placeholders;
mod private_home;
mod processes;
mod refusals;
mod repository;
