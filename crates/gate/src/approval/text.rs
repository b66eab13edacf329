//! A request in words, for a form and a terminal. The first three lines hold all that decides the
//! answer, since Claude Code shows no more.

use std::fmt;

use sovr_core::text::{printable, quoted_up_to};

use super::view::{ApprovalView, InvoiceView, MAX_ACTION_CHARS, PaymentView, SubjectView};
use crate::transfer::MAX_MEMO_BYTES;
use crate::{Enclosed, SecretUse};

/// Where Claude Code cuts a line in a window of 80 columns.
const LINE_BYTES: usize = 74;
const MAY_NOT_FIT: &str = "May not fit; see `sovr approvals`. ";

/// The last line has what can be long, and nothing follows it there.
struct Heading([String; 3]);

impl ApprovalView {
    /// As in a terminal, with a warning if a narrow window would hide part of the heading.
    pub(super) fn form_text(&self) -> String {
        let mut heading = self.heading();
        if heading.0.iter().any(|line| line.len() > LINE_BYTES) {
            // It must not push out what fits without it.
            let has_room = |line: &String| line.len() + MAY_NOT_FIT.len() <= LINE_BYTES;
            let too_long = || heading.0.iter().rposition(|line| line.len() > LINE_BYTES);
            let at = heading.0.iter().position(has_room).or_else(too_long).unwrap_or(2);
            heading.0[at].insert_str(0, MAY_NOT_FIT);
        }
        format!("{}\n{}", heading.0.join("\n"), self.subject)
    }

    fn heading(&self) -> Heading {
        let mut heading = match &self.subject {
            SubjectView::Payment(payment) => payment.heading(),
            SubjectView::Secret { secret } => secret.heading(),
        };
        // A model may have chosen the name, so it ends a line.
        let agent = format!(" Agent {}", quoted_up_to(&self.agent, 64));
        match &mut heading.0[0] {
            first if first.len() + agent.len() <= LINE_BYTES => first.push_str(&agent),
            _ => heading.shorter_line().push_str(&agent),
        }
        heading
    }
}

impl Heading {
    fn shorter_line(&mut self) -> &mut String {
        let [first, second, _] = &mut self.0;
        if first.len() < second.len() { first } else { second }
    }
}

impl PaymentView {
    fn heading(&self) -> Heading {
        let Self { chain, amount, fee, fee_ceiling, .. } = self;
        let (coin, fee_coin) = (chain.unit.ticker, chain.fee_unit.ticker);
        let kind = if self.mainnet { "real money" } else { "test coins" };
        let pay = format!("Pay {amount} {coin} ({kind}) on {}.", printable(&self.network, 64));
        let known = if self.new_payee { "NEW" } else { "Known" };
        let payee = format!("{known} payee {}", printable(&self.to, 256));
        Heading(match &self.purchase {
            Some(request) => {
                [pay, format!("{payee}, fee {fee} {fee_coin}."), format!("For {request}")]
            }
            None => [pay, format!("Fee {fee} {fee_coin}, at most {fee_ceiling}."), payee],
        })
    }
}

impl SecretUse {
    fn heading(&self) -> Heading {
        let sends = match &self.enclosed {
            None => "This allows one use.".to_owned(),
            Some(Enclosed { headers, body_bytes, .. }) => {
                format!("Body: {body_bytes} bytes. Own headers: {}.", headers.len())
            }
        };
        Heading([
            format!("Use the secret {}.", quoted_up_to(&self.label, 255)),
            sends,
            format!("For {}", printable(&self.action, MAX_ACTION_CHARS)),
        ])
    }
}

impl fmt::Display for ApprovalView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.heading().0.join("\n"), self.subject)
    }
}

/// What follows the heading. The agent's own words are last, escaped and quoted.
impl fmt::Display for SubjectView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SecretUse { who, field, purpose, enclosed, .. } = match self {
            Self::Payment(payment) => return payment.fmt(f),
            Self::Secret { secret } => &**secret,
        };
        if let Some(field) = field {
            writeln!(f, "Field:   {}", printable(field, 255))?;
        }
        write!(f, "From:    {}", printable(who, 64))?;
        purpose.iter().try_for_each(|purpose| {
            write!(f, "\nPurpose, in the agent's words: {}", quoted_up_to(purpose, MAX_MEMO_BYTES))
        })?;
        enclosed.iter().try_for_each(|enclosed| enclosed.fmt(f))
    }
}

impl fmt::Display for Enclosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { headers, body_start, body_bytes } = self;
        let quote = |text| quoted_up_to(text, MAX_ACTION_CHARS);
        for header in headers {
            write!(f, "\nHeader, in the agent's words: {}", quote(header))?;
        }
        let size = match body_start.len() {
            0 => return Ok(()),
            shown if shown < *body_bytes => format!("ONLY THE FIRST {shown} of {body_bytes}"),
            whole => whole.to_string(),
        };
        write!(f, "\nBody ({size} bytes), in the agent's words: {}", quote(body_start))
    }
}

impl fmt::Display for PaymentView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (coin, spent_today) = (self.chain.unit.ticker, &self.spent_today);
        let left = match &self.left_today {
            Some(left) => format!("{left} {coin} before this payment"),
            None => "no daily cap".to_owned(),
        };
        if let Some(InvoiceView { id, issuer }) = &self.invoice {
            writeln!(f, "Invoice:    {id}")?;
            writeln!(f, "Signed by:  {issuer}")?;
        }
        writeln!(f, "Left today: {left} ({spent_today} {coin} spent in 24 hours)")?;
        write!(f, "From:       {}", self.identity)?;
        self.memo.iter().try_for_each(|memo| {
            write!(f, "\nMemo, in the agent's words: {}", quoted_up_to(memo, MAX_MEMO_BYTES))
        })
    }
}
