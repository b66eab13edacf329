//! Which values a run is told of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sovr_core::Result;
use sovr_home::clock;
use sovr_home::store::StoreResult;

use super::{Exposed, Placeholders};
use crate::grants::GrantedValue;
use crate::url_rule::{AwsSigning, ValueRef};
use crate::vault::StoreTx;
use crate::{Item, UrlRule, Vault, invalid, variable_of};

/// An environment has only so much room.
pub(super) const MAX_VALUES: usize = 1024;
const AWS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";

#[derive(Default, Serialize, Deserialize)]
pub struct Wanted {
    /// It must exist.
    pub profile: Option<String>,
    /// Items with these labels get a placeholder even without a grant.
    pub labels: Vec<String>,
}

/// By item and field.
struct Gathered<'a> {
    store: &'a StoreTx<'a>,
    values: BTreeMap<(String, String), Exposed>,
}

impl Vault {
    /// New placeholders for all that `who` may send, and the plain values. It blocks.
    pub fn placeholders(&self, who: &str, wanted: &Wanted) -> Result<Placeholders> {
        self.read(|store| {
            wanted.profile.iter().try_for_each(|name| store.profile(name).map(drop))?;
            let (mut all, mut signers) = (Gathered { store, values: BTreeMap::new() }, Vec::new());
            for grant in
                store.grants_to(who, None)?.into_iter().filter(|it| it.is_live(clock::now()))
            {
                let Some(rule) = grant.url_rule() else { continue };
                for item in store.items_granted_by(vec![grant.clone()])? {
                    // A whole profile may have items that no request can carry.
                    let Ok(values) = store.check_values(&grant, &item, None) else { continue };
                    values.iter().try_for_each(|value| all.add_granted(rule, value))?;
                    signers.extend(rule.aws().map(|signing| (item.label, signing.clone(), values)));
                }
            }
            let mut key_ids = Vec::new();
            for (_, signing, values) in &signers {
                key_ids.extend(
                    values.iter().filter(|it| signing.key_id.values().any(|id| *id == it.value)),
                );
            }
            for (item, value) in store.plain_values()? {
                // The proxy knows a signed request by the placeholder of its key's id.
                if !key_ids.iter().any(|it| it.item.id == item.id) {
                    let exposed = all.only_value(&item)?;
                    exposed
                        .into_iter()
                        .for_each(|it| (it.text, it.is_plain) = (value.clone(), true));
                }
            }
            for label in &wanted.labels {
                store
                    .items_called(label)?
                    .iter()
                    .try_for_each(|item| all.only_value(item).map(drop))?;
            }
            if let Some((_, signing, values)) =
                signers.iter().min_by_key(|(label, ..)| label != AWS_SECRET)
            {
                all.add_aws_names(signing, values)?;
            }
            Ok(all.finish())
        })
    }
}

impl Gathered<'_> {
    fn add_granted(
        &mut self,
        rule: &UrlRule,
        GrantedValue { value, item, field }: &GrantedValue,
    ) -> StoreResult<()> {
        let exposed = self.entry(item, field)?;
        exposed.prefixes.insert(rule.prefix().clone());
        exposed
            .token_urls
            .extend(rule.oauth().filter(|it| it.secret == *value).map(|it| it.token_url.clone()));
        if rule.git_password() == Some(value) {
            exposed.git_prefixes.extend([rule.prefix().clone(), rule.git_prefix()]);
        }
        Ok(())
    }

    /// AWS's clients read these names and no others.
    fn add_aws_names(&mut self, signing: &AwsSigning, values: &[GrantedValue]) -> StoreResult<()> {
        let key_id = signing.key_id.values().next().unwrap_or(&signing.secret);
        let names: [(_, Option<&ValueRef>); 3] = [
            ("AWS_ACCESS_KEY_ID", Some(key_id)),
            (AWS_SECRET, Some(&signing.secret)),
            ("AWS_SESSION_TOKEN", signing.session_token.as_ref()),
        ];
        for (name, wanted) in names {
            if let Some(GrantedValue { item, field, .. }) =
                values.iter().find(|it| Some(&it.value) == wanted)
            {
                let variables = &mut self.entry(item, field)?.variables;
                variables.retain(|it| it != name);
                variables.push(name.to_owned());
            }
        }
        Ok(())
    }

    fn only_value(&mut self, item: &Item) -> StoreResult<Option<&mut Exposed>> {
        match &self.store.content(item)?.text_fields().unwrap_or_default()[..] {
            [field] => self.entry(item, field).map(Some),
            _ => Ok(None),
        }
    }

    fn entry(&mut self, item: &Item, field: &str) -> StoreResult<&mut Exposed> {
        let key = (item.id.clone(), field.to_owned());
        if self.values.len() == MAX_VALUES && !self.values.contains_key(&key) {
            let message =
                format!("More than the limit of {MAX_VALUES} values are granted or plain.");
            return Err(
                invalid(message, "Grant secrets one by one, and not their whole profile.").into()
            );
        }
        let fields = self.store.content(item)?.text_fields()?.len();
        let new = Exposed {
            item_id: item.id.clone(),
            field: field.to_owned(),
            label: item.label.clone(),
            profile: self.store.profile(&item.profile_id)?.name,
            variables: Vec::from_iter(variable_of(&item.label, field, fields)),
            text: Placeholders::random()?,
            is_plain: false,
            prefixes: Default::default(),
            token_urls: Default::default(),
            git_prefixes: Default::default(),
        };
        Ok(self.values.entry(key).or_insert(new))
    }

    /// An item of which only one field is granted also has that under its bare label.
    fn finish(self) -> Placeholders {
        let mut all = Vec::from_iter(self.values.into_values());
        for of_one_item in all.chunk_by_mut(|one, other| one.item_id == other.item_id) {
            if let [only] = of_one_item {
                let bare =
                    variable_of(&only.label, "", 1).filter(|it| !only.variables.contains(it));
                only.variables.extend(bare);
            }
        }
        Placeholders { all, profile: String::new() }
    }
}
