//! Memory through its tools, its REST API and its commands, on every backing.

mod arkiv;
mod backings;
mod cli;
mod documents;
mod folders;
mod notes;
mod removal;
mod rest;
mod sizes;
mod stopping;
mod tools;
