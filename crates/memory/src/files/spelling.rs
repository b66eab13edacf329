//! Numbers and truth values as spreadsheets write them, in the columns of a declared type.

use sovr_core::text::quoted;
use sovr_core::{Error, Result};

use crate::AttributeType;

/// Marks that only ever stand between thousands.
const SPACERS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const MAX_EXPONENT: i32 = 80;
/// A spreadsheet shows a long whole number with this many digits and an exponent, and saves that.
const ROUNDED_DIGITS: usize = 6;

/// What the cells of one column have shown so far.
pub(super) struct Spelling {
    kind: AttributeType,
    /// A cell such as `4,5`.
    decimal_comma: Option<String>,
    /// A cell such as `1.234`, which is a decimal only where commas are not.
    doubtful_point: Option<String>,
}

struct Number {
    is_negative: bool,
    whole: String,
    fraction: String,
    decimal_mark: Option<char>,
    exponent: i32,
}

impl Spelling {
    pub fn new(kind: AttributeType) -> Self {
        Self { kind, decimal_comma: None, doubtful_point: None }
    }

    /// The cell as its type reads it. `None` leaves it to the type, which may refuse it.
    pub fn plain(&mut self, column: &str, cell: &str) -> Result<Option<String>> {
        use AttributeType::{Bool, Dec, I32, U64, U256};
        match (self.kind, cell.to_lowercase().as_str()) {
            (Bool, "yes" | "y" | "1") => Ok(Some(true.to_string())),
            (Bool, "no" | "n" | "0") => Ok(Some(false.to_string())),
            (Dec | I32 | U64 | U256, text) => {
                let Some(number) = Number::read(text) else { return Ok(None) };
                self.check(column, cell, &number)?;
                Ok(Some(number.plain()).filter(|plain| self.kind.parse(plain).is_ok()))
            }
            _ => Ok(None),
        }
    }

    fn check(&mut self, column: &str, cell: &str, number: &Number) -> Result<()> {
        let refuse = |cause: String, hint: &str| {
            Err(Error::invalid(format!("In the column {}, {cause}.", quoted(column)), hint))
        };
        let is_decimal = self.kind == AttributeType::Dec;
        let digits = number.whole.len() + number.fraction.len();
        if !is_decimal && digits >= ROUNDED_DIGITS && number.exponent >= digits as i32 {
            let cause = format!("{} has lost its last digits", quoted(cell));
            return refuse(cause, "Format the column as a plain number, and save it again.");
        }
        let hint = "Save the column without separators of thousands, and with a decimal point.";
        match (number.decimal_mark, number.may_be_thousands(cell)) {
            (Some('.'), true) if is_decimal => self.doubtful_point = Some(cell.to_owned()),
            (Some(_), true) => {
                let (cell, Number { whole, fraction, .. }) = (quoted(cell), number);
                let cause = format!(
                    "{cell} is ambiguous: its mark may separate thousands ({whole}{fraction}) or decimals ({whole}.{fraction})"
                );
                return refuse(cause, hint);
            }
            (Some(','), false) => self.decimal_comma = Some(cell.to_owned()),
            _ => {}
        }
        let (Some(point), Some(comma)) = (&self.doubtful_point, &self.decimal_comma) else {
            return Ok(());
        };
        let (point, comma) = (quoted(point), quoted(comma));
        refuse(
            format!("{point} is ambiguous: beside {comma}, its point may separate thousands"),
            hint,
        )
    }
}

impl Number {
    /// `text` is in lower case.
    fn read(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
        let (digits, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
        let exponent =
            exponent.parse().ok().filter(|it| (-MAX_EXPONENT..=MAX_EXPONENT).contains(it))?;
        // The last mark is the decimal one, unless it is there twice.
        let last_mark = digits.chars().rfind(|c| matches!(c, '.' | ','));
        let decimal_mark = last_mark.filter(|mark| digits.matches(*mark).count() == 1);
        let (whole, fraction) =
            decimal_mark.and_then(|mark| digits.split_once(mark)).unwrap_or((digits, ""));
        let whole = ungrouped(whole)?;
        (is_digits(fraction) && whole.len() + fraction.len() > 0).then(|| Self {
            is_negative: text.starts_with(['-', '−']),
            whole,
            fraction: fraction.to_owned(),
            decimal_mark,
            exponent,
        })
    }

    fn may_be_thousands(&self, cell: &str) -> bool {
        (1..=3).contains(&self.whole.len())
            && !self.whole.starts_with('0')
            && self.fraction.len() == 3
            && !cell.contains(['e', 'E'])
    }

    fn plain(&self) -> String {
        let zeros = "0".repeat(self.exponent.unsigned_abs() as usize);
        let digits = format!("{zeros}{}{}{zeros}", self.whole, self.fraction);
        let point = (zeros.len() + self.whole.len()).saturating_add_signed(self.exponent as isize);
        let (whole, fraction) = digits.split_at(point);
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_zero = whole.is_empty() && fraction.is_empty();
        let sign = if self.is_negative && !is_zero { "-" } else { "" };
        format!("{sign}{whole:0>1}.{fraction}").trim_end_matches('.').to_owned()
    }
}

/// The digits of `1234567`, `1,234,567`, `1 234 567` or `12,34,567`.
fn ungrouped(text: &str) -> Option<String> {
    let Some(mark) = text.chars().find(|c| SPACERS.contains(c) || matches!(c, '.' | ',')) else {
        return is_digits(text).then(|| text.to_owned());
    };
    let groups = Vec::from_iter(text.split(mark));
    let [first, middle @ .., last] = &groups[..] else { return None };
    let is_regular = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && middle.iter().all(|group| group.len() == 3 || (mark == ',' && group.len() == 2));
    Some(groups.concat()).filter(|digits| is_regular && is_digits(digits))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::AttributeType::{Bool, Dec, I32, U64};

    fn plain(kind: AttributeType, cell: &str) -> Result<Option<String>> {
        Spelling::new(kind).plain("n", cell)
    }

    #[test]
    fn a_cell_with_one_reading_is_read() {
        for (kind, cell, right) in [
            (I32, "2020.0", "2020"),
            (I32, "2020,000", "2020"),
            (I32, "−1 234", "-1234"),
            (U64, "+1,234,567", "1234567"),
            (U64, "1.234.567,00", "1234567"),
            (U64, "1.5E+3", "1500"),
            (U64, "-0", "0"),
            (Dec, "4,5", "4.5"),
            (Dec, "0,125", "0.125"),
            (Dec, "1.234", "1.234"),
            (Dec, "12,34,567.5", "1234567.5"),
            (Dec, "1'234.50", "1234.5"),
            (Dec, "-2,5e-3", "-0.0025"),
            (Bool, "Yes", "true"),
        ] {
            assert_eq!(plain(kind, cell).unwrap().as_deref(), Some(right), "{cell}");
        }
    }

    #[test]
    fn no_other_cell_is_guessed_at() {
        for cell in ["1,2,3", "1.2.2020", "12 5", "1,23.4", "5%", ".", "e5", "1e999", "1.000,000.5"]
        {
            assert_eq!(plain(Dec, cell).unwrap(), None, "{cell}");
        }
        assert_eq!(plain(I32, "4,5").unwrap(), None);
        for (kind, cell, cause) in [
            (Dec, "1,234", "ambiguous"),
            (I32, "-1.000", "ambiguous"),
            (U64, "1.23457E+11", "last digits"),
        ] {
            assert!(plain(kind, cell).unwrap_err().message.contains(cause), "{cell}");
        }
        for cells in [["4,5", "1.234"], ["1.234", "4,5"]] {
            let mut column = Spelling::new(Dec);
            assert_eq!(cells.map(|cell| column.plain("n", cell).is_ok()), [true, false]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_cell_that_its_type_reads_keeps_its_value(cell in "-?[0-9]{0,4}[0-9.,e −]{0,6}") {
            for kind in [Dec, I32] {
                let respelled = plain(kind, &cell);
                if let Ok(value) = kind.parse(&cell) && !cell.contains(['e', '.']) {
                    prop_assert_eq!(kind.parse(&respelled.unwrap().unwrap()), Ok(value));
                }
            }
        }
    }
}
