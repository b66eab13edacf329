//! The product's promises, tested through its real programs. One binary, because linking is slow.

#![cfg(test)]

mod approval;
mod approval_binding;
mod approval_prompt;
mod arguments;
mod behaviour;
mod boundary;
mod broker;
mod broker_client;
mod caps;
mod chains;
mod cli;
mod clock;
mod console;
mod damage;
mod database;
mod doctor;
mod fetch;
mod freeze;
mod http;
mod http_keys;
mod invoices;
mod limits;
mod manual;
mod memory;
mod memory_cli;
mod memory_rest;
mod memory_tools;
mod messaging;
mod messaging_policy;
mod names;
mod owner_key;
mod passphrase;
mod protocol;
mod records;
mod relay;
mod released;
mod scrt;
mod secret_commands;
mod secrets_cli;
mod send_path;
mod setup;
mod simulation;
mod world;
mod xmr;
