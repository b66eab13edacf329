//! A URL grant as an owner writes it. No error quotes a header or a URL, into which an owner may have
//! pasted the secret itself.

use serde::Deserialize;
use sovr_core::text::quoted;
use sovr_core::{Error, Result, url_prefix};
use url::Url;

use super::position::{AUTHORIZATION, AwsSigning, ClientCredentials};
use super::template::Names;
use super::{METHODS, PATH_GAP, Position, Template, UrlRule, ValueRef, WHOLE_URL};
use crate::invalid;

/// These frame a request, and never reach a server's own code as they were set.
const NO_CARRIERS: [&str; 10] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// The usual names of an item's fields.
const PASSWORD: &[&str] = &["password"];
const CLIENT_ID: &[&str] = &["client_id", "clientId", "key_id"];
const CLIENT_SECRET: &[&str] = &["client_secret", "clientSecret", "key_secret"];
const KEY_ID: &[&str] = &["access_key_id", "aws_access_key_id", "AccessKeyId", "key_id"];
const SECRET_KEY: &[&str] =
    &["secret_access_key", "aws_secret_access_key", "SecretAccessKey", "key_secret"];
const SESSION_TOKEN: &[&str] = &["session_token", "aws_session_token", "SessionToken"];
/// AWS services that sign under another name than their hosts have.
const SIGNING_NAMES: [(&str, &str); 3] =
    [("bedrock-runtime", "bedrock"), ("email", "ses"), ("bedrock-agent-runtime", "bedrock")];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct UrlSpec {
    pub url: String,
    /// None stands for all.
    pub methods: Vec<String>,
    pub headers: Vec<String>,
    pub query: Vec<String>,
    pub basic: Option<String>,
    /// The token URL.
    pub oauth: Option<String>,
    pub client_id: Option<String>,
    pub scope: Option<String>,
    pub audience: Option<String>,
    /// `REGION/SERVICE`, or empty where the host says them.
    pub sigv4: Option<String>,
    pub key_id: Option<String>,
    pub archives: bool,
}

/// The item that is granted.
pub(crate) struct Subject<'a> {
    pub label: &'a str,
    /// Whether the grant names one of its fields.
    pub has_field: bool,
    pub names: Names<'a>,
}

impl UrlSpec {
    /// The rule for a secret that has one value, and no others beside it.
    pub fn to_rule(&self) -> Result<UrlRule> {
        self.to_rule_for(&Subject { label: "", has_field: false, names: &|_| None })
    }

    pub(crate) fn to_rule_for(&self, subject: &Subject) -> Result<UrlRule> {
        let (prefix, query) = self.url.trim().split_once('?').unwrap_or((&self.url, ""));
        if prefix.split('/').take(3).any(|start| start.contains('{')) {
            return Err(invalid(
                "A secret cannot go into a URL's host or login.",
                "For a login, use --basic.",
            ));
        }
        let prefix = parse_url(prefix)?;
        let mut positions = Vec::from_iter(in_path(&prefix)?);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            positions.push(subject.in_query(name, value)?);
        }
        for name in &self.query {
            let (name, value) = name.split_once('=').unwrap_or((name, "{}"));
            positions.push(subject.in_query(name, value)?);
        }
        for header in &self.headers {
            positions.push(subject.in_header(header)?);
        }
        positions.extend(self.basic.as_deref().map(|user| subject.basic(user)).transpose()?);
        positions.extend(self.client_credentials(subject)?.map(Position::OAuth));
        positions.extend(self.aws_signing(&prefix, subject)?.map(Position::SigV4));
        if positions.is_empty() {
            positions.push(Position::authorization("Bearer"));
        }
        check(&positions)?;
        Ok(UrlRule { prefix, methods: self.methods()?, positions, archives: self.archives })
    }

    fn methods(&self) -> Result<Vec<String>> {
        let named = self.methods.iter().flat_map(|list| list.split(','));
        let named = Vec::from_iter(named.map(|method| method.trim().to_ascii_uppercase()));
        if let Some(unknown) = named.iter().find(|method| !METHODS.contains(&method.as_str())) {
            return Err(invalid(
                format!("{} cannot be granted.", quoted(unknown)),
                format!("Use any of: {}.", METHODS.join(", ")),
            ));
        }
        let all = METHODS.map(str::to_owned).into_iter();
        Ok(all.filter(|method| named.is_empty() || named.contains(method)).collect())
    }

    fn client_credentials(&self, subject: &Subject) -> Result<Option<ClientCredentials>> {
        let Some(token_url) = &self.oauth else {
            let is_stray =
                self.client_id.is_some() || self.scope.is_some() || self.audience.is_some();
            return stray(is_stray, "A client id, scope or audience needs --oauth TOKEN_URL.");
        };
        let beside = subject.label.strip_suffix("SECRET").map(|start| format!("{start}ID"));
        Ok(Some(ClientCredentials {
            token_url: crate::normalise_url(token_url.trim())?,
            client_id: subject.id(self.client_id.as_deref(), CLIENT_ID, beside, "--client-id")?,
            secret: subject.own_or(CLIENT_SECRET),
            scope: self.scope.clone(),
            audience: self.audience.clone(),
        }))
    }

    fn aws_signing(&self, prefix: &Url, subject: &Subject) -> Result<Option<AwsSigning>> {
        let Some(scope) = self.sigv4.as_deref().map(str::trim) else {
            return stray(self.key_id.is_some(), "A key id needs --sigv4.");
        };
        let given = scope.split_once(['/', ':']);
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let (region, service) = (if scope.is_empty() { aws_scope_of(prefix) } else { given })
            .filter(|(region, service)| is_word(region) && is_word(service))
            .filter(|(region, service)| is_region(region) || !is_region(service))
            .ok_or_else(|| {
                invalid(
                    "The signature's region and service are unclear.",
                    "Name them, as in --sigv4 eu-west-1/s3.",
                )
            })?;
        if service.eq_ignore_ascii_case("sts") {
            return Err(invalid(
                "STS answers with new keys, which the agent would then hold.",
                "Assume the role yourself, store its keys, and grant those.",
            ));
        }
        if subject.label.ends_with("ACCESS_KEY_ID") || subject.label.ends_with("SESSION_TOKEN") {
            return Err(invalid(
                "It is the secret access key that signs.",
                "Grant AWS_SECRET_ACCESS_KEY.",
            ));
        }
        let beside =
            |end| subject.label.strip_suffix("SECRET_ACCESS_KEY").map(|it| format!("{it}{end}"));
        Ok(Some(AwsSigning {
            region: region.to_ascii_lowercase(),
            service: service.to_ascii_lowercase(),
            key_id: subject.id(
                self.key_id.as_deref(),
                KEY_ID,
                beside("ACCESS_KEY_ID"),
                "--key-id",
            )?,
            secret: subject.own_or(SECRET_KEY),
            session_token: subject
                .field(SESSION_TOKEN)
                .or_else(|| (subject.names)(&beside("SESSION_TOKEN")?)),
        }))
    }
}

impl Subject<'_> {
    fn in_header(&self, header: &str) -> Result<Position> {
        let (name, value) = header.split_once(':').ok_or_else(malformed_header)?;
        let (name, value) = (name.trim(), value.trim());
        let is_token = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(is_token) || value.contains(char::is_control) {
            return Err(malformed_header());
        }
        if NO_CARRIERS.iter().any(|it| it.eq_ignore_ascii_case(name)) {
            return Err(invalid(
                format!("The header {name} belongs to the connection."),
                "Use another.",
            ));
        }
        let parse = |text| Template::parse(text, &ValueRef::Own, self.names);
        Ok(match basic_pair(name, value) {
            Some(pair) => Position::Basic(parse(pair)?),
            None => Position::Header { name: name.to_owned(), value: parse(value)? },
        })
    }

    fn in_query(&self, name: &str, value: &str) -> Result<Position> {
        let value = Template::parse(value, &ValueRef::Own, self.names)?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.~$[]".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) || value.values().next().is_none() {
            return Err(invalid(
                "A grant's query can only name a parameter that carries the secret.",
                "Write --query key, and leave other parameters out: a prefix covers them all.",
            ));
        }
        Ok(Position::Query { name: name.to_owned(), value })
    }

    fn basic(&self, user: &str) -> Result<Position> {
        let pair = match (user.contains(':'), user.contains("{}")) {
            (true, _) => user.to_owned(),
            (false, true) => format!("{user}:"),
            (false, false) => format!("{user}:{{}}"),
        };
        let pair = Template::parse(&pair, &self.own_or(PASSWORD), self.names)?;
        if pair.values().next().is_none() || user.contains(char::is_control) {
            return Err(invalid(
                "--basic takes a user's name, without a colon.",
                "The secret is the password.",
            ));
        }
        Ok(Position::Basic(pair))
    }

    /// The id that goes with a secret: as given, in a field, or under a label of its own.
    fn id(
        &self,
        given: Option<&str>,
        fields: &[&str],
        label: Option<String>,
        flag: &str,
    ) -> Result<Template> {
        if let Some(text) = given.map(str::trim).filter(|text| !text.is_empty()) {
            return Template::parse(text, &ValueRef::Own, self.names);
        }
        let found = self.field(fields).or_else(|| (self.names)(label.as_deref()?));
        found.map(Template::from).ok_or_else(|| {
            let hint = format!("Give {flag} ID, or {flag} '{{LABEL}}' for one that is stored.");
            invalid("The id that goes with this secret was not found.", hint)
        })
    }

    fn own_or(&self, fields: &[&str]) -> ValueRef {
        self.field(fields).filter(|_| !self.has_field).unwrap_or(ValueRef::Own)
    }

    fn field(&self, names: &[&str]) -> Option<ValueRef> {
        names
            .iter()
            .filter_map(|name| (self.names)(name))
            .find(|it| matches!(it, ValueRef::Field(_)))
    }
}

/// What follows the scheme in an `Authorization: Basic` header that has a gap.
pub(super) fn basic_pair<'a>(name: &str, value: &'a str) -> Option<&'a str> {
    let (scheme, pair) = value.split_once(' ')?;
    let is_basic = name.eq_ignore_ascii_case(AUTHORIZATION) && scheme.eq_ignore_ascii_case("basic");
    (is_basic && pair.contains('{')).then(|| pair.trim())
}

fn parse_url(text: &str) -> Result<Url> {
    url_prefix::parse(text).map_err(|why| invalid(format!("The URL {why}."), WHOLE_URL))
}

fn in_path(prefix: &Url) -> Result<Option<Position>> {
    match (prefix.path().matches(PATH_GAP).count(), prefix.path().matches("%7B").count()) {
        (0, 0) => Ok(None),
        (1, 1) => Ok(Some(Position::Path)),
        _ => Err(invalid(
            "A path takes {} once, where the secret goes, and no other braces.",
            "End the prefix before a part that varies.",
        )),
    }
}

fn check(positions: &[Position]) -> Result<()> {
    let is_granted = |value: &&ValueRef| !matches!(value, ValueRef::Item(_));
    if !positions.iter().any(|position| position.values().iter().any(is_granted)) {
        return Err(malformed_header());
    }
    for (at, position) in positions.iter().enumerate() {
        if let Some(earlier) = positions[..at].iter().find(|it| it.collides_with(position)) {
            let message = format!("One request cannot have both {earlier} and {position}.");
            return Err(invalid(message, "Choose one, or make two grants."));
        }
    }
    Ok(())
}

/// From a host such as `sqs.eu-west-1.amazonaws.com` or `bucket.s3.eu-west-1.amazonaws.com`.
fn aws_scope_of(url: &Url) -> Option<(&str, &str)> {
    let mut labels = url.host_str()?.strip_suffix(".amazonaws.com")?.rsplit('.');
    let (region, service) = match (labels.next()?, labels.find(|it| *it != "dualstack")) {
        (region, Some(service)) if is_region(region) => (region, service),
        (service @ ("es" | "aoss"), Some(region)) => (region, service),
        (service @ ("iam" | "sts" | "route53" | "cloudfront"), None) => ("us-east-1", service),
        _ => return None,
    };
    let service = service.trim_end_matches("-fips");
    Some((
        region,
        SIGNING_NAMES.iter().find(|(host, _)| *host == service).map_or(service, |it| it.1),
    ))
}

fn is_region(word: &str) -> bool {
    word.matches('-').count() >= 2 && word.ends_with(|c: char| c.is_ascii_digit())
}

fn stray<T>(is_stray: bool, message: &str) -> Result<Option<T>> {
    if is_stray { Err(invalid(message, "Add that, or leave it out.")) } else { Ok(None) }
}

fn malformed_header() -> Error {
    invalid(
        "A header needs a name and a colon, and the grant a {} where the secret goes.",
        "Write it like 'X-Api-Key: {}'.",
    )
}
