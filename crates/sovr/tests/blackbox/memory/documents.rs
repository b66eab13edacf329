//! `sovr memory import`: each kind of file is read, or skipped with its reason.

use std::fs::File;
use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::notes::{Notes, chapters, counts, reason};
use crate::support::{assert_mentions, text};

const GREETING: &str = "BT /F 12 Tf 72 700 Td (Hello from a page) Tj ET";

/// Each page has one content stream, and may draw `form` as `/X`, which may draw itself.
fn pdf(pages: &[&str], form: &str, trailer: &str) -> Vec<u8> {
    let stream = |entries: &str, content: &str| {
        format!("<< {entries} /Length {} >>\nstream\n{content}\nendstream", content.len())
    };
    let resources = "/Resources << /Font << /F 3 0 R >> /XObject << /X 4 0 R >> >>";
    let kids: String = (0..pages.len()).map(|page| format!("{} 0 R ", 6 + 2 * page)).collect();
    let key = "ab".repeat(32);
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!("<< /Type /Pages /Kids [{kids}] /Count {} /MediaBox [0 0 612 792] >>", pages.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
        stream(&format!("/Subtype /Form /BBox [0 0 1 1] {resources}"), form),
        format!("<< /Filter /Standard /V 1 /R 2 /P -4 /O <{key}> /U <{key}> >>"),
    ];
    for content in pages {
        let next = objects.len() + 2;
        objects.push(format!("<< /Type /Page /Parent 2 0 R {resources} /Contents {next} 0 R >>"));
        objects.push(stream("", content));
    }
    let (mut file, size) = ("%PDF-1.4\n".to_owned(), objects.len() + 1);
    let mut table = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (trailer, start) = (format!("<< /Size {size} /Root 1 0 R {trailer} >>"), file.len());
    format!("{file}{table}trailer\n{trailer}\nstartxref\n{start}\n%%EOF").into_bytes()
}

fn docx(body: &str) -> Vec<u8> {
    let styles = r#"<w:styles><w:style w:styleId="berschrift2"><w:name w:val="heading 2"/></w:style></w:styles>"#;
    let document = format!("<w:document><w:body>{body}</w:body></w:document>");
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [("word/styles.xml", styles), ("word/document.xml", &document)] {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A docx whose headers say that each of its files unpacks to 4 GB.
fn zip_bomb() -> Vec<u8> {
    let mut bytes = docx("");
    for at in 0..bytes.len() - 28 {
        if bytes[at..].starts_with(b"PK\x01\x02") {
            bytes[at + 27] = 0xf0;
        }
    }
    bytes
}

#[test]
fn html_pdf_docx_code_and_data_are_read_as_text_with_their_headings() {
    let notes = Notes::new();
    let page = "<script>hidden()</script><style>p{}</style><h2>Tea &amp; cake</h2>\
        <p>Served <b>hot</b>\n at <a href='/menu'>four</a>.</p><p>Daily.</p>";
    notes.file("d/page.html", page);
    notes.file("d/word.htm", b"<meta charset=\"windows-1252\"><p>Caf\xe9");
    let last_page = "/Odd cs BT /F 12 Tf 14 TL 72 700 Td (The) Tj (end) ' ET";
    notes.file("d/paper.PDF", pdf(&[GREETING, last_page], "", ""));
    let body = r#"<w:p><w:pPr><w:pStyle w:val="berschrift2"/></w:pPr><w:r><w:t>Plan</w:t></w:r></w:p>
        <w:p/><w:p><w:r><w:t>R&amp;D st</w:t></w:r><w:del><w:delText>old</w:delText></w:del><w:r><w:t>arts</w:t></w:r></w:p>
        <w:tbl><w:tr><w:tc><w:p><w:t>Q1</w:t></w:p></w:tc><w:tc><w:p><w:t>Hire</w:t></w:p></w:tc></w:tr></w:tbl>"#;
    notes.file("d/plan.docx", docx(body));
    notes.file("d/main.rs", "\r\nfn main() {}\r\n");
    notes.file("d/Makefile", "all:");
    notes.file("d/rows.csv", "id,text\na,b");
    notes.file(
        "d/wide.txt",
        Vec::from_iter("\u{feff}Wide".encode_utf16().flat_map(u16::to_le_bytes)),
    );
    assert_eq!(counts(&notes.import("d")), [8, 0, 0, 0]);
    assert_eq!(
        notes.texts(),
        [
            "d/Makefile: all:",
            "d/main.rs: \nfn main() {}",
            "d/page.html: ## Tea & cake\n\nServed hot at four.\n\nDaily.",
            "d/paper.PDF: Hello from a page\n\nThe\nend",
            "d/plan.docx: ## Plan\n\nR&D starts\n\n| Q1 | Hire |",
            "d/rows.csv: id,text\na,b",
            "d/wide.txt: Wide",
            "d/word.htm: Café",
        ]
    );
}

#[test]
fn a_bad_file_is_named_with_its_reason_and_the_rest_go_in() {
    let notes = Notes::new();
    let missing_font = "BT /None 12 Tf (Lost) Tj ET";
    let key = format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----", "PRIVATE KEY", "A".repeat(64));
    let bad = [
        ("latin.txt", b"caf\xe9".to_vec(), "not UTF-8"),
        ("photo.png", b"\x89PNG\0\0".into(), "binary"),
        ("blank.md", b" \n".into(), "empty"),
        ("slides.pptx", docx(""), "format"),
        ("text.pdf", b"Not a PDF".into(), "damaged"),
        ("panic.pdf", pdf(&[missing_font], "", ""), "damaged"),
        ("scan.pdf", pdf(&["0 0 9 9 re f"], "", ""), "scan"),
        ("locked.pdf", pdf(&[GREETING], "", "/Encrypt 5 0 R /ID [<ab> <ab>]"), "encrypted"),
        ("recursive.pdf", pdf(&["/X Do"], "/X Do", ""), "too complex"),
        ("cut.docx", docx("")[..60].into(), "damaged"),
        ("bomb.docx", zip_bomb(), "unpacks"),
        (".env", b"TOKEN=1".into(), "credentials"),
        ("id_rsa", b"key".into(), "credentials"),
        ("terraform.tfstate.backup", b"key".into(), "credentials"),
        ("x.tfvars.json", b"key".into(), "credentials"),
        ("secrets.prod.yaml", b"key".into(), "credentials"),
        ("prod.env.local", b"key".into(), "credentials"),
        ("token.json", b"key".into(), "credentials"),
        ("secrets/db_password", b"key".into(), "credentials"),
        ("server.PEM", b"key".into(), "credentials"),
        ("pasted.md", key.into(), "credentials"),
        (".draft.md", b"Draft".into(), "hidden"),
    ];
    for (name, bytes, _) in &bad {
        notes.file(&format!("d/{name}"), bytes);
    }
    let huge = notes.file("d/huge.log", "line\n".repeat(2000));
    File::options().write(true).open(huge).unwrap().set_len(1 << 32).unwrap();
    notes.file("d/torn.pdf", pdf(&[missing_font, GREETING], "", ""));
    let good = notes.file("d/secrets.md", "A key begins with -----BEGIN PRIVATE KEY-----.");
    std::os::unix::fs::symlink(good, notes.path("d/link.md")).unwrap();

    let report = notes.import("d");
    assert_eq!(notes.ids(), ["d/secrets.md", "d/torn.pdf"]);
    for (name, _, cause) in bad {
        assert_mentions(&format!("{name}: {}", reason(&report, name)), cause);
    }
    assert_mentions(&reason(&report, "huge.log"), "50 MB");
    assert_mentions(&reason(&report, "link.md"), "link");
    assert_mentions(&report["warnings"][0], "torn.pdf went in without 1 of its pages");

    let alone = notes.home.run(&["memory", "import", "notes", &notes.path("d/id_rsa")]);
    assert_eq!(alone.code, Some(1));
    assert_mentions(&alone.stderr, "credentials");
}

#[test]
fn a_parse_without_end_is_stopped() {
    let mut notes = Notes::new();
    notes.home.set_env("SOVR_TEST_EXTRACT_SECONDS", "1");
    notes.file("d/endless.pdf", pdf(&[&"/X Do ".repeat(50_000)], &"q Q ".repeat(50_000), ""));
    notes.file("d/good.md", "Good");
    assert_mentions(&reason(&notes.import("d"), "endless.pdf"), "too complex");
    assert_eq!(notes.ids(), ["d/good.md"]);
}

#[test]
fn the_terminal_shows_a_few_skipped_files_and_json_has_them_all() {
    let notes = Notes::new();
    for n in 0..40 {
        notes.file(&format!("d/{n}.bin"), [0]);
    }
    notes.file("d/good.md", "Good");
    let shown = notes.home.ok(&["memory", "import", "notes", &notes.path("d")]);
    assert_mentions(&shown, "Skipped 40 (binary");
    assert_mentions(&shown, "and 35 more");
    assert_eq!(notes.import("d")["skipped"].as_array().unwrap().len(), 40);
}

#[test]
fn a_long_file_is_split_at_headings_and_loses_parts_as_it_shrinks() {
    let (notes, book) = (Notes::new(), chapters(14));
    notes.file("big.md", &book);
    assert_eq!(counts(&notes.import("big.md")), [5, 0, 0, 0]);
    let second = &notes.entities()["big.md#2"];
    let line = second["attributes"]["first_line"]["value"].as_u64().unwrap() as usize;
    assert_eq!(book.lines().nth(line - 1), Some("# Chapter 4"));
    assert!(text(&second["document"]).starts_with("# Chapter 4\n"));
    assert_eq!(second["attributes"]["heading"]["value"], "Chapter 4");

    notes.file("big.md", book.replace("# ", ""));
    notes.import("big.md");
    assert!(notes.entities().values().all(|part| part["attributes"]["heading"].is_null()));

    notes.file("big.md", chapters(12));
    assert_eq!(counts(&notes.import("big.md")), [0, 1, 0, 4]);
    assert_eq!(notes.entities()["big.md"]["document"], chapters(12).trim_end());
}

#[test]
fn an_import_that_was_interrupted_ends_right() {
    let (edited, whole) = (chapters(24).replace("Unremarkable", "Plain"), Notes::new());
    whole.file("big.md", &edited);
    whole.import("big.md");
    for writes in 0.. {
        let mut notes = Notes::new();
        notes.file("big.md", chapters(26));
        notes.import("big.md");
        let path = notes.file("big.md", &edited);
        notes.home.set_env("SOVR_TEST_DISK", format!("kill-after:{writes}"));
        if notes.home.run(&["memory", "import", "notes", &path]).code == Some(0) {
            return assert!(writes >= 3);
        }
        notes.home.unset_env("SOVR_TEST_DISK");
        notes.import("big.md");
        assert!(notes.texts() == whole.texts(), "after {writes} writes");
    }
}
