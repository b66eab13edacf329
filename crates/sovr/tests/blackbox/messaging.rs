//! Messages between agents, and the relays that carry them.

mod delivery;
mod policy;
mod public_relays;
mod relay_server;
mod sizes;
