//! Commands that get a secret, in a variable or as a file.

mod authorise;
mod job;
mod lease;
mod mounts;
mod outputs;
mod place;
mod process;
mod watchdog;
mod wire;

use std::sync::Arc;

use serde_json::json;
use sovr_core::Result;
use sovr_core::text::printable;
use sovr_gate::Gate;
use sovr_gate::approval::Gated;
use sovr_home::{Home, blocking};

use self::authorise::{authorise, has_one_text, refer_to_delivery};
use self::job::Job;
pub(crate) use self::lease::SecretLease;
use self::mounts::{Mounts, file_name};
pub use self::outputs::{OutputPage, OutputPortion, Outputs};
pub use self::place::Place;
pub use self::wire::{MountRequest, Mounted, Ran, Released, RunRequest};
use crate::{Caller, Delivered, Request, Source, Vault, Want, check_variable, denied, invalid};

/// The caller that owns the values which a broker delivers. A server has only one such caller.
const BROKERED: &str = "";

/// One server's commands and mounted files. Clones share them.
#[derive(Clone)]
pub struct Runner {
    mounts: Arc<Mounts>,
    pub outputs: Arc<Outputs>,
    /// The home's, for values that a broker delivers.
    gate: Gate,
    place: Arc<Place>,
}

impl Runner {
    /// Removes the files that dead servers left.
    pub fn start(home: &Home, place: Place) -> Self {
        let (mounts, gate) = (Mounts::open(home), Gate::new(home.dir()));
        Self { mounts, outputs: Arc::default(), gate, place: place.into() }
    }

    pub fn is_jailed(&self) -> bool {
        matches!(*self.place, Place::Jail(_))
    }

    /// A freeze of this home holds even where the vault is another's.
    pub fn ensure_not_frozen(&self) -> Result<()> {
        self.gate.ensure_not_frozen()
    }

    pub async fn run(
        &self,
        vault: &Vault,
        caller: &Caller,
        request: RunRequest,
    ) -> Result<Gated<Ran>> {
        request.source()?;
        let files = self.mounts.named_in(&caller.who, &request.args)?;
        let (vault, caller) = (vault.clone(), caller.clone());
        Ok(match blocking(move || authorise(&vault, &caller, request, files)).await? {
            Gated::Done(job) => Gated::Done(job.run(self.place.clone()).await?),
            Gated::NeedsApproval(pending) => Gated::NeedsApproval(pending),
        })
    }

    pub async fn mount(
        &self,
        vault: &Vault,
        caller: &Caller,
        request: MountRequest,
    ) -> Result<Gated<Mounted>> {
        let name = file_name(request.filename.as_deref())?;
        self.mounts.ensure_room(&caller.who)?;
        let asked = Request {
            item: Some(request.item_id.clone()),
            field: request.field,
            want: Want::Mount,
            purpose: request.purpose,
            approval_id: request.approval_id.map(|id| id.parse()).transpose()?,
            particulars: name.into(),
            among: None,
        };
        let (vault, asker) = (vault.clone(), caller.clone());
        let access = blocking(move || {
            if request.or_deliver {
                refer_to_delivery(&vault, &asker, &asked)?;
            }
            vault.access(&asker, asked)
        });
        Ok(match access.await? {
            Gated::Done(access) => Gated::Done(
                self.mounts.add(&caller.who, name, SecretLease::Granted(access.into())).await?,
            ),
            Gated::NeedsApproval(pending) => Gated::NeedsApproval(pending),
        })
    }

    pub async fn release(&self, who: &str, mount_id: &str) -> Released {
        if self.mounts.holds(who, mount_id) {
            self.mounts.remove(mount_id, "released").await;
        }
        Released { released: true, mount_id: printable(mount_id, 64) }
    }

    /// Removes every file.
    pub async fn shutdown(&self) {
        self.mounts.remove_all().await;
    }

    /// Runs any command here, with values that a broker has delivered for that.
    pub async fn run_delivered(&self, request: RunRequest, values: Vec<Delivered>) -> Result<Ran> {
        let files = self.mounts.named_in(BROKERED, &request.args)?;
        let whole_profile = matches!(request.source()?, Source::Profile(_));
        let field = request.field.clone().filter(|_| !whole_profile);
        let mut secrets = Vec::new();
        for value in values {
            if !whole_profile || has_one_text(&value.content) {
                let lease =
                    SecretLease::delivered(&self.gate, value, field.clone(), &request.want())
                        .await?;
                secrets.push(Arc::new(lease));
            }
        }
        // A command runs only by some item's grant.
        if secrets.is_empty() {
            return Err(denied(
                "The broker delivered no item with exactly one text field.",
                "Name one item as itemId.",
            ));
        }
        Job { request, secrets, files }.run(self.place.clone()).await
    }

    pub async fn mount_delivered(
        &self,
        request: MountRequest,
        delivered: Delivered,
    ) -> Result<Mounted> {
        let name = file_name(request.filename.as_deref())?;
        let lease =
            SecretLease::delivered(&self.gate, delivered, request.field, &Want::Mount).await?;
        self.mounts.add(BROKERED, name, lease).await
    }

    /// Whether these arguments name files that [`Self::mount_delivered`] made, and no others.
    pub fn passes_delivered(&self, args: &[String]) -> bool {
        self.mounts.named_in(BROKERED, args).is_ok_and(|files| !files.is_empty())
    }

    /// `None` unless [`Self::mount_delivered`] made it.
    pub async fn release_delivered(&self, mount_id: &str) -> Option<Released> {
        if self.mounts.holds(BROKERED, mount_id) {
            Some(self.release(BROKERED, mount_id).await)
        } else {
            None
        }
    }
}

impl RunRequest {
    /// Which secrets it asks for, if it is well formed.
    pub fn source(&self) -> Result<Source<'_>> {
        if self.command.is_empty()
            || self.args.iter().chain([&self.command]).any(|word| word.contains('\0'))
        {
            let hint = "Name a program, and put its arguments in args.";
            return Err(invalid("The command is empty, or holds a zero byte.", hint));
        }
        OutputPortion::new(self.max_bytes)?;
        match (&self.item_id, &self.profile_id) {
            (Some(item), None) => {
                self.env_var_name.as_deref().map(check_variable).transpose()?;
                Ok(Source::Item(item))
            }
            (None, Some(profile)) => Ok(Source::Profile(profile)),
            _ => Err(invalid("Exactly one of itemId and profileId is needed.", "See list_items.")),
        }
    }

    fn want(&self) -> Want {
        Want::Run { command: self.command.clone(), args: self.args.clone() }
    }

    fn access_to(&self, item: &str) -> Result<Request> {
        Ok(Request {
            item: Some(item.to_owned()),
            field: self.field.clone().filter(|_| self.profile_id.is_none()),
            want: self.want(),
            purpose: self.purpose.clone(),
            approval_id: self.approval_id.as_ref().map(|id| id.parse()).transpose()?,
            particulars: json!([self.env_var_name, self.profile_id]).to_string().into(),
            among: None,
        })
    }
}
