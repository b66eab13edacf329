//! As much of a use as may be written in the clear. A query or an argument may hold a credential or
//! private text, and so is only ever sealed.

use sovr_gate::without_query;

use crate::{Use, Want};

impl Want {
    /// `usage` is that of the grant which allows it, if one does.
    pub(crate) fn outline(&self, usage: Option<&Use>) -> String {
        match (self, usage) {
            (Self::Fetch { method, url }, _) => format!("{method} {}", without_query(url.as_str())),
            // Every word of it is the owner's.
            (Self::Run { .. }, Some(Use::Run(rule))) if !rule.has_slot() => self.describe(),
            (Self::Run { command, args }, _) => {
                // Models also give a whole command line as the program.
                let is_name = |c: char| c.is_alphanumeric() || "/._+-".contains(c);
                match (command.chars().all(is_name), args.is_empty()) {
                    (true, true) => self.describe(),
                    (true, false) => format!("{command} …"),
                    (false, _) => "…".to_owned(),
                }
            }
            _ => self.describe(),
        }
    }
}
