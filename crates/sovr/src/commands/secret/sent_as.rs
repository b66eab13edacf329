//! The flags that say how a key is sent.

use clap::Args;
use sovr_owner::secrets::UrlSpec;

#[derive(Args)]
#[group(id = "sent_as", multiple = true, requires = "url")]
#[command(next_help_heading = "How the key is sent [default: --header 'Authorization: Bearer {}']")]
pub struct SentAs {
    /// In this header, where {} is the value and {name} a field or another secret; may repeat
    #[arg(long, value_name = "NAME: TEXT {}")]
    header: Vec<String>,
    /// In this parameter of the query
    #[arg(long, value_name = "NAME")]
    query: Vec<String>,
    /// As this user's password in Basic authentication, or with '{}' as the user
    #[arg(long, value_name = "USER")]
    basic: Option<String>,
    /// As an OAuth client's secret, for which sovr gets tokens at this URL
    #[arg(long, value_name = "TOKEN_URL")]
    oauth: Option<String>,
    /// That client's id, or '{LABEL}' [default: the one stored beside the secret]
    #[arg(long, value_name = "ID", requires = "oauth")]
    client_id: Option<String>,
    /// The scope to ask for
    #[arg(long, requires = "oauth")]
    scope: Option<String>,
    /// The audience to ask for
    #[arg(long, requires = "oauth")]
    audience: Option<String>,
    /// As an AWS secret key, with which sovr signs [default: the host's region and service]
    #[arg(long, value_name = "REGION/SERVICE", num_args = 0..=1, default_missing_value = "")]
    sigv4: Option<String>,
    /// That key's id, or '{LABEL}' [default: the one stored beside the secret]
    #[arg(long, value_name = "ID", requires = "sigv4")]
    key_id: Option<String>,
    /// Let the proxy pass on archives and ranges, which cannot be scrubbed
    #[arg(long)]
    archives: bool,
}

impl SentAs {
    pub fn into_spec(self, url: String, methods: Vec<String>) -> UrlSpec {
        let Self {
            header: headers,
            query,
            basic,
            oauth,
            client_id,
            scope,
            audience,
            sigv4,
            key_id,
            archives,
        } = self;
        UrlSpec {
            url,
            methods,
            headers,
            query,
            basic,
            oauth,
            client_id,
            scope,
            audience,
            sigv4,
            key_id,
            archives,
        }
    }
}
