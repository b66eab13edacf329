//! The same tables for each database.

use sovr_home::postgres::Schema;

pub const SQLITE: &[&str] = &["
    CREATE TABLE profiles (id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE items (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
        profile TEXT NOT NULL REFERENCES profiles, label TEXT NOT NULL,
        sealed BLOB NOT NULL, content BLOB NOT NULL, UNIQUE (label, profile)
    ) STRICT;
    CREATE INDEX items_by_profile ON items (profile);
    CREATE TABLE grants (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, who TEXT NOT NULL,
        target TEXT NOT NULL, origin TEXT, sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX grants_by_target ON grants (target, who);
    CREATE INDEX grants_by_origin ON grants (who, origin);
    CREATE TABLE agents (seq INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, sealed BLOB NOT NULL) STRICT;
    CREATE TABLE tickets (
        id TEXT PRIMARY KEY, agent TEXT NOT NULL, kind TEXT NOT NULL, expires INTEGER NOT NULL,
        sealed BLOB NOT NULL
    ) STRICT;
    CREATE INDEX tickets_by_agent ON tickets (agent, kind, expires);
    CREATE INDEX tickets_by_expiry ON tickets (expires);
    CREATE TABLE once (id TEXT PRIMARY KEY, claimed INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;
    CREATE INDEX once_by_age ON once (claimed);
"];

pub const POSTGRES: Schema = Schema {
    name: "vault",
    migrations: &[r#"
    CREATE TABLE profiles (
        id text PRIMARY KEY, name text NOT NULL UNIQUE, sealed bytea NOT NULL,
        rowid bigint GENERATED ALWAYS AS IDENTITY
    );
    CREATE TABLE items (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE,
        profile text NOT NULL REFERENCES profiles, label text NOT NULL,
        sealed bytea NOT NULL, content bytea NOT NULL, UNIQUE (label, profile)
    );
    CREATE INDEX items_by_profile ON items (profile);
    CREATE TABLE grants (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE,
        who text NOT NULL, target text NOT NULL, origin text, sealed bytea NOT NULL
    );
    CREATE INDEX grants_by_target ON grants (target, who);
    CREATE INDEX grants_by_origin ON grants (who, origin);
    CREATE TABLE agents (
        seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE,
        sealed bytea NOT NULL
    );
    CREATE TABLE tickets (
        id text COLLATE "C" PRIMARY KEY, agent text NOT NULL, kind text NOT NULL,
        expires bigint NOT NULL, sealed bytea NOT NULL
    );
    CREATE INDEX tickets_by_agent ON tickets (agent, kind, expires);
    CREATE INDEX tickets_by_expiry ON tickets (expires);
    CREATE TABLE once (id text COLLATE "C" PRIMARY KEY, claimed bigint NOT NULL, sealed bytea NOT NULL);
    CREATE INDEX once_by_age ON once (claimed);
"#],
};
