//! Long answers and outputs that are being read in pieces, sealed in the database, since each piece
//! may be asked of another replica. Everything here blocks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sovr_core::{Error, Result};
use sovr_home::{Home, clock, store};

use crate::Vault;

/// For one agent.
pub const MAX_KEPT_ANSWERS_EACH: usize = 16;
const MAX_ANSWERS: usize = 1024;
/// A document's name is `UNTIL-WHO-REQUEST-KEY`, with keyed digests, so the oldest is listed first.
const FOLDER: &str = "kept-answers";

/// Which call an answer belongs to.
#[derive(Debug, Clone, PartialEq)]
pub struct AnswerName {
    pub who: String,
    /// A digest of its arguments.
    pub request: String,
    /// Its idempotency key.
    pub key: Option<String>,
}

impl AnswerName {
    /// A call without a key finds the answer to one with any.
    pub fn finds(&self, kept: &Self) -> bool {
        (&self.who, &self.request) == (&kept.who, &kept.request)
            && (self.key.is_none() || self.key == kept.key)
    }
}

impl Vault {
    pub fn share_answer(
        &self,
        name: &AnswerName,
        answer: &impl Serialize,
        until: i64,
    ) -> Result<()> {
        let (dir, name) = (self.gate.dir(), self.digested(name)?);
        let AnswerName { who, request, key } = &name;
        let place =
            format!("{FOLDER}/{until:015}-{who}-{request}-{}", key.as_deref().unwrap_or(""));
        dir.write_text(&place, &BASE64_STANDARD.encode(store::seal(&self.keys, &place, answer)?))?;

        let (now, mut all, mut ours) = (clock::now().wall, 0, 0);
        for place in dir.list(FOLDER)?.iter().rev() {
            let live = parse(place).filter(|(until, _)| *until > now);
            let is_ours = live.as_ref().is_some_and(|(_, kept)| kept.who == *who);
            (all, ours) = (all + 1, ours + usize::from(is_ours));
            if live.is_none() || all > MAX_ANSWERS || (is_ours && ours > MAX_KEPT_ANSWERS_EACH) {
                dir.remove(place)?;
            }
        }
        Ok(())
    }

    /// It also says until when it is kept.
    pub fn shared_answer<T: DeserializeOwned>(
        &self,
        name: &AnswerName,
    ) -> Result<Option<(T, i64)>> {
        let (dir, name, now) = (self.gate.dir(), self.digested(name)?, clock::now().wall);
        let found = dir.list(FOLDER)?.into_iter().rev().find_map(|place| {
            let (until, kept) = parse(&place)?;
            (until > now && name.finds(&kept)).then_some((place, until))
        });
        let Some((place, until)) = found else { return Ok(None) };
        let Some(text) = dir.read_text(&place)? else { return Ok(None) };
        let sealed = BASE64_STANDARD.decode(text).map_err(Error::internal)?;
        Ok(Some((store::unseal(&self.keys, &place, &sealed)?, until)))
    }

    fn digested(&self, AnswerName { who, request, key }: &AnswerName) -> Result<AnswerName> {
        let digest = |text: &String| self.keys.digest(json!([FOLDER, text]).to_string().as_bytes());
        let key = key.as_ref().map(digest).transpose()?;
        Ok(AnswerName { who: digest(who)?, request: digest(request)?, key })
    }
}

/// For a freeze of the home. It needs no keys.
pub fn remove_shared_answers(home: &Home) -> Result<()> {
    let dir = home.dir();
    dir.list(FOLDER)?.iter().try_for_each(|place| dir.remove(place).map(drop))
}

fn parse(place: &str) -> Option<(i64, AnswerName)> {
    let parts = Vec::from_iter(place.rsplit('/').next()?.split('-'));
    let [until, who, request, key] = parts[..] else { return None };
    let key = Some(key.to_owned()).filter(|key| !key.is_empty());
    Some((
        until.parse().ok()?,
        AnswerName { who: who.to_owned(), request: request.to_owned(), key },
    ))
}
