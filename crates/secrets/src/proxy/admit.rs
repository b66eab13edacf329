//! Takes a request's placeholders through the gate. Everything here blocks.

use std::sync::Arc;

use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::DenialKind;
use sovr_gate::approval::Gated;
use sovr_gate::audit::Event;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::carried::{Carried, Fit};
use super::checks::{check, may_be_form, method_of, particulars};
use super::exposure::MAX_VALUES;
use super::{Placeholders, ProxyClient};
use crate::credential::{Credential, Head, PAYLOAD_HASH};
use crate::evaluate::decide;
use crate::grants::GrantedValue;
use crate::sources::Sources;
use crate::url_rule::{Position, ValueRef};
use crate::vault::StoreTx;
use crate::{Access, Caller, Grant, Item, Request, UrlRule, Vault, Want, denied};

pub(super) struct Admission {
    pub vault: Arc<Vault>,
    pub caller: Caller,
    pub client: Arc<ProxyClient>,
    pub carried: Carried,
    /// Whether a request without a secret needs no grant.
    pub is_open: bool,
}

pub(super) struct Admitted {
    /// Each with the position that the client used in place of the grant's, if it did.
    uses: Vec<(Access, Option<Position>)>,
    /// Every secret that is granted for the site, since a reply may hold one that an earlier request sent.
    pub sources: Sources,
    /// Whether it goes on under a grant.
    pub is_granted: bool,
    /// For a request without a secret, the grant that opens its private address.
    opened_by: Option<(Arc<Vault>, Caller, Grant)>,
}

/// A grant for the request's site, on one item.
struct Offer {
    grant: Grant,
    item: Item,
    values: Vec<GrantedValue>,
}

/// One secret that the request wants.
struct Use {
    request: Request,
    instead: Option<Position>,
    /// For the owner.
    described: String,
    /// The grant that would allow it, and whether another method would be judged otherwise.
    allowing: Option<(Grant, bool)>,
}

impl Admission {
    /// `None` if the body is needed, and has not been read.
    pub fn decide(&self, head: &Head, body: Option<&[u8]>) -> Result<Option<Admitted>> {
        let mut sources = Sources::sparing_settings();
        let (offers, mut uses) = self.vault.read(|store| {
            let offers = self.offers(store, head, &mut sources)?;
            let uses = self.uses(store, &offers, head)?;
            Ok((offers, uses))
        })?;
        if uses.is_empty() {
            return self.without_secret(&offers, head, sources).map(Some);
        }
        if self.carried.is_presigned() {
            let denial = denied(
                "A presigned URL is signed by its maker, who has only a placeholder.",
                "Send the request itself with the SDK.",
            );
            return Err(self.refuse(head, denial, None));
        }
        let allowing = Option::<Vec<_>>::from_iter(uses.iter().map(|it| it.allowing.as_ref()));
        // If any use is not allowed, the gate refuses them all, and says why.
        let allowing = allowing.unwrap_or_default();
        for (grant, limits_methods) in &allowing {
            let Some(rule) = grant.url_rule() else { continue };
            let may_override = *limits_methods && may_be_form(head);
            let is_signed = rule.aws().is_some() && !head.headers.contains_key(PAYLOAD_HASH);
            if body.is_none() && (grant.ask || may_override || is_signed) {
                return Ok(None);
            }
            check(head, body.filter(|_| may_override), rule)
                .map_err(|it| self.refuse(head, it, Some(DenialKind::Secrets)))?;
        }
        // Should a grant have come to ask meanwhile, no approval fits a request that was not read.
        let particulars = match body.filter(|_| allowing.iter().any(|(grant, _)| grant.ask)) {
            // The approval names one secret. No header has such a name, so these lines cannot be forged.
            Some(body) if uses.len() > 1 => {
                let mut sent = Vec::from_iter(
                    uses.iter().map(|it| format!("(sovr) sends {}\n", it.described)),
                );
                sent.sort();
                [sent.concat().into_bytes(), particulars(head, body)].concat()
            }
            Some(body) => particulars(head, body),
            None => Placeholders::random()?.into_bytes(),
        };
        uses.iter_mut().for_each(|it| it.request.particulars.clone_from(&particulars));
        let (requests, instead): (Vec<_>, Vec<_>) =
            uses.into_iter().map(|it| (it.request, it.instead)).unzip();
        let accesses = match self.vault.access_all(&self.caller, &requests)? {
            Gated::Done(accesses) => accesses,
            Gated::NeedsApproval(pending) => return Err(pending.required_of_a_program()),
        };
        accesses.iter().try_for_each(|access| access.add_to(&mut sources))?;
        // A freeze of the home does not wait for the caller's gate.
        self.vault.gate.ensure_not_frozen()?;
        let uses = accesses.into_iter().zip(instead).collect();
        Ok(Some(Admitted { uses, sources, is_granted: true, opened_by: None }))
    }

    fn offers(
        &self,
        store: &StoreTx,
        head: &Head,
        sources: &mut Sources,
    ) -> StoreResult<Vec<Offer>> {
        let (mut offers, mut plain) = (Vec::new(), None);
        for grant in store.grants_to(&self.caller.who, Some(&head.url))? {
            for item in store.items_granted_by(vec![grant.clone()])?.into_iter().take(MAX_VALUES) {
                let Ok(values) = store.check_values(&grant, &item, None) else { continue };
                for value in &values {
                    let content = store.content(&value.item)?;
                    if !store.is_plain(&value.item, &content, &mut plain)? {
                        let is_id = grant.url_rule().is_some_and(|rule| rule.is_id(&value.value));
                        content.add_to(sources, &value.field, is_id)?;
                    }
                }
                self.vault.tokens.add_to(sources, &grant.id, &item.id);
                offers.push(Offer { grant: grant.clone(), item, values });
            }
        }
        Ok(offers)
    }

    /// Enough to account for every spot, or else to have the gate refuse one.
    fn uses(&self, store: &StoreTx, offers: &[Offer], head: &Head) -> StoreResult<Vec<Use>> {
        let (who, known) = (&self.caller.who, &self.client.placeholders);
        let fits = Vec::from_iter(offers.iter().filter_map(|it| Some((it, self.fit(it, head)?))));
        let (mut uses, mut filled) = (Vec::new(), Vec::new());
        for (at, spot) in self.carried.0.iter().enumerate() {
            if filled.contains(&at) {
                continue;
            }
            let fitting = || fits.iter().filter(|(_, fit)| fit.spots.contains(&at));
            let item = match fitting().next() {
                Some((offer, _)) => offer.item.id.clone(),
                None => spot.exposed(known).map(|it| it.item_id.clone()).unwrap_or_default(),
            };
            let among = fitting().map(|(offer, _)| offer.grant.id.clone()).collect();
            let mut wanted = Use {
                request: request(head, item, among),
                instead: None,
                described: String::new(),
                allowing: None,
            };
            // An id may go with several secrets.
            for item in fitting().map(|(offer, _)| &offer.item) {
                let grants = store.grants_on(who, item)?;
                let Ok(grant) = decide(&grants, who, item, &wanted.request, clock::now()) else {
                    continue;
                };
                let chosen =
                    fitting().find(|(it, _)| it.grant.id == grant.id && it.item.id == item.id);
                let Some((_, fit)) = chosen else { continue };
                filled.extend(&fit.spots);
                let mut asking = grants.iter().filter(|it| it.ask).filter_map(Grant::url_rule);
                let limits_methods = asking.any(|rule| rule.loosely_covers(&head.url))
                    || grant.url_rule().is_some_and(UrlRule::limits_methods);
                let request = request(head, item.id.clone(), vec![grant.id.clone()]);
                wanted = Use {
                    request,
                    instead: fit.instead.clone(),
                    described: format!("{} under the grant {}", quoted(&item.label), grant.id),
                    allowing: Some((grant, limits_methods)),
                };
                break;
            }
            uses.push(wanted);
        }
        Ok(uses)
    }

    fn fit(&self, Offer { grant, values, .. }: &Offer, head: &Head) -> Option<Fit> {
        let shown = |value: &ValueRef| {
            let stored = values.iter().find(|it| it.value == *value)?;
            self.client.placeholders.text_of(&stored.item.id, &stored.field)
        };
        Some(self.carried.fit(grant.url_rule()?, &head.url, &shown))
    }

    /// A private address is open only as far as a grant names it.
    fn without_secret(&self, offers: &[Offer], head: &Head, sources: Sources) -> Result<Admitted> {
        if self.is_open {
            return Ok(Admitted { uses: Vec::new(), sources, is_granted: false, opened_by: None });
        }
        let admits = |rule: &&UrlRule| rule.admits(method_of(head), &head.url).is_ok();
        let mut live = offers.iter().map(|it| &it.grant).filter(|it| it.is_live(clock::now()));
        let Some((grant, rule)) = live.find_map(|it| Some((it, it.url_rule().filter(admits)?)))
        else {
            let whole_port = if self.client.network.is_unjailed {
                ""
            } else {
                ", or `sovr run --allow-port PORT`"
            };
            let hint = format!(
                "Only the owner can allow it: `sovr secret grant LABEL --url PREFIX`{whole_port}."
            );
            return Err(self.refuse(
                head,
                denied("This address is private, and no grant covers this URL and method.", hint),
                None,
            ));
        };
        check(head, None, rule).map_err(|denial| self.refuse(head, denial, None))?;
        let opened_by = Some((self.vault.clone(), self.caller.clone(), grant.clone()));
        Ok(Admitted { uses: Vec::new(), sources, is_granted: true, opened_by })
    }

    /// Logs a refusal that no grant has a part in.
    fn refuse(&self, head: &Head, denial: Error, counted: Option<DenialKind>) -> Error {
        let event = Event::new("access.fetch")
            .with("agentId", self.caller.who.as_str())
            .with("surface", self.caller.surface)
            .with("use", want(head).outline(None))
            .with("result", "denied");
        self.vault.copy_to_home(&self.caller, event.clone().because(&denial));
        let (Ok(error) | Err(error)) =
            self.caller.gate.commit(|commit| commit.deny(Some(event), counted, denial));
        error
    }
}

impl Admitted {
    pub fn has_secret(&self) -> bool {
        !self.uses.is_empty()
    }

    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.uses.iter().map(|(access, _)| access)
    }

    pub fn rules(&self) -> impl Iterator<Item = &UrlRule> {
        let opening = self.opened_by.iter().map(|(.., grant)| grant);
        self.accesses().map(|access| &access.grant).chain(opening).filter_map(Grant::url_rule)
    }

    /// Where the client has a value of its own, such as a user's token beside a project's key, that stays.
    pub fn credentials(&self, head: &Head) -> Vec<Credential<'_>> {
        let mut all = Vec::new();
        for (access, instead) in &self.uses {
            let (grant, own) =
                (&access.grant, access.grant.url_rule().map_or(&[][..], UrlRule::positions));
            let positions = instead.as_ref().map_or(own, std::slice::from_ref).iter();
            let open = positions.filter(|it| it.values().is_empty() || !head.has_filled(it));
            all.extend(open.map(|position| Credential { access, grant, position }));
        }
        all
    }

    pub fn ensure_still_allowed(&self) -> Result<()> {
        self.accesses().try_for_each(Access::ensure_still_allowed)?;
        self.opened_by
            .iter()
            .try_for_each(|(vault, caller, grant)| vault.ensure_still_grants(caller, [&grant.id]))
    }
}

fn want(head: &Head) -> Want {
    Want::Fetch { method: method_of(head).to_owned(), url: head.url.clone() }
}

fn request(head: &Head, item: String, among: Vec<String>) -> Request {
    Request {
        item: Some(item),
        field: None,
        want: want(head),
        purpose: None,
        approval_id: None,
        particulars: Vec::new(),
        among: Some(among),
    }
}
