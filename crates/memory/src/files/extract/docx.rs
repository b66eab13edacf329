//! The body, footnotes and endnotes of a Word document.

use std::collections::HashMap;
use std::io::{BufReader, Cursor, Read};

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::files::content::MAX_FILE_BYTES;
use crate::files::skipped::Reason;

/// Word writes many times more markup than text.
const MAX_XML_BYTES: u64 = 500 << 20;
/// Word puts a document with a password in this older container, as it does a `.doc`.
const COMPOUND_FILE: [u8; 4] = [0xd0, 0xcf, 0x11, 0xe0];
/// A second copy of a text box, the old place of moved text, and formatting that was replaced.
const PASSED_OVER: [&str; 4] = ["Fallback", "moveFrom", "pPrChange", "tabs"];

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

enum Node<'a> {
    Open(&'a str, &'a BytesStart<'a>),
    Close(&'a str),
    Text(&'a str),
}

#[derive(Default)]
struct Body {
    /// The heading level of each style that has one.
    levels: HashMap<String, usize>,
    text: String,
    /// Written before the paragraph's first text.
    prefix: String,
    in_text: bool,
    open_cells: usize,
}

pub(super) fn text(bytes: &[u8]) -> Result<String, Reason> {
    if bytes.starts_with(&COMPOUND_FILE) {
        return Err(Reason::Encrypted);
    }
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(|_| Reason::Damaged)?;
    let mut body = Body { levels: heading_styles(&mut archive)?, ..Body::default() };
    // Word on the web uses the second name.
    let names = ["word/document.xml", "word/document2.xml"];
    let main = names.into_iter().find(|name| archive.index_for_name(name).is_some());
    for name in [main.ok_or(Reason::Damaged)?, "word/footnotes.xml", "word/endnotes.xml"] {
        visit(&mut archive, name, |node| {
            body.add(node);
            if body.text.len() > MAX_FILE_BYTES { Err(Reason::TooMuchText) } else { Ok(()) }
        })?;
    }
    Ok(body.text)
}

impl Body {
    fn add(&mut self, node: Node) {
        match node {
            Node::Open("pStyle", tag) => {
                let style = attribute(tag, "val").unwrap_or_default();
                self.make_heading(self.levels.get(&style).copied().or_else(|| level_of(&style)));
            }
            Node::Open("outlineLvl", tag) => self.make_heading(outline_level(tag)),
            Node::Open("numPr", _) if self.prefix.is_empty() => self.prefix = "- ".to_owned(),
            Node::Open("t", _) => self.in_text = true,
            Node::Close("t") => self.in_text = false,
            Node::Text(text) if self.in_text => {
                self.text.extend([&std::mem::take(&mut self.prefix), text]);
            }
            Node::Open("tab", _) => self.text.push('\t'),
            Node::Open("noBreakHyphen", _) => self.text.push('-'),
            Node::Open("br" | "cr", _) => self.text.push('\n'),
            Node::Open("tc", _) => {
                self.open_cells += 1;
                self.text += "| ";
            }
            Node::Close("tc") => self.open_cells = self.open_cells.saturating_sub(1),
            Node::Close("tr") => self.text += "|\n",
            Node::Close("tbl") => self.text.push('\n'),
            Node::Close("p") => {
                self.prefix.clear();
                self.text += if self.open_cells > 0 { " " } else { "\n\n" };
            }
            _ => {}
        }
    }

    fn make_heading(&mut self, level: Option<usize>) {
        if let Some(level) = level.filter(|_| self.open_cells == 0) {
            self.prefix = "#".repeat(level.clamp(1, 6)) + " ";
        }
    }
}

/// A style's id is in the writer's language, but Word keeps its name in English.
fn heading_styles(archive: &mut Archive) -> Result<HashMap<String, usize>, Reason> {
    let (mut levels, mut style) = (HashMap::new(), String::new());
    visit(archive, "word/styles.xml", |node| {
        let level = match node {
            Node::Open("style", tag) => {
                style = attribute(tag, "styleId").unwrap_or_default();
                None
            }
            Node::Open("name", tag) => attribute(tag, "val").and_then(|name| level_of(&name)),
            Node::Open("outlineLvl", tag) => outline_level(tag),
            _ => None,
        };
        levels.extend(level.map(|level| (style.clone(), level)));
        Ok(())
    })?;
    Ok(levels)
}

fn level_of(style: &str) -> Option<usize> {
    match style.to_lowercase().as_str() {
        "title" => Some(1),
        style => style.strip_prefix("heading")?.trim().parse().ok(),
    }
}

/// Word counts from 0, and 9 is body text.
fn outline_level(tag: &BytesStart) -> Option<usize> {
    let level: usize = attribute(tag, "val")?.parse().ok()?;
    (level < 9).then(|| level + 1)
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let found = tag.attributes().flatten().find(|it| it.key.local_name().as_ref() == name);
    found.map(|it| it.value.into_owned())
}

/// Streams one of the archive's files, if it is there.
fn visit(
    archive: &mut Archive,
    name: &str,
    mut take: impl FnMut(Node) -> Result<(), Reason>,
) -> Result<(), Reason> {
    let Some(index) = archive.index_for_name(name) else { return Ok(()) };
    let file = archive.by_index(index).map_err(|_| Reason::Damaged)?;
    if file.size() > MAX_XML_BYTES {
        return Err(Reason::TooMuchText);
    }
    let mut reader = Reader::from_reader(BufReader::new(file.take(MAX_XML_BYTES)));
    reader.config_mut().expand_empty_elements = true;
    let (mut buffer, mut passed_over) = (Vec::new(), Vec::new());
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(|_| Reason::Damaged)? {
            Event::Start(tag) if PASSED_OVER.contains(&tag.local_name().as_ref()) => {
                let end = reader.read_to_end_into(tag.name(), &mut passed_over);
                end.map_err(|_| Reason::Damaged)?;
            }
            Event::Start(tag) => take(Node::Open(tag.local_name().as_ref(), &tag))?,
            Event::End(tag) => take(Node::Close(tag.local_name().as_ref()))?,
            Event::Text(text) => take(Node::Text(&text))?,
            Event::CData(text) => take(Node::Text(&text))?,
            Event::GeneralRef(name) => {
                take(Node::Text(&unescape(&format!("&{};", &*name)).unwrap_or_default()))?;
            }
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}
