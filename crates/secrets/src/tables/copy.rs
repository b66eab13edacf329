//! Moves a vault between homes as it is. Its records stay sealed, so this needs no key.

use rusqlite::types::Value;
use sovr_core::{Error, Result};
use sovr_home::Home;
use sovr_home::postgres::Cell;
use sovr_home::store::StoreResult;

use super::{FILE, Param, Params, Store, Tx};

/// Each with its columns and its order, and after those that it refers to.
const TABLES: [(&str, &str, &str); 6] = [
    ("profiles", "id, name, sealed", "rowid"),
    ("items", "id, profile, label, sealed, content", "seq"),
    ("grants", "id, who, target, origin, sealed", "seq"),
    ("agents", "id, sealed", "seq"),
    ("tickets", "id, agent, kind, expires, sealed", "id"),
    ("once", "id, claimed, sealed", "id"),
];

/// Every row of a vault.
#[derive(PartialEq)]
pub struct Tables(Vec<Vec<Vec<Cell>>>);

impl Tables {
    /// Whether a vault has been kept here, whatever has become of its key.
    pub fn exist(home: &Home) -> Result<bool> {
        if home.database().is_none() {
            return home.dir().has(FILE);
        }
        let count = "SELECT (SELECT count(*) FROM profiles) + (SELECT count(*) FROM agents)";
        Store::of(home).read(|tx| Ok(tx.count(count, ())? > 0))
    }

    pub fn read(home: &Home) -> Result<Self> {
        if home.database().is_none() && !Self::exist(home)? {
            return Ok(Self(TABLES.iter().map(|_| Vec::new()).collect()));
        }
        Store::of(home).read(read)
    }

    pub fn rows(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Fills the empty vault of `home`, under its commit lock. `along` runs in the same
    /// transaction, which commits only if the rows read back as they were.
    pub fn write(&self, home: &Home, along: impl FnOnce() -> Result<()>) -> Result<()> {
        Store::of(home).write(|tx| {
            for ((table, columns, _), rows) in TABLES.iter().zip(&self.0) {
                let places: Vec<_> =
                    (1..).zip(columns.split(',')).map(|(n, _)| format!("${n}")).collect();
                let insert =
                    format!("INSERT INTO {table} ({columns}) VALUES ({})", places.join(", "));
                rows.iter().try_for_each(|row| tx.run(&insert, row.as_slice()))?;
            }
            if read(tx)? != *self {
                return Err(Error::internal("the vault's copy differs from it").into());
            }
            Ok(along()?)
        })
    }
}

fn read(tx: Tx) -> StoreResult<Tables> {
    let rows = |(table, columns, order): &(&str, &str, &str)| {
        let select = format!("SELECT {columns} FROM {table} ORDER BY {order}");
        match tx {
            Tx::Sqlite(tx) => tx.prepare(&select)?.query_and_then([], sqlite_cells)?.collect(),
            Tx::Postgres(session) => Ok(session.cells(&select)?),
        }
    };
    TABLES.iter().map(rows).collect::<StoreResult<_>>().map(Tables)
}

fn sqlite_cells(row: &rusqlite::Row) -> StoreResult<Vec<Cell>> {
    let cell = |place| match row.get(place)? {
        Value::Integer(number) => Ok(Cell::Integer(number)),
        Value::Blob(bytes) => Ok(Cell::Bytes(bytes)),
        _ => Ok(Cell::Text(row.get(place)?)),
    };
    (0..row.as_ref().column_count()).map(cell).collect()
}

impl Params for &[Cell] {
    fn list(&self) -> Vec<&dyn Param> {
        let params = self.iter().map(|cell| match cell {
            Cell::Text(text) => text as &dyn Param,
            Cell::Integer(number) => number,
            Cell::Bytes(bytes) => bytes,
        });
        params.collect()
    }
}
