//! Changes one value in a YAML file, and leaves the rest as its author wrote it.

use sovr_core::text::printable;
use sovr_core::{Error, Result};
use yaml_edit::{Mapping, YamlFile, YamlNode};

/// Sets the value at `path`, adding the keys that are missing. Keys match in any letter case.
/// `value` is YAML text. The editor tolerates broken syntax, so the caller checks the result.
pub fn set(text: &str, path: &[&str], value: &str) -> Result<String> {
    let unix = text.replace("\r\n", "\n");
    let file: YamlFile = unix.parse().map_err(cannot_edit)?;
    let edited = match file.document().and_then(|document| document.as_mapping()) {
        Some(root) => {
            set_in(&root, path, value)?;
            file.to_string()
        }
        None if unix.trim().is_empty() => block(path, value),
        None => format!("{}\n{}", unix.trim_end(), block(path, value)),
    };
    Ok(if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited })
}

pub fn cannot_edit(cause: impl ToString) -> Error {
    Error::invalid(
        format!(
            "The policy file cannot be changed safely: {}. It was left as it is.",
            printable(&cause.to_string(), 300)
        ),
        "Make the change in an editor, then run `sovr policy check`.",
    )
}

fn set_in(mapping: &Mapping, path: &[&str], value: &str) -> Result<()> {
    let Some((&name, rest)) = path.split_first() else { return Ok(()) };
    let is_named = |key: &YamlNode| {
        key.as_scalar().is_some_and(|key| key.as_string().eq_ignore_ascii_case(name))
    };
    match mapping.iter().find(|(key, _)| is_named(key)) {
        Some((_, YamlNode::Mapping(inner))) if !rest.is_empty() => set_in(&inner, rest, value)?,
        Some((key, _)) => mapping.set(key, node(path, value)?),
        None => mapping.set(name, node(path, value)?),
    }
    Ok(())
}

/// The value for `path[0]`. It is parsed from text, since the editor would quote a number that it
/// was given as a string, and round one given as a float.
fn node(path: &[&str], value: &str) -> Result<YamlNode> {
    let file: YamlFile = block(path, value).parse().map_err(Error::internal)?;
    let root = file.document().and_then(|document| document.as_mapping());
    root.and_then(|root| root.values().next()).ok_or_else(|| Error::internal("an empty YAML path"))
}

/// `a:`, `  b: value` and so on, one line for each key.
fn block(path: &[&str], value: &str) -> String {
    let keys = path.iter().enumerate().map(|(depth, key)| format!("{}{key}:", "  ".repeat(depth)));
    format!("{} {value}\n", keys.collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: [&str; 3] = ["spending", "daily_max", "btc"];

    #[test]
    fn changes_one_value_and_nothing_else() {
        for before in [
            "# mine\nspending:  # caps\n  daily_max:  # a day\n    { xmr: 2, btc: OLD }  # end\n",
            "Spending:\r\n  Daily_Max:\r\n    BTC: OLD  # why\r\n\r\n# last\r\n",
            "---\n\"spending\": {daily_max: {'btc': OLD}}",
        ] {
            let after = set(&before.replace("OLD", "0.1"), &CAP, "0.00000001").unwrap();
            assert_eq!(after, before.replace("OLD", "0.00000001"));
        }
    }

    #[test]
    fn adds_what_is_missing() {
        for (before, after) in [
            ("", "spending:\n  daily_max:\n    btc: 1\n"),
            ("# empty", "# empty\nspending:\n  daily_max:\n    btc: 1\n"),
            ("a: b # c\n", "a: b # c\nspending:\n  daily_max:\n    btc: 1\n"),
            ("spending:\r\n", "spending:\r\n  daily_max:\r\n    btc: 1\r\n"),
            (
                "spending:\n  daily_max: { xmr: 2 }\n",
                "spending:\n  daily_max: { xmr: 2, btc: 1 }\n",
            ),
        ] {
            assert_eq!(set(before, &CAP, "1").unwrap(), after);
        }
    }
}
