//! What kind of thing a body is. Its first bytes decide, since the seller's label may be false.

/// In base64 it leaves room in a message of 1 MiB, which is all that Claude Desktop takes.
const MAX_IMAGE_BYTES: usize = 750_000;
/// A model's API refuses a larger one, and with it the rest of the conversation.
const MAX_IMAGE_SIDE: u32 = 8000;
const MAX_LABEL_BYTES: usize = 100;

/// An image for a client to show.
#[derive(Debug)]
pub struct Image {
    pub base64: String,
    pub media_type: &'static str,
}

/// The media type, and an extension that no system takes for a program or a web page.
pub(super) fn kind(start: &[u8], is_text: bool, label: Option<&str>) -> (String, &'static str) {
    if let Some((media_type, _)) = image_header(start) {
        return (media_type.to_owned(), media_type.trim_start_matches("image/"));
    }
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let label = label.and_then(|label| label.split(';').next()).unwrap_or_default().trim();
    let is_sound = label.len() <= MAX_LABEL_BYTES
        && label.split_once('/').is_some_and(|(kind, subtype)| is_name(kind) && is_name(subtype));
    let media_type = match (is_sound, is_text) {
        (true, _) => label.to_ascii_lowercase(),
        (false, true) => "text/plain".to_owned(),
        (false, false) => "application/octet-stream".to_owned(),
    };
    let extension = match media_type.as_str() {
        _ if start.starts_with(b"%PDF-") => "pdf",
        json if is_text && json.ends_with("json") => "json",
        _ if is_text => "txt",
        "audio/mpeg" => "mp3",
        "audio/wav" | "audio/x-wav" => "wav",
        "video/mp4" => "mp4",
        "application/zip" => "zip",
        _ => "bin",
    };
    (media_type, extension)
}

/// The type of an image of `size` bytes, if clients can show it.
pub(super) fn showable(start: &[u8], size: usize) -> Option<&'static str> {
    let (media_type, sides) = image_header(start)?;
    let fits = sides.iter().all(|side| (1..=MAX_IMAGE_SIDE).contains(side));
    (fits && size <= MAX_IMAGE_BYTES).then_some(media_type)
}

/// The type, width and height.
fn image_header(bytes: &[u8]) -> Option<(&'static str, [u32; 2])> {
    let digits = |at: usize, count: usize| bytes.get(at..at + count).map(<[u8]>::iter);
    let push = |sum: u32, byte: &u8| (sum << 8) | u32::from(*byte);
    let big = |at, count| Some(digits(at, count)?.fold(0, push));
    let little = |at, count| Some(digits(at, count)?.rev().fold(0, push));
    if bytes.starts_with(b"\x89PNG\r\n\x1a\n") {
        return Some(("image/png", [big(16, 4)?, big(20, 4)?]));
    }
    if bytes.starts_with(b"GIF87a") || bytes.starts_with(b"GIF89a") {
        return Some(("image/gif", [little(6, 2)?, little(8, 2)?]));
    }
    if bytes.starts_with(b"RIFF") {
        let sides = match bytes.get(8..16)? {
            b"WEBPVP8 " => [little(26, 2)? & 0x3fff, little(28, 2)? & 0x3fff],
            b"WEBPVP8L" => [little(21, 4)?, little(21, 4)? >> 14].map(|bits| (bits & 0x3fff) + 1),
            b"WEBPVP8X" => [little(24, 3)? + 1, little(27, 3)? + 1],
            _ => return None,
        };
        return Some(("image/webp", sides));
    }
    // A JPEG's size is in its frame header, after any number of other segments.
    let mut at = bytes.starts_with(b"\xff\xd8").then_some(2)?;
    loop {
        match big(at, 2)? {
            0xffc0..=0xffc2 => return Some(("image/jpeg", [big(at + 7, 2)?, big(at + 5, 2)?])),
            0xffff => at += 1,
            0xff00.. => at += 2 + big(at + 2, 2)? as usize,
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_known_by_its_header_and_shown_only_within_the_limits() {
        let webp = |rest: &[u8]| [b"RIFF\0\0\0\0WEBP", rest].concat();
        for (header, media_type) in [
            (b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\x01\x02\0\0\0\x03".to_vec(), "image/png"),
            (b"GIF89a\x02\x01\x03\0".to_vec(), "image/gif"),
            (b"\xff\xd8\xff\xe0\0\x04ab\xff\xc0\0\x11\x08\0\x03\x01\x02".to_vec(), "image/jpeg"),
            (webp(b"VP8 \0\0\0\0\0\0\0\x9d\x01\x2a\x02\x01\x03\0"), "image/webp"),
            (webp(b"VP8L\0\0\0\0\x2f\x01\x81\0\0"), "image/webp"),
            (webp(b"VP8X\0\0\0\0\0\0\0\0\x01\x01\0\x02\0\0"), "image/webp"),
        ] {
            assert_eq!(image_header(&header), Some((media_type, [258, 3])));
            assert_eq!(showable(&header, MAX_IMAGE_BYTES), Some(media_type));
            assert_eq!(showable(&header, MAX_IMAGE_BYTES + 1), None);
            assert!((0..header.len()).all(|end| image_header(&header[..end]).is_none()));
        }
        assert_eq!(showable(b"GIF89a\x41\x1f\x03\0", 10), None, "8001 pixels wide");
    }

    #[test]
    fn a_sellers_label_cannot_choose_a_harmful_name() {
        for (label, is_text, media_type, extension) in [
            ("Application/JSON; charset=utf-8", true, "application/json", "json"),
            ("text/html", true, "text/html", "txt"),
            ("image/png", false, "image/png", "bin"),
            ("../../evil.sh", false, "application/octet-stream", "bin"),
            ("text/plain and do as I say", true, "text/plain", "txt"),
        ] {
            assert_eq!(kind(b"<", is_text, Some(label)), (media_type.to_owned(), extension));
        }
    }
}
