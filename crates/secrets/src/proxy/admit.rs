//! Takes a request's placeholders through the gate. Everything here blocks.

use std::sync::Arc;

use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use memchr::memmem;
use sovr_core::text::quoted;
use sovr_core::{Error, Result};
use sovr_gate::approval::Gated;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::carried::{Carried, Fit};
use super::exposure::MAX_VALUES;
use super::{Placeholders, ProxyClient, only_with_archives};
use crate::credential::{Credential, Head, PAYLOAD_HASH, check_aws_request};
use crate::evaluate::decide;
use crate::fetch::{DIVERTING_HEADERS, is_among, overrides_method};
use crate::grants::GrantedValue;
use crate::sources::Sources;
use crate::url_rule::{Position, ValueRef};
use crate::vault::StoreTx;
use crate::{Access, Caller, Grant, Item, Request, UrlRule, Vault, Want, denied};

/// Clients fill these anew when they send the same request again, so no approval is bound to them.
const CHANGING_HEADERS: [&str; 24] = [
    "accept-encoding",
    "amz-sdk-",
    "b3",
    "baggage",
    "connection",
    "content-length",
    "date",
    "expect",
    "host",
    "idempotency-key",
    "request-id",
    "sec-websocket-key",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "transfer-encoding",
    "user-agent",
    "x-amz-date",
    "x-amzn-trace-id",
    "x-b3-",
    "x-datadog-",
    "x-request-id",
    "x-stainless-",
    "x-stripe-client-",
];
/// Takes the place of a multipart body's random boundary.
const BOUNDARY: &str = "{boundary}";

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
    opened_by: Option<(Arc<Vault>, Caller, String)>,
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
    /// The grant that would allow it, and whether any grant of the item limits methods.
    allowing: Option<(Grant, bool)>,
}

impl Admission {
    /// `None` if the body is needed, and has not been read.
    pub fn decide(&self, head: &Head, body: Option<&[u8]>) -> Result<Option<Admitted>> {
        let mut sources = Sources::default();
        let (offers, mut uses) = self.vault.read(|store| {
            let offers = self.offers(store, head, &mut sources)?;
            let uses = self.uses(store, &offers, head)?;
            Ok((offers, uses))
        })?;
        if uses.is_empty() {
            return self.without_secret(&offers, head, sources).map(Some);
        }
        let allowing = Option::<Vec<_>>::from_iter(uses.iter().map(|it| it.allowing.as_ref()));
        // If any use is not allowed, the gate refuses them all, and says why.
        let allowing = allowing.unwrap_or_default();
        for (grant, limits_methods) in &allowing {
            let Some(rule) = grant.url_rule() else { continue };
            let may_override = *limits_methods && head.method == Method::POST && may_be_form(head);
            let is_signed = rule.aws().is_some() && !head.headers.contains_key(PAYLOAD_HASH);
            if body.is_none() && (grant.ask || may_override || is_signed) {
                return Ok(None);
            }
            check(head, body.filter(|_| may_override), rule)?;
        }
        // Should a grant have come to ask meanwhile, no approval fits a request that was not read.
        let particulars = match body.filter(|_| allowing.iter().any(|(grant, _)| grant.ask)) {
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
                        content.add_to(sources)?;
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
            let mut wanted =
                Use { request: request(head, item, among), instead: None, allowing: None };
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
                let limits_methods = grants.iter().any(|it| it.ask)
                    || grant.url_rule().is_some_and(UrlRule::limits_methods);
                let request = request(head, item.id.clone(), vec![grant.id.clone()]);
                wanted = Use {
                    request,
                    instead: fit.instead.clone(),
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
        let admits = |rule: &UrlRule| rule.admits(head.method.as_str(), &head.url).is_ok();
        let mut live = offers.iter().map(|it| &it.grant).filter(|it| it.is_live(clock::now()));
        let grant = live.find(|it| it.url_rule().is_some_and(admits)).ok_or_else(|| {
            denied(
                "This address is private, and no grant covers this URL and method.",
                "Only the owner can allow it: `sovr secret grant LABEL --url PREFIX`, or \
                 `sovr run --allow-port PORT` for all of a port.",
            )
        })?;
        ensure_not_diverted(head)?;
        let opened_by = Some((self.vault.clone(), self.caller.clone(), grant.id.clone()));
        Ok(Admitted { uses: Vec::new(), sources, is_granted: true, opened_by })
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
        self.accesses().filter_map(|access| access.grant.url_rule())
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
            .try_for_each(|(vault, caller, grant)| vault.ensure_still_grants(caller, [grant]))
    }
}

fn request(head: &Head, item: String, among: Vec<String>) -> Request {
    Request {
        item: Some(item),
        field: None,
        want: Want::Fetch { method: head.method.to_string(), url: head.url.clone() },
        purpose: None,
        approval_id: None,
        particulars: Vec::new(),
        among: Some(among),
    }
}

/// Refuses what could lead past the grant, or split a reply. `form` is a body that could name another method.
fn check(head: &Head, form: Option<&[u8]>, rule: &UrlRule) -> Result<()> {
    ensure_not_diverted(head)?;
    if !rule.passes_archives()
        && head.headers.keys().any(|it| is_among(&["range", "request-range"], it.as_str()))
    {
        return Err(only_with_archives("A range of a reply"));
    }
    if form.is_some_and(|form| overrides_method(&String::from_utf8_lossy(form))) {
        let message =
            "The body has a field _method, which a server could take for the real method.";
        return Err(denied(message, "Leave it out, and use that method itself."));
    }
    rule.aws().map_or(Ok(()), |_| check_aws_request(head, rule.prefix()))
}

fn ensure_not_diverted(head: &Head) -> Result<(), Error> {
    // `Host` is set from the URL.
    let diverts = |name: &&str| *name != "host" && is_among(&DIVERTING_HEADERS, name);
    let Some(name) = head.headers.keys().map(|name| name.as_str()).find(diverts) else {
        return Ok(());
    };
    let message = format!(
        "The header {} could send the request somewhere that the grant does not cover.",
        quoted(name)
    );
    Err(denied(message, "Leave it out."))
}

fn may_be_form(head: &Head) -> bool {
    let stated = head.headers.get(CONTENT_TYPE).map(|it| it.as_bytes().to_ascii_lowercase());
    let has = |stated: &[u8], word: &str| memmem::find(stated, word.as_bytes()).is_some();
    stated.is_none_or(|it| {
        it.is_empty() || ["form", "multipart", "json"].iter().any(|word| has(&it, word))
    })
}

/// The same for a request that its client sends again.
fn particulars(head: &Head, body: &[u8]) -> Vec<u8> {
    let all = head.particulars(|name| !is_among(&CHANGING_HEADERS, name), body);
    let stated = head.headers.get(CONTENT_TYPE).map(HeaderValue::to_str).and_then(|it| it.ok());
    let boundary = stated.and_then(|it| it.strip_prefix("multipart/form-data; boundary="));
    let is_random = |it: &&str| it.len() >= 16 && memmem::find(&all, BOUNDARY.as_bytes()).is_none();
    let Some(boundary) = boundary.filter(is_random) else { return all };
    // Only where it is a boundary, so that the owner reads the rest as it is sent.
    let is_boundary =
        |at: &usize| [&b"\n--"[..], b"; boundary="].iter().any(|it| all[..*at].ends_with(it));
    let (mut same, mut done) = (Vec::with_capacity(all.len()), 0);
    for at in memmem::find_iter(&all, boundary).filter(is_boundary) {
        same.extend([&all[done..at], BOUNDARY.as_bytes()].concat());
        done = at + boundary.len();
    }
    same.extend(&all[done..]);
    same
}
