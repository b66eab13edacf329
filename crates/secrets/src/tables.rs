//! The vault's tables, in SQLite or in PostgreSQL. One text of each statement serves both, so its
//! parameters are `$1`, `$2`, and so on, and first appear in that order.

mod copy;
mod schema;

pub use copy::Tables;
use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Transaction, params_from_iter};
use sovr_core::Result;
use sovr_home::Home;
use sovr_home::postgres::{Postgres, Session, ToSql};
use sovr_home::store::{LazyDatabase, StoreResult};

const FILE: &str = "vault/vault.db";

#[derive(Clone)]
pub(crate) enum Store {
    Sqlite(LazyDatabase),
    Postgres(Postgres),
}

/// One transaction.
#[derive(Clone, Copy)]
pub(crate) enum Tx<'a> {
    Sqlite(&'a Transaction<'a>),
    Postgres(&'a Session),
}

/// A value that both databases take.
pub(crate) trait Param: rusqlite::ToSql + ToSql + Sync {}

/// An array or a tuple of [`Param`]s.
pub(crate) trait Params {
    fn list(&self) -> Vec<&dyn Param>;
}

impl Store {
    pub fn of(home: &Home) -> Self {
        match home.database() {
            Some(database) => Self::Postgres(database.clone()),
            None => Self::Sqlite(LazyDatabase::new(home.root().join(FILE), schema::SQLITE)),
        }
    }

    /// Reads from one consistent snapshot.
    pub fn read<T>(&self, work: impl FnOnce(Tx) -> StoreResult<T>) -> Result<T> {
        match self {
            Self::Sqlite(file) => file.with(|file| file.read(|tx| work(Tx::Sqlite(tx)))),
            Self::Postgres(database) => transact(database, work),
        }
    }

    /// Commits all of `work` or none of it. Call it under the home's commit lock.
    pub fn write<T>(&self, work: impl FnOnce(Tx) -> StoreResult<T>) -> Result<T> {
        match self {
            Self::Sqlite(file) => file.with(|file| file.write(|tx| work(Tx::Sqlite(tx)))),
            Self::Postgres(database) => transact(database, work),
        }
    }
}

impl Tx<'_> {
    pub fn run(self, sql: &str, params: impl Params) -> StoreResult<()> {
        let params = params.list();
        match self {
            Self::Sqlite(tx) => drop(tx.prepare_cached(sql)?.execute(params_from_iter(params))?),
            Self::Postgres(session) => drop(session.execute(sql, &for_postgres(params))?),
        }
        Ok(())
    }

    /// For a `SELECT count(*)`.
    pub fn count(self, sql: &str, params: impl Params) -> StoreResult<i64> {
        let params = params.list();
        Ok(match self {
            Self::Sqlite(tx) => {
                tx.prepare_cached(sql)?.query_row(params_from_iter(params), |row| row.get(0))?
            }
            Self::Postgres(session) => {
                session.column(sql, &for_postgres(params))?.pop().unwrap_or(0)
            }
        })
    }

    /// For a `SELECT` of an id and a sealed record.
    pub fn sealed(self, sql: &str, params: impl Params) -> StoreResult<Vec<(String, Vec<u8>)>> {
        let params = params.list();
        Ok(match self {
            Self::Sqlite(tx) => {
                // Otherwise SQLite plans a statement anew for each value that is bound.
                tx.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
                let mut select = tx.prepare_cached(sql)?;
                select
                    .query_map(params_from_iter(params), |row| row.try_into())?
                    .collect::<Result<_, _>>()?
            }
            // PostgreSQL refuses such text, so no row has it.
            Self::Postgres(_) if params.iter().copied().any(has_nul) => Vec::new(),
            Self::Postgres(session) => session.pairs(sql, &for_postgres(params))?,
        })
    }
}

fn transact<T>(database: &Postgres, work: impl FnOnce(Tx) -> StoreResult<T>) -> Result<T> {
    database.session(&schema::POSTGRES, |session| {
        session.transaction(|| work(Tx::Postgres(session)).map_err(|error| database.failure(error)))
    })
}

fn for_postgres(params: Vec<&dyn Param>) -> Vec<&(dyn ToSql + Sync)> {
    params.into_iter().map(|param| param as _).collect()
}

fn has_nul(param: &dyn Param) -> bool {
    let value = rusqlite::ToSql::to_sql(param);
    matches!(value, Ok(ToSqlOutput::Borrowed(ValueRef::Text(text))) if text.contains(&0))
}

impl<T: rusqlite::ToSql + ToSql + Sync> Param for T {}

impl<T: Param, const N: usize> Params for [T; N] {
    fn list(&self) -> Vec<&dyn Param> {
        self.iter().map(|param| param as _).collect()
    }
}

macro_rules! tuple_params {
    ($($name:ident $place:tt)*) => {
        impl<$($name: Param),*> Params for ($($name,)*) {
            fn list(&self) -> Vec<&dyn Param> {
                vec![$(&self.$place),*]
            }
        }
    };
}

tuple_params!();
tuple_params!(A 0 B 1);
tuple_params!(A 0 B 1 C 2);
tuple_params!(A 0 B 1 C 2 D 3 E 4);
