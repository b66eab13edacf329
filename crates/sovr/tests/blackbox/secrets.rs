//! Using a secret without seeing it, in process and through a broker.

mod broker;
mod broker_client;
mod cli;
mod commands;
mod exec;
mod fetch;
mod field_reports;
mod sealed;
mod sending;
mod services;
mod token_replies;
mod wrap;
