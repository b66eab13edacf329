//! The PostgreSQL database that replicas of a home share. Its tables are in the schema `sovr`.

#[cfg_attr(not(feature = "postgres"), path = "postgres/absent.rs")]
mod driver;

pub use driver::*;

pub const DATABASE_URL_VAR: &str = "SOVR_DATABASE_URL";
pub const PASSWORD_VAR: &str = "PGPASSWORD";

/// The home's small files, and its audit chain.
pub const HOME_SCHEMA: Schema = Schema {
    name: "home",
    migrations: &[r#"
        CREATE TABLE documents (name text COLLATE "C" PRIMARY KEY, body text NOT NULL);
        CREATE TABLE audit (seq bigint PRIMARY KEY, line bytea NOT NULL);
        CREATE TABLE audit_head (only_row boolean PRIMARY KEY CHECK (only_row), seq bigint NOT NULL, hash text NOT NULL);
        INSERT INTO audit_head VALUES (true, 0, repeat('0', 64));
    "#],
};

/// The tables of one capability. A released migration never changes; their count is the version.
pub struct Schema {
    pub name: &'static str,
    pub migrations: &'static [&'static str],
}

/// One column of a row, for copying tables between SQLite and PostgreSQL.
#[derive(PartialEq)]
pub enum Cell {
    Text(Option<String>),
    Integer(i64),
    Bytes(Vec<u8>),
}
