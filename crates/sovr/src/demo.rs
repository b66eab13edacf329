//! `sovr demo`: two real agents trade. A step with an unexpected result ends it with an error.

mod invoice;
mod payments;
mod processes;

use std::fmt::Display;

use serde_json::{Value, json};
use sovr_core::text::printable;
use sovr_core::{Error, Result};

use crate::output::{Output, Page};
use processes::{Client, TempHome};

/// The steps, in order. Each has a title and leaves the demo ready for the next.
const STEPS: &[(&str, Step)] = &[
    ("The owner funds the buyer and sets its limits", payments::funding),
    ("The agents exchange signed cards", invoice::cards),
    ("The seller sends an invoice", invoice::billing),
    ("Paying it waits for the owner", invoice::approval),
    ("The seller checks that it is paid", invoice::settlement),
    ("A small payment needs nobody", payments::small_payment),
    ("A retry does not pay twice", payments::retry),
    ("A payment over the cap is refused", payments::over_the_cap),
    ("The money and the log add up", payments::totals),
];

/// A step prints what happens, and returns the result that shows it.
type Step = fn(&mut Demo) -> Result<Value>;

struct Demo {
    out: Output,
    buyer: Client,
    seller: Client,
    sales: payments::Sales,
    invoice_id: String,
    approved: bool,
    // Last, so that the servers end before their home is deleted.
    home: TempHome,
}

pub fn run(out: Output) -> Result<()> {
    out.say(&Page::of(
        "Two agents, a buyer and a seller, each talk MCP to their own `sovr mcp` process.\n\
         The coins are play money in a temporary folder, and nothing leaves this machine.",
    ))?;
    let home = TempHome::new()?;
    let start_agent = |name| {
        home.owner(&["init", "--sandbox", "--name", name])?;
        home.connect(name)
    };
    let (buyer, seller) = (start_agent("buyer")?, start_agent("seller")?);
    let (sales, invoice_id) = Default::default();
    let mut demo = Demo { out, buyer, seller, sales, invoice_id, approved: false, home };

    let mut steps = Vec::new();
    for (number, (title, step)) in (1..).zip(STEPS) {
        out.say(&Page::of(format_args!("\n{number}. {title}")))?;
        steps.push(json!({"step": title, "result": step(&mut demo)?}));
    }
    let next = Page::of("\nTo give an agent of your own a play wallet: sovr init --sandbox");
    out.show(&json!({"steps": steps}), &next)
}

impl Demo {
    /// Prints one or more lines under the name of whoever acts.
    fn tell(&self, speaker: &str, what: impl Display) -> Result<()> {
        let mut page = Page::default();
        let speakers = std::iter::once(speaker).chain(std::iter::repeat(""));
        for (speaker, line) in speakers.zip(what.to_string().lines()) {
            page.line(format!("   {speaker:7} {line}").trim_end());
        }
        self.out.say(&page)
    }

    /// Asks at the terminal. Without one, the answer is yes.
    fn owner_agrees(&self, question: &str) -> Result<bool> {
        if !self.out.is_interactive() {
            return Ok(true);
        }
        crate::terminal::confirm(&format!("   {:7} {question}", "you"))
    }
}

/// A field that must be text.
fn text<'a>(result: &'a Value, pointer: &str) -> Result<&'a str> {
    let found = result.pointer(pointer).and_then(Value::as_str);
    found.ok_or_else(|| unexpected(&format!("text at {pointer}"), result))
}

fn ensure(holds: bool, expected: &str, result: &Value) -> Result<()> {
    if holds { Ok(()) } else { Err(unexpected(expected, result)) }
}

fn unexpected(expected: &str, result: &Value) -> Error {
    Error::unavailable(
        format!("The demo expected {expected}, but got {}.", printable(&result.to_string(), 600)),
        "If this repeats, report it as a bug in sovr, with this output.",
    )
}
