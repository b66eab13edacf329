//! Shows a notice on this machine's desktop.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use sovr_home::Notice;
use sovr_jail::is_own_variable;
use sovr_jail::programs::find_trusted;

/// As long as a request lasts.
const SHOWN_MS: &str = "900000";
const SCREENS: [&str; 2] = ["WAYLAND_DISPLAY", "DISPLAY"];
const APPLE_SCRIPT: &str = "on run words\n\
    display notification (item 2 of words) with title (item 1 of words)\nend run";

/// The programs that show a notice and that open its link.
static PROGRAMS: OnceLock<[Option<PathBuf>; 2]> = OnceLock::new();

/// Looks for them now, before any jail can put one on `PATH`.
pub fn turn_on() {
    let notifier = if cfg!(target_os = "macos") { "osascript" } else { "notify-send" };
    PROGRAMS.get_or_init(|| [notifier, "xdg-open"].map(find_trusted));
}

/// Nothing waits for it, and it says whether there seems to be a desktop.
pub(super) fn show(notice: Notice) -> bool {
    let Some([Some(notifier), opener]) = PROGRAMS.get() else { return false };
    let Notice { title, text, link } = notice;
    let (title, body) = (format!("sovr: {title}"), format!("{text}\n{link}"));
    let deliver = move || {
        if cfg!(target_os = "macos") {
            return run(notifier, &["-e", APPLE_SCRIPT, &title, &body]);
        }
        // The body is read as markup, after backslash escapes.
        let body = maud::html! { (body.replace('\\', "\\\\")) }.into_string();
        let plain = ["--app-name=sovr", "--expire-time", SHOWN_MS, "--", &title, &body];
        // An older notify-send has no actions.
        let tapped = run(notifier, &[&["--action=default=Open"], &plain[..]].concat());
        match tapped.or_else(|| run(notifier, &plain))?.trim() {
            "default" => run(opener.as_ref()?, &[&link]),
            _ => None,
        }
    };
    let has_screen =
        cfg!(target_os = "macos") || SCREENS.iter().any(|it| std::env::var_os(it).is_some());
    std::thread::Builder::new().spawn(deliver).is_ok() && has_screen
}

/// Its output, if it succeeds.
fn run(program: &PathBuf, args: &[&str]) -> Option<String> {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !is_own_variable(name)));
    let output = command.args(args).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
