//! Creating, unlocking and restoring identities.

mod first_network;
mod large_homes;
mod passphrase;
mod restore;
