//! Tools, routes and commands may grow and be reworded. Nothing that was released may go or change.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use sovr_testkit::TestHome;

use super::{read_json, releases, write_json};
use crate::support::{empty_home, text};

const PROSE: [&str; 4] = ["description", "title", "summary", "version"];
const DEMANDS: [&str; 8] = [
    "required",
    "enum",
    "minimum",
    "maximum",
    "maxItems",
    "maxLength",
    "pattern",
    "additionalProperties",
];

#[test]
fn every_tool_keeps_its_schema() {
    let tools = empty_home().mcp().start().tools();
    let by_name = tools.into_iter().map(|tool| (text(&tool["name"]).to_owned(), tool));
    assert_kept("tools.json", &Value::Object(by_name.collect()));
}

#[test]
fn every_route_keeps_its_schema() {
    let home = empty_home();
    assert_kept("openapi.json", &home.serve(&[]).client().get("/openapi.json").json());
}

#[test]
fn every_command_keeps_its_flags_and_arguments() {
    let (home, mut now) = (empty_home(), BTreeMap::new());
    collect_help(&home, &[], &mut now);
    for release in releases(|folder| write_json(&folder.join("help.json"), &json!(now))) {
        let then: BTreeMap<String, Vec<String>> =
            serde_json::from_value(read_json(&release.join("help.json"))).unwrap();
        for (command, help) in then {
            let kept = now.get(&command).unwrap_or_else(|| panic!("{command} is gone"));
            for flag in flags(&help) {
                assert!(flags(kept).contains(&flag), "{command} has lost {flag}");
            }
            let (then, now) = (argument_counts(&help), argument_counts(kept));
            assert!(then.clone().all(|n| now.contains(&n)), "{command}: {then:?} is now {now:?}");
        }
    }
}

#[test]
fn a_schema_may_grow_but_not_shrink_or_ask_for_more() {
    let then = json!({ "title": "A", "enum": [1, 2], "required": ["a"] });
    let changed =
        |key: &str, value| first_break(&then, &crate::support::with(then.clone(), key, value));
    assert_eq!(changed("title", json!("B")), None);
    assert_eq!(changed("enum", json!([3, 2, 1])), None);
    assert_eq!(changed("enum", json!([1])).as_deref(), Some("/enum/1"));
    assert_eq!(changed("required", json!(["a", "b"])).as_deref(), Some("/required"));
    assert_eq!(changed("maximum", json!(1)).as_deref(), Some("/maximum"));
}

fn assert_kept(file: &str, now: &Value) {
    for release in releases(|folder| write_json(&folder.join(file), now)) {
        assert_eq!(first_break(&read_json(&release.join(file)), now), None, "{release:?}");
    }
}

/// A pointer to something in `then` that `now` no longer promises.
fn first_break(then: &Value, now: &Value) -> Option<String> {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            let is_new_demand = |key: &&str| match (then.get(*key), now.get(*key)) {
                (Some(Value::Array(then)), Some(Value::Array(now))) if *key == "required" => {
                    now.len() > then.len()
                }
                (then, now) => then.is_none() && now.is_some(),
            };
            if let Some(key) = DEMANDS.into_iter().find(is_new_demand) {
                return Some(format!("/{key}"));
            }
            let binding = |(key, value): &(&String, &Value)| {
                !(value.is_string() && PROSE.contains(&key.as_str()))
            };
            then.iter().filter(binding).find_map(|(key, value)| {
                Some(format!("/{key}{}", first_break(value, now.get(key).unwrap_or(&Value::Null))?))
            })
        }
        (Value::Array(then), Value::Array(now)) => {
            let is_lost = |old| now.iter().all(|new| first_break(old, new).is_some());
            then.iter().position(is_lost).map(|at| format!("/{at}"))
        }
        _ => (then != now).then(String::new),
    }
}

fn collect_help(home: &TestHome, command: &[&str], all: &mut BTreeMap<String, Vec<String>>) {
    let help = home.ok(&[command, &["-h"]].concat());
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        collect_help(home, &[command, &[name]].concat(), all);
    }
    all.insert([&["sovr"], command].concat().join(" "), help.lines().map(str::to_owned).collect());
}

fn flags(help: &[String]) -> Vec<&str> {
    let leading = help
        .iter()
        .flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    leading.map(|flag| flag.trim_end_matches(',')).collect()
}

/// How many positional arguments a command takes.
fn argument_counts(help: &[String]) -> RangeInclusive<usize> {
    let listed = help.iter().skip_while(|line| *line != "Arguments:");
    let section = listed.take_while(|line| !line.is_empty());
    let count = |opening| section.clone().filter(|line| line.starts_with(opening)).count();
    count("  <")..=count("  <") + count("  [")
}
