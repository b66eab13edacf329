use sovr_core::{Error, Network, Result};
use sovr_net::{Login, NodeUrl};

use crate::{Section, Setting, Variables, XMR};

const NETWORK_VAR: &str = "SOVR_XMR_NETWORK";
pub const URL_VAR: &str = "SOVR_XMR_WALLET_RPC_URL";
pub const USER_VAR: &str = "SOVR_XMR_WALLET_RPC_USER";
pub const PASSWORD_VAR: &str = "SOVR_XMR_WALLET_RPC_PASSWORD";

#[derive(Debug, Clone)]
pub struct XmrSettings {
    pub network: XmrNetwork,
    pub url: Option<NodeUrl>,
    pub login: Option<Login>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct XmrNetwork(pub monero_address::Network);

impl XmrSettings {
    pub fn read(section: &Section, variables: Variables) -> Result<Self> {
        section.allow_only(&["network", "walletRpcUrl", "walletRpcUser", "walletRpcPassword"])?;
        let variable = |name| Setting::variable(name, variables);
        let named = |setting: Option<Setting>| setting.as_ref().map(XmrNetwork::named).transpose();
        let parsed = |setting: Option<Setting>| setting.as_ref().map(one_url).transpose();

        let file_network = named(section.word("network")?)?;
        let network = named(variable(NETWORK_VAR))?.or(file_network).unwrap_or(XmrNetwork::MAINNET);
        let file_url = parsed(section.text("walletRpcUrl")?)?;
        let variable_url = parsed(variable(URL_VAR))?;
        let (file_user, file_password) =
            (section.text("walletRpcUser")?, section.text("walletRpcPassword")?);
        let file_login = login(file_user, file_password)?;
        let login = login(variable(USER_VAR), variable(PASSWORD_VAR))?
            .or_else(|| variable_url.as_ref()?.login())
            .or(file_login);
        let url = variable_url.or(file_url);
        Ok(Self { network, login: login.or_else(|| url.as_ref()?.login()), url })
    }
}

impl XmrNetwork {
    pub const MAINNET: Self = Self(monero_address::Network::Mainnet);
    pub const STAGENET: Self = Self(monero_address::Network::Stagenet);
    pub const ALL: [Self; 3] =
        [Self::MAINNET, Self::STAGENET, Self(monero_address::Network::Testnet)];

    pub fn name(self) -> &'static str {
        match self.0 {
            monero_address::Network::Mainnet => "mainnet",
            monero_address::Network::Stagenet => "stagenet",
            monero_address::Network::Testnet => "testnet",
        }
    }

    fn named(setting: &Setting) -> Result<Self> {
        setting.network("Monero", &Self::ALL, Self::name)
    }
}

impl From<XmrNetwork> for Network {
    fn from(network: XmrNetwork) -> Self {
        let mainnet = network == XmrNetwork::MAINNET;
        Self { asset: XMR, name: network.name().to_owned(), mainnet }
    }
}

fn one_url(Setting { text, origin }: &Setting) -> Result<NodeUrl> {
    let hint = "Give one URL, such as http://127.0.0.1:18083/json_rpc.";
    NodeUrl::parse(text).map_err(|why| Error::invalid(format!("{origin} is wrong: {why}."), hint))
}

fn login(user: Option<Setting>, password: Option<Setting>) -> Result<Option<Login>> {
    match (user, password) {
        (Some(user), Some(password)) => {
            Ok(Some(Login { user: user.text, password: password.text.into() }))
        }
        (None, None) => Ok(None),
        (Some(half), None) | (None, Some(half)) => Err(Error::invalid(
            format!("{} is only half of a login.", half.origin),
            "Give both the user and the password there, or neither.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<XmrSettings> {
        XmrSettings::read(&Section::parse(text, "file")?, &|_| None)
    }

    #[test]
    fn a_login_in_the_url_is_decoded_and_never_printed() {
        let settings = read(r#"{"walletRpcUrl": "http://me:hunter%402@127.0.0.1:1"}"#).unwrap();
        assert!(!format!("{settings:?}").contains("hunter"));
        assert_eq!(*settings.login.unwrap().password, "hunter@2");
    }

    #[test]
    fn unclear_settings_are_refused_without_their_values() {
        for text in [
            r#"{"walletRpcPassword": "hunter2"}"#,
            r#"{"walletRpcUrl": "me:hunter2@127.0.0.1"}"#,
            r#"{"network": "http://me:hunter2@127.0.0.1"}"#,
        ] {
            assert!(!read(text).unwrap_err().message.contains("hunter2"));
        }
    }
}
