//! `sovr statement`.

use serde_json::{Map, Value, json};
use sovr_core::Result;
use sovr_owner::statement::{self, COLUMNS, Row};

use super::Who;
use crate::Context;
use crate::output::{Page, print};

pub fn run(context: &Context, who: &Who) -> Result<()> {
    let rows = statement::rows(&who.find(context)?)?;
    if !context.out.is_json() {
        return print(statement::csv(&rows)?);
    }
    let object =
        |row: Row| Map::from_iter(COLUMNS.map(str::to_owned).into_iter().zip(row.map(Value::from)));
    let payments = Vec::from_iter(rows.into_iter().map(object));
    context.out.show(&json!({ "payments": payments }), &Page::default())
}
