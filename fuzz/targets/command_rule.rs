#![no_main]

use sovr_secrets::CommandRule;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The granted words, the agent's, and a pattern for the slot `a`.
    let mut lines = text.lines();
    let (Some(granted), Some(given)) = (lines.next(), lines.next()) else { return };
    let Some((program, args)) = granted.split_once(' ') else { return };
    let patterns = serde_json::Map::from_iter(lines.next().map(|it| ("a".to_owned(), it.into())));
    let rule = serde_json::json!({
        "program": format!("/nowhere/{program}"), "args": Vec::from_iter(args.split(' ')), "patterns": patterns,
        "variable": "A", "directory": "/", "timeout_seconds": 1,
    });
    let rule: CommandRule = serde_json::from_value(rule).unwrap();
    let given = Vec::from_iter(given.split(' ').map(str::to_owned));
    if rule.check_slots().is_ok() && rule.admits(program, &given).is_ok() {
        assert!(rule.loosely_matches(program, &given) && rule.shell_slot().is_none());
        for (granted, given) in
            rule.args.iter().zip(&given).filter(|(granted, given)| granted != given)
        {
            assert!(granted.contains('{'));
            assert!(!given.starts_with('-') || granted.starts_with('-'));
        }
    }
});
