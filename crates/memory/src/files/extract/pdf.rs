//! The text layer of a PDF.

mod simplify;

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{
    Document, MediaBox, OutputDev, OutputError, PlainTextOutput, Transform, output_doc,
    output_doc_page,
};
use unicode_normalization::UnicodeNormalization;

use super::Extracted;
use crate::files::skipped::Reason;

type Written = Result<(), OutputError>;

/// Plain text, in which a page ends a paragraph.
struct Paged<'a>(PlainTextOutput<&'a mut String>);

pub(super) fn text(bytes: &[u8]) -> Result<Extracted, Reason> {
    // Loading decrypts a file that opens without a password.
    let mut document = Document::load_mem(bytes).map_err(|cause| match cause {
        pdf_extract::Error::Decryption(_) | pdf_extract::Error::InvalidPassword => {
            Reason::Encrypted
        }
        _ => Reason::Damaged,
    })?;
    if document.is_encrypted() {
        return Err(Reason::Encrypted);
    }
    simplify::simplify(&mut document);
    let pages = document.get_pages();
    // Going by page is slower, and saves the others when one is bad.
    let texts = match render(|output| output_doc(&document, output)) {
        Some(whole) => vec![Some(whole)],
        None => pages.keys().map(|n| render(|out| output_doc_page(&document, out, *n))).collect(),
    };
    let lost_pages = texts.iter().filter(|text| text.is_none()).count();
    let text = String::from_iter(texts.into_iter().flatten());
    if !text.contains(char::is_alphanumeric) {
        let is_sound = lost_pages == 0 && !pages.is_empty();
        return Err(if is_sound { Reason::Scanned } else { Reason::Damaged });
    }
    let lines = Vec::from_iter(text.lines().map(str::trim));
    Ok(Extracted { text: without_ligatures(&lines.join("\n")), lost_pages })
}

impl OutputDev for Paged<'_> {
    fn begin_page(
        &mut self,
        page: u32,
        size: &MediaBox,
        _: Option<(f64, f64, f64, f64)>,
    ) -> Written {
        self.0.begin_page(page, size, None)
    }

    fn end_page(&mut self) -> Written {
        self.0.output_character(&Transform::identity(), 0.0, 0.0, 0.0, "\n\n")
    }

    fn output_character(
        &mut self,
        at: &Transform,
        width: f64,
        spacing: f64,
        size: f64,
        text: &str,
    ) -> Written {
        self.0.output_character(at, width, spacing, size, text)
    }

    fn begin_word(&mut self) -> Written {
        self.0.begin_word()
    }

    fn end_word(&mut self) -> Written {
        self.0.end_word()
    }

    fn end_line(&mut self) -> Written {
        self.0.end_line()
    }
}

fn render(write: impl FnOnce(&mut dyn OutputDev) -> Written) -> Option<String> {
    let mut text = String::new();
    let written =
        catch_unwind(AssertUnwindSafe(|| write(&mut Paged(PlainTextOutput::new(&mut text)))));
    written.ok()?.ok().map(|()| text)
}

/// Typesetters join letters such as "fi" into one character, which nobody types in a search.
fn without_ligatures(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if ('\u{fb00}'..='\u{fb06}').contains(&c) { plain.extend(c.nfkc()) } else { plain.push(c) }
    }
    plain
}
