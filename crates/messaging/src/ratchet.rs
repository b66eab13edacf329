//! The Double Ratchet, from vodozemac. Nothing here is cached: state is loaded, advanced and saved
//! within one transaction, or thrown away.

use serde::{Deserialize, Serialize};
use sovr_core::{Address, Error, Id, Result};
use sovr_keys::Zeroizing;
use vodozemac::olm::{Account, OlmMessage, Session, SessionConfig, SessionPickle};

use crate::Kind;
use crate::card::Prekeys;

/// Crossed starts and restarts leave several sessions in use for a while.
const MAX_SESSIONS: usize = 4;

/// The sessions with one peer. The first is the last that was started or that decrypted.
#[derive(Default)]
pub(crate) struct Ratchets(Vec<Session>);

/// The ratchet has no associated data, so the plaintext itself says whose it is.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub from: Address,
    pub to: Address,
    pub id: Id,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub ts: i64,
}

impl Ratchets {
    pub fn load(pickles: Vec<SessionPickle>) -> Self {
        Self(pickles.into_iter().map(Session::from_pickle).collect())
    }

    pub fn pickles(&self) -> Vec<SessionPickle> {
        self.0.iter().map(Session::pickle).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn start(&mut self, own: &Account, theirs: Prekeys) -> Result<()> {
        let session = own.create_outbound_session(
            SessionConfig::version_1(),
            theirs.identity,
            theirs.fallback,
        );
        self.prefer(session.map_err(unusable_keys)?);
        Ok(())
    }

    /// The text follows the header unescaped, so that its size on the wire is predictable.
    pub fn encrypt(&mut self, header: &Header, text: &str) -> Result<OlmMessage> {
        let header = serde_json::to_string(header).map_err(Error::internal)?;
        let session = self.0.first_mut().ok_or_else(|| Error::internal("no session"))?;
        session
            .encrypt(Zeroizing::new(format!("{header}\n{text}")).as_bytes())
            .map_err(unusable_keys)
    }

    pub fn decrypt(
        &mut self,
        own: &mut Account,
        theirs: Prekeys,
        message: &OlmMessage,
    ) -> Option<(Header, String)> {
        let mut sessions = self.0.iter_mut().enumerate();
        let opened = sessions.find_map(|(at, session)| Some((at, session.decrypt(message).ok()?)));
        let (session, plaintext) = match (opened, message) {
            (Some((at, plaintext)), _) => (self.0.remove(at), plaintext),
            // A start that is known, and did not open above, is a replay.
            (None, OlmMessage::PreKey(start))
                if self.0.iter().all(|known| known.session_id() != start.session_id()) =>
            {
                let made = own
                    .create_inbound_session(SessionConfig::version_1(), theirs.identity, start)
                    .ok()?;
                (made.session, made.plaintext)
            }
            (None, _) => return None,
        };
        self.prefer(session);
        let plaintext = Zeroizing::new(plaintext);
        let (header, text) = str::from_utf8(&plaintext).ok()?.split_once('\n')?;
        Some((serde_json::from_str(header).ok()?, text.to_owned()))
    }

    fn prefer(&mut self, session: Session) {
        self.0.insert(0, session);
        self.0.truncate(MAX_SESSIONS);
    }
}

pub(crate) fn new_account() -> Result<(Account, Prekeys)> {
    let mut account = Account::new();
    account.generate_fallback_key();
    let fallback = account.fallback_key().into_values().next();
    let fallback = fallback.ok_or_else(|| Error::internal("no fallback key"))?;
    let prekeys = Prekeys { identity: account.curve25519_key(), fallback };
    Ok((account, prekeys))
}

fn unusable_keys(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("The peer's keys are unusable: {cause}."), "Ask it for a new card.")
}
