//! The owner's commands and console, and what only the owner can do.

mod boundary;
mod cli;
mod console;
mod console_logins;
mod doctor;
mod exports;
mod manual;
mod owner_key;
mod reach;
mod setup;
mod upgrade;
