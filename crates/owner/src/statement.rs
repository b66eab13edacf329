//! An identity's payments as a table, for accounting.

use sovr_core::text::printable;
use sovr_core::{Error, Result, format_time};
use sovr_gate::Gate;
use sovr_gate::ledger::Payment;
use sovr_home::IdentityDir;

pub const COLUMNS: [&str; 13] = [
    "time",
    "chain",
    "network",
    "state",
    "to",
    "amount",
    "unit",
    "fee",
    "feeUnit",
    "txid",
    "paymentId",
    "reference",
    "memo",
];

pub type Row = [String; COLUMNS.len()];

/// Every signed payment, oldest first. It needs no keys.
pub fn rows(dir: &IdentityDir) -> Result<Vec<Row>> {
    let payments = Gate::new(dir.clone()).commit(|commit| commit.ledger()?.latest(usize::MAX))?;
    Ok(payments.into_iter().rev().map(row).collect())
}

pub fn csv(rows: &[Row]) -> Result<String> {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    writer.write_record(COLUMNS).map_err(Error::internal)?;
    for row in rows {
        writer.write_record(row.iter().map(|text| cell(text))).map_err(Error::internal)?;
    }
    String::from_utf8(writer.into_inner().map_err(Error::internal)?).map_err(Error::internal)
}

fn row(payment: Payment) -> Row {
    let (standing, txid) = (payment.standing(), payment.chain_txid().map(str::to_owned));
    let Payment { id, transfer, fee, at, .. } = payment;
    let chain = transfer.network.asset;
    [
        format_time(at.wall),
        chain.to_string(),
        transfer.network.name,
        standing.to_owned(),
        transfer.to,
        chain.unit.format(transfer.amount),
        chain.unit.ticker.to_owned(),
        chain.fee_unit.format(fee),
        chain.fee_unit.ticker.to_owned(),
        txid.unwrap_or_default(),
        id.to_string(),
        transfer.reference.or(transfer.purchase.map(|it| it.url)).unwrap_or_default(),
        transfer.memo.unwrap_or_default(),
    ]
}

/// An apostrophe keeps a spreadsheet from running a formula. Where the separator of its locale is
/// the semicolon, a cell also begins after each of those.
fn cell(text: &str) -> String {
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    printable(text, usize::MAX).split_inclusive(';').map(defuse).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_begin_a_formula() {
        for (text, safe) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("a;-2", "a;'-2"),
            ("\t=1\r\n=2", "\\t=1\\r\\n=2"),
            ("0.001", "0.001"),
        ] {
            assert_eq!(cell(text), safe);
        }
    }
}
