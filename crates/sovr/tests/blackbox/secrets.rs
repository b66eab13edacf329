//! Using a secret without seeing it, in process and through a broker.

mod broker;
mod broker_client;
mod cli;
mod commands;
mod fetch;
mod sealed;
mod token_replies;
