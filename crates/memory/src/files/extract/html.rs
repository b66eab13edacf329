//! The title and the words of a page. It follows the tags and builds no tree, so its cost is linear.

use std::cell::RefCell;

use encoding_rs::{Encoding, UTF_8};
use html5ever::tokenizer::states::RawKind;
use html5ever::tokenizer::{
    BufferQueue, Tag, TagKind, Token, TokenSink, TokenSinkResult, Tokenizer, TokenizerOpts,
};

use crate::files::content::decode;
use crate::files::skipped::Reason;

const CHARSET_WITHIN: usize = 2048;
const UNSEEN: [&str; 7] = ["iframe", "noembed", "noscript", "script", "style", "svg", "template"];
const BLOCKS: &str = "address article aside blockquote body details dialog div dl fieldset figure \
    footer form header hr main menu nav ol p section table ul";
const LINES: &str = "br button caption dd dt figcaption legend option summary textarea";

#[derive(Default)]
struct Sink(RefCell<Page>);

#[derive(Default)]
struct Page {
    text: String,
    /// What separates the next word from the last.
    gap: Gap,
    /// Written before the next word.
    prefix: String,
    /// The element whose content is left out, and how many of its kind are open.
    unseen: Option<(String, usize)>,
    in_heading: bool,
    in_pre: bool,
    /// Whether a cell has begun and has no text yet.
    in_new_cell: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Cell,
    Line,
    Paragraph,
}

pub(super) fn text(bytes: &[u8]) -> Result<String, Reason> {
    let page = decode(bytes, UTF_8).or_else(|why| decode(bytes, declared(bytes).ok_or(why)?))?;
    let input = BufferQueue::default();
    input.push_back(page.into());
    let tokenizer = Tokenizer::new(Sink::default(), TokenizerOpts::default());
    // It pauses only when the sink asks to run a script.
    let _ = tokenizer.feed(&input);
    tokenizer.end();
    Ok(tokenizer.sink.0.take().text)
}

impl TokenSink for Sink {
    type Handle = ();

    fn process_token(&self, token: Token, _line: u64) -> TokenSinkResult<()> {
        let mut page = self.0.borrow_mut();
        match token {
            Token::CharacterTokens(text) if page.unseen.is_none() => page.write(&text),
            Token::TagToken(tag) => {
                page.tag(&tag);
                if tag.kind == TagKind::StartTag && !tag.self_closing {
                    return raw_kind(&tag.name)
                        .map_or(TokenSinkResult::Continue, TokenSinkResult::RawData);
                }
            }
            _ => {}
        }
        TokenSinkResult::Continue
    }
}

impl Page {
    fn tag(&mut self, tag: &Tag) {
        let (name, opens) = (&*tag.name, tag.kind == TagKind::StartTag);
        if let Some((unseen, depth)) = &mut self.unseen {
            if unseen == name && !tag.self_closing {
                *depth = if opens { *depth + 1 } else { *depth - 1 };
            }
            self.unseen.take_if(|(_, depth)| *depth == 0);
            return;
        }
        let is_among = |names: &str| names.split(' ').any(|it| it == name);
        match name {
            _ if opens && !tag.self_closing && UNSEEN.contains(&name) => {
                self.unseen = Some((name.to_owned(), 1));
            }
            "title" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
                let level = if opens { name[1..].parse().unwrap_or(1) } else { 0 };
                self.prefix = if opens { "#".repeat(level) + " " } else { String::new() };
                (self.gap, self.in_heading) = (Gap::Paragraph, opens);
            }
            // In a fence, a comment in code is no heading.
            "pre" if opens != self.in_pre => {
                let is_on_new_line = self.text.ends_with('\n');
                self.text += match (opens, is_on_new_line) {
                    (true, _) => "\n\n```\n",
                    (false, true) => "```",
                    (false, false) => "\n```",
                };
                (self.gap, self.in_pre) = (Gap::Paragraph, opens);
            }
            "br" if self.in_pre => self.text.push('\n'),
            "li" => {
                self.prefix = if opens { "- " } else { "" }.to_owned();
                self.separate(Gap::Line);
            }
            "td" | "th" if opens => {
                self.separate(Gap::Cell);
                self.in_new_cell = true;
            }
            "tr" => {
                self.in_new_cell = false;
                self.separate(Gap::Line);
            }
            "img" => {
                let alt = tag.attrs.iter().find(|attribute| &*attribute.name.local == "alt");
                alt.into_iter().for_each(|alt| self.write(&format!(" {} ", alt.value)));
            }
            _ if is_among(BLOCKS) => self.separate(Gap::Paragraph),
            _ if is_among(LINES) => self.separate(Gap::Line),
            _ => {}
        }
    }

    fn separate(&mut self, gap: Gap) {
        let gap = if self.in_heading || self.in_new_cell { Gap::Space } else { gap };
        self.gap = self.gap.max(gap);
    }

    fn write(&mut self, text: &str) {
        if self.in_pre {
            return self.text.push_str(text);
        }
        for (at, word) in text.split(char::is_whitespace).enumerate() {
            if at > 0 {
                self.separate(Gap::Space);
            }
            if !word.is_empty() {
                let gap = ["", " ", " | ", "\n", "\n\n"][std::mem::take(&mut self.gap) as usize];
                let gap = if self.text.is_empty() { "" } else { gap };
                self.text.extend([gap, &std::mem::take(&mut self.prefix), word]);
                self.in_new_cell = false;
            }
        }
    }
}

/// The elements in which `<` begins no tag.
fn raw_kind(name: &str) -> Option<RawKind> {
    match name {
        "script" => Some(RawKind::ScriptData),
        "iframe" | "noembed" | "noscript" | "style" => Some(RawKind::Rawtext),
        "textarea" | "title" => Some(RawKind::Rcdata),
        _ => None,
    }
}

/// The encoding that a `meta` element names.
fn declared(bytes: &[u8]) -> Option<&'static Encoding> {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(CHARSET_WITHIN)]).to_lowercase();
    let label = head.split_once("charset=")?.1.trim_start_matches(['"', '\'']);
    Encoding::for_label(label.split(['"', '\'', ' ', ';', '/', '>']).next()?.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn elements_are_set_apart_as_on_screen() {
        for (html, right) in [
            ("<title>A &lt; B</title><h2>Two<br>lines</h2>x", "# A < B\n\n## Two lines\n\nx"),
            ("<section>a</section><footer>b</footer>c<i>d</i>", "a\n\nb\n\ncd"),
            ("<table><caption>T<tr><th>a<td><p>b<tfoot><tr><td>c", "T\na | b\nc"),
            ("<ul><li>a<li><b>b</b></ul><img alt=Cat>", "- a\n- b\n\nCat"),
            ("<script>'<p>'</script><svg><svg/><svg></svg>x</svg><script/>a", "a"),
            ("a<pre># b\n  c</pre>", "a\n\n```\n# b\n  c\n```"),
        ] {
            assert_eq!(text(html.as_bytes()).unwrap(), right);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_order_of_tags_loses_a_word(html in "(</?(h1|li|p|pre|td|tr|br|b)/?>|x| ){0,30}") {
            let words = |text: &str| text.matches('x').count();
            prop_assert_eq!(words(&text(html.as_bytes()).unwrap()), words(&html));
        }
    }
}
