//! Creating, unlocking and restoring identities.

mod first_network;
mod large_homes;
mod one_passphrase;
mod passphrase;
mod restore;
