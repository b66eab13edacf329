use std::fs;

use serde_json::json;
use sovr_core::Address;
use sovr_home::journal::{self, Position};
use sovr_home::{Home, IdentityDir};
use tempfile::TempDir;

use super::*;
use crate::Gate;

fn logged(entries: u64) -> (TempDir, IdentityDir) {
    let folder = TempDir::new().unwrap();
    let address = Address::from_key_hash([1; 20]);
    let dir = Home::at(folder.path()).create_identity(&address, |_| Ok(())).unwrap();
    (0..entries).for_each(|n| log(&dir, n));
    (folder, dir)
}

fn log(dir: &IdentityDir, n: u64) {
    Gate::new(dir.clone()).commit(|commit| commit.audit(Event::new("test").with("n", n))).unwrap();
}

#[test]
fn tampering_is_found_and_later_entries_do_not_hide_it() {
    let rehashed = |_: &str| {
        let (mut at, mut text) = (Position::start(), Vec::new());
        for _ in 0..3 {
            let (line, next) =
                at.next_line(&json!({"ts": 0, "action": "x", "details": {}})).unwrap();
            text.extend(line);
            at = next;
        }
        Some(String::from_utf8(text).unwrap())
    };
    let without = |text: &str, n| Some(text.replace(text.split_inclusive('\n').nth(n)?, ""));
    type Damage<'a> = &'a dyn Fn(&str) -> Option<String>;
    let changes: [Damage; 8] = [
        &|text| Some(text.replace("\"n\":1", "\"n\":7")),
        &|text| without(text, 1),
        &|text| without(text, 2),
        &|text| Some(text[..text.len() - 9].to_owned()),
        &|text| Some(format!("{text}garbage")),
        &|_| Some(String::new()),
        &|_| None,
        &rehashed,
    ];
    for (case, change) in changes.into_iter().enumerate() {
        let (_folder, dir) = logged(3);
        let path = dir.file(AUDIT_FILE);
        assert!(verify(&dir, None).unwrap().ok);
        match change(&fs::read_to_string(&path).unwrap()) {
            Some(text) => fs::write(&path, text).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        assert!(!verify(&dir, None).unwrap().ok, "case {case}");
        log(&dir, 9);
        assert!(!verify(&dir, None).unwrap().ok, "case {case}, after another entry");
        let last = recent(&dir, 1).unwrap().remove(0);
        assert_eq!(last.prev_hash.starts_with("CHAIN-BROKEN:"), case != 0, "case {case}");
    }
}

#[test]
fn a_crash_in_mid_write_is_repaired_on_the_record() {
    let (_folder, dir) = logged(2);
    let path = dir.file(AUDIT_FILE);
    let (whole, mark) = (fs::read(&path).unwrap(), fs::read(journal::mark_path(&path)).unwrap());
    log(&dir, 2);
    let longer = fs::read(&path).unwrap();
    for cut in whole.len() + 1..longer.len() {
        fs::write(&path, &longer[..cut]).unwrap();
        fs::write(journal::mark_path(&path), &mark).unwrap();
        assert!(verify(&dir, None).unwrap().ok);
        log(&dir, 3);
        assert_eq!(verify(&dir, None).unwrap().problem, None);
        assert_eq!(recent(&dir, 2).unwrap()[0].action, "audit.repaired");
    }
}

#[test]
fn parallel_writers_leave_one_chain() {
    let (_folder, dir) = logged(0);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..10).for_each(|n| log(&dir, n)));
        }
    });
    let verification = verify(&dir, None).unwrap();
    assert_eq!((verification.ok, verification.entries), (true, 80));
}
