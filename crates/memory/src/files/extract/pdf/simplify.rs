//! Rewriting a PDF in the forms that `pdf_extract` reads rightly. Left as they are, pictures and
//! colours can make it panic, two operators lose their text, and ranges of widths put spaces in words.

use pdf_extract::content::{Content, Operation};
use pdf_extract::{Dictionary, Document, Object, Stream};

/// A font has no more characters than this.
const MAX_CODE: i64 = 0xffff;

pub(super) fn simplify(document: &mut Document) {
    for page in document.get_pages().into_values() {
        let content = document.get_page_content(page).ok();
        let Some(content) = content.and_then(|content| text_only(&content)) else { continue };
        let stream = document.add_object(Stream::new(Dictionary::new(), content));
        if let Ok(page) = document.get_dictionary_mut(page) {
            page.set("Contents", stream);
        }
    }
    let fonts = document
        .objects
        .iter()
        .filter_map(|(id, object)| Some((*id, listed_widths(document, object.as_dict().ok()?)?)));
    for (font, widths) in Vec::from_iter(fonts) {
        if let Ok(font) = document.get_dictionary_mut(font) {
            font.set("W", widths);
        }
    }
    for stream in document.objects.values_mut().filter_map(|it| it.as_stream_mut().ok()) {
        let content = match stream.dict.get(b"Subtype").and_then(Object::as_name) {
            Ok(b"Image") => Some(Vec::new()),
            Ok(b"Form") => stream.get_plain_content().ok().and_then(|it| text_only(&it)),
            _ => None,
        };
        if let Some(content) = content {
            stream.set_plain_content(content);
        }
    }
}

/// The operations that show or place text.
fn text_only(content: &[u8]) -> Option<Vec<u8>> {
    let mut operations = Vec::new();
    for mut operation in Content::decode(content).ok()?.operations {
        match operation.operator.as_str() {
            "'" | "\"" => {
                let text = Vec::from_iter(operation.operands.pop());
                operations.extend([Operation::new("T*", Vec::new()), Operation::new("Tj", text)]);
            }
            "BT" | "ET" | "cm" | "q" | "Q" | "Do" => operations.push(operation),
            operator if operator.starts_with('T') => operations.push(operation),
            _ => {}
        }
    }
    Content { operations }.encode().ok()
}

/// A composite font's widths, with each `first last width` as `first [width ..]`.
fn listed_widths(document: &Document, font: &Dictionary) -> Option<Vec<Object>> {
    font.get(b"CIDSystemInfo").ok()?;
    let entries = font.get_deref(b"W", document).ok()?.as_array().ok()?;
    let mut entries = entries.iter().filter_map(|entry| Some(document.dereference(entry).ok()?.1));
    let mut listed = Vec::new();
    while let Some(first) = entries.next() {
        let widths = match entries.next()? {
            Object::Array(widths) => widths.clone(),
            last => {
                let codes = first.as_i64().ok()?.max(0)..=last.as_i64().ok()?.min(MAX_CODE);
                vec![entries.next()?.clone(); codes.count()]
            }
        };
        listed.extend([first.clone(), Object::Array(widths)]);
    }
    Some(listed)
}

#[cfg(test)]
mod tests {
    use pdf_extract::dictionary;

    use super::*;

    #[test]
    fn a_range_of_widths_becomes_a_list() {
        let list = |widths: &[i64]| Object::Array(widths.iter().map(|&it| it.into()).collect());
        let widths = vec![1.into(), list(&[500]), 7.into(), 9.into(), 250.into()];
        let font = dictionary! { "CIDSystemInfo" => Dictionary::new(), "W" => widths };
        let right = vec![1.into(), list(&[500]), 7.into(), list(&[250; 3])];
        assert_eq!(listed_widths(&Document::new(), &font), Some(right));
    }
}
