//! The files in `pending-approvals/`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sovr_core::{Amount, Code, Error, Id, MINUTE_MS, Moment, Result, Scope};
use sovr_keys::{OwnerKey, OwnerSignature};

use crate::{Commit, Sealed, SecretUse, Transfer};

pub const FOLDER: &str = "pending-approvals";
const LIFETIME_MS: i64 = 15 * MINUTE_MS;
/// How long a closed record stays, to explain itself. The audit log keeps it for good.
const KEPT_MS: i64 = 60 * MINUTE_MS;
const FORM: &str = "approval";
const REPAIR: &str = "It approves nothing. Ask for a new approval.";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: Id,
    #[serde(rename = "identity")]
    pub scope: Scope,
    #[serde(flatten)]
    pub subject: Subject,
    pub created: Moment,
    pub status: Status,
    /// How the owner last answered: `cli`, `console` or `form`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// Whether it was denied after it had been approved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// The digest of the idempotency key that asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(default)]
    pub(super) form: FormState,
    /// Kept only while it is approved and unused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<OwnerSignature>,
    /// A copy of the subject's sealed part, so that the owner's passphrase is enough to decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) for_owner: Option<String>,
}

/// What is asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Subject {
    /// `fee` is the quote when it was asked for.
    Payment {
        transfer: Transfer,
        fee: Amount,
        fee_ceiling: Amount,
    },
    Secret {
        secret: SecretUse,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Approved,
    Used,
    Denied,
    Expired,
    Void,
}

/// A record gets one form, and that form one answer.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum FormState {
    #[default]
    Unsent,
    /// With the SHA-256 of the state that an answer must carry.
    Sent(String),
    Answered(String),
}

impl Subject {
    pub(super) fn sealed(&self) -> Option<&Sealed> {
        match self {
            Self::Payment { transfer, .. } => transfer.purchase.as_ref()?.sealed.as_deref(),
            Self::Secret { secret } => secret.sealed.as_ref(),
        }
    }

    /// The highest fee that it covers, if it is for this transfer.
    pub(crate) fn ceiling_for(&self, wanted: &Transfer) -> Option<Amount> {
        match self {
            Self::Payment { transfer, fee_ceiling, .. } if transfer == wanted => Some(*fee_ceiling),
            _ => None,
        }
    }
}

impl Approval {
    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Pending | Status::Approved)
    }

    pub fn expires_at(&self) -> i64 {
        self.created.wall.saturating_add(LIFETIME_MS)
    }

    /// Changes whenever what it would permit does, so that an answer can name what was shown.
    pub fn fingerprint(&self) -> Result<String> {
        let claims = (self.id, &self.scope, &self.subject, self.created);
        Ok(hex::encode(Sha256::digest(serde_json::to_vec(&claims).map_err(Error::internal)?)))
    }

    pub fn sign(&mut self, key: &OwnerKey) -> Result<()> {
        self.signature = Some(key.sign(FORM, &self.fingerprint()?)?);
        Ok(())
    }

    pub(super) fn new(commit: &Commit, subject: Subject, key: Option<&str>) -> Result<Self> {
        let for_owner = match subject.sealed() {
            Some(sealed) => commit.dir().home().owner()?.map(|owner| sealed.copy_for(owner)),
            None => None,
        };
        Ok(Self {
            for_owner: for_owner.transpose()?.flatten(),
            id: sovr_keys::random_id()?,
            scope: commit.dir().scope().clone(),
            subject,
            created: commit.now,
            status: Status::Pending,
            route: None,
            withdrawn: false,
            key: key.map(str::to_owned),
            form: FormState::Unsent,
            signature: None,
        })
    }
}

impl Commit<'_> {
    /// One record. If its time is up, that is written down, so no clock change revives it.
    pub fn approval(&mut self, id: Id) -> Result<Option<Approval>> {
        let name = name_of(id);
        let Some(mut approval) = self.dir().read_json::<Approval>(&name, REPAIR)? else {
            return Ok(None);
        };
        if approval.id != id || approval.scope != *self.dir().scope() {
            return Err(Error::corrupt(
                format!("{} belongs elsewhere.", self.dir().place(&name)),
                REPAIR,
            ));
        }
        if approval.status == Status::Approved && !self.is_validly_approved(&approval)? {
            approval.status = Status::Pending;
        }
        if approval.is_open() && approval.created.possibly_passed(LIFETIME_MS, self.now) {
            approval.status = Status::Expired;
            self.save_approval(&approval)?;
        }
        Ok(Some(approval))
    }

    /// Every readable record, oldest first.
    pub fn approvals(&mut self) -> Result<Vec<Approval>> {
        let mut approvals = Vec::new();
        for name in self.dir().list(FOLDER)? {
            let Some(id) =
                Path::new(&name).file_stem().and_then(|stem| stem.to_str()?.parse().ok())
            else {
                continue;
            };
            match self.approval(id) {
                Ok(Some(old)) if old.created.surely_passed(KEPT_MS, self.now) => {
                    self.dir().remove(&name)?;
                }
                Ok(found) => approvals.extend(found),
                // A record that a lost connection hid must not escape being voided.
                Err(error)
                    if error.code == Code::Unavailable && self.dir().database().is_some() =>
                {
                    return Err(error);
                }
                Err(error) => tracing::warn!("{error}"),
            }
        }
        approvals.sort_by_key(|approval| approval.created.wall);
        Ok(approvals)
    }

    /// The ledger decides whether one was used: a crash may have kept that from its file.
    pub fn true_status(&mut self, approval: &Approval) -> Status {
        let may_be_used =
            matches!(approval.status, Status::Approved | Status::Expired | Status::Void);
        let is_paid = may_be_used
            && self
                .ledger()
                .is_ok_and(|it| it.payments().any(|paid| paid.approval == Some(approval.id)));
        if is_paid { Status::Used } else { approval.status }
    }

    pub(crate) fn save_approval(&mut self, approval: &Approval) -> Result<()> {
        let signature = approval.signature.clone().filter(|_| approval.status == Status::Approved);
        self.dir().write_json(&name_of(approval.id), &Approval { signature, ..approval.clone() })
    }

    /// Where the signed policy lets forms approve, a signature would prove no more than a file does.
    fn is_validly_approved(&self, approval: &Approval) -> Result<bool> {
        let Some(owner) = self.dir().home().owner()? else { return Ok(true) };
        let fingerprint = approval.fingerprint()?;
        Ok(approval.signature.as_ref().is_some_and(|it| owner.has_signed(FORM, &fingerprint, it))
            || self.policy().is_ok_and(|policy| policy.approval_prompt))
    }
}

fn name_of(id: Id) -> String {
    format!("{FOLDER}/{id}.json")
}
