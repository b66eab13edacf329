//! AWS's Signature Version 4. The secret key signs, and is never sent.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4;
use sovr_core::{Error, Result, url_prefix};
use url::Url;

use super::Head;
use crate::url_rule::{AwsSigning, ValueRef};
use crate::{denied, invalid};

/// A client that gives this header may stream its body.
pub(crate) const PAYLOAD_HASH: &str = "x-amz-content-sha256";
/// The parts of a client's own signature.
const REPLACED: [&str; 3] = ["x-amz-date", "x-amz-security-token", "date"];

/// Refuses what could reach past `prefix`, or cannot be signed afresh.
pub(crate) fn check_aws_request(head: &Head, prefix: &Url) -> Result<()> {
    let hash = head.headers.get(PAYLOAD_HASH).map(|it| it.as_bytes()).unwrap_or_default();
    if hash.starts_with(b"STREAMING-AWS4") {
        return Err(invalid(
            "Each chunk of this upload has a signature of its own, which sovr cannot make.",
            "Turn off chunked signing in the client.",
        ));
    }
    for name in ["x-amz-copy-source", "x-amz-rename-source"] {
        let is_granted = |source: &str| is_below(source, prefix);
        if !head.headers.get_all(name).iter().all(|it| it.to_str().is_ok_and(is_granted)) {
            let message = "The object to copy is not known to lie within the grant.";
            return Err(denied(message, "Download it, and upload it again."));
        }
    }
    Ok(())
}

pub(super) fn sign<'a>(
    head: &mut Head,
    body: Option<&[u8]>,
    signing: &AwsSigning,
    text_of: impl Fn(&ValueRef) -> Result<&'a str>,
) -> Result<()> {
    let unsignable =
        |_| invalid("This request cannot be signed for AWS.", "Check its URL and headers.");
    let session_token = signing.session_token.as_ref().map(&text_of).transpose()?;
    let (key_id, secret) = (signing.key_id.render(&text_of)?, text_of(&signing.secret)?);
    let identity =
        Credentials::new(&*key_id, secret, session_token.map(Into::into), None, "sovr").into();

    REPLACED.into_iter().for_each(|name| drop(head.headers.remove(name)));
    let stated =
        head.headers.remove(PAYLOAD_HASH).and_then(|it| Some(it.to_str().ok()?.to_owned()));
    let mut settings = SigningSettings::default();
    if stated.is_some() || signing.is_s3() || signing.service == "aoss" {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    if signing.is_s3() {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    let body = stated.map(SignableBody::Precomputed).or(body.map(SignableBody::Bytes));
    let is_signed =
        |name: &str| name.starts_with("x-amz") || matches!(name, "content-type" | "content-md5");
    let headers = head.headers.iter().filter(|(name, _)| is_signed(name.as_str()));
    let headers = headers
        .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let body = body.ok_or_else(|| Error::internal("a body to sign was not read"))?;
    let request = SignableRequest::new(head.method.as_str(), head.url.as_str(), headers, body)
        .map_err(unsignable)?;

    let params = v4::SigningParams::builder().identity(&identity).settings(settings);
    let params = params.region(&signing.region).name(&signing.service).time(SystemTime::now());
    let params = params.build().map_err(Error::internal)?.into();
    let (added, _) =
        aws_sigv4::http_request::sign(request, &params).map_err(unsignable)?.into_parts();
    added.headers().try_for_each(|(name, value)| head.set(name, value))
}

/// `source` is `BUCKET/KEY`. The prefix has its bucket in the host, or else in the path.
fn is_below(source: &str, prefix: &Url) -> bool {
    let source = source.trim_start_matches('/').replace("%2F", "/");
    let (bucket, key) = source.split_once('/').unwrap_or((&source, ""));
    let host = prefix.host_str().unwrap_or_default();
    let has_buckets_in_paths = url_prefix::names_private_host(prefix)
        || !host.contains('.')
        || ["s3.", "s3-"].iter().any(|it| host.starts_with(it));
    let path = match host.strip_prefix(bucket) {
        _ if has_buckets_in_paths => &source,
        Some(rest)
            if rest.starts_with(".s3") || (rest.starts_with('.') && !rest.contains(".s3")) =>
        {
            key
        }
        _ => return false,
    };
    let url = url_prefix::normalise(&format!("{}/{path}", prefix.origin().ascii_serialization()));
    // S3 takes dots and backslashes for part of a key, where a URL's parser does not.
    let is_plain =
        !source.contains(['\\', '#']) && !source.to_lowercase().replace("%2e", ".").contains("./");
    is_plain && url.is_ok_and(|url| url_prefix::covers(prefix, &url).is_ok())
}
