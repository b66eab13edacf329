//! `sovr unlock` starts a holder, which keeps the keys for every client until something ends it.

mod clients;
mod ending;
mod impostors;
mod serving;
