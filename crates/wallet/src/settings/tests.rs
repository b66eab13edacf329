use super::*;
use crate::btc::BtcSettings;
use crate::btc::fixtures::Identity;

const NETWORK: &str = "SOVR_BTC_NETWORK";
const URL: &str = "SOVR_BTC_ESPLORA_URL";

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<WalletSettings> {
    let look_up = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
    crate::register(&[]);
    WalletSettings::parse(text, FILE, &look_up)
}

fn chosen(text: &str, variables: &[(&str, &str)]) -> String {
    let BtcSettings { network, urls } =
        parse(text, variables).unwrap().first::<BtcSettings>().unwrap().clone();
    format!("{} {urls:?}", network.name)
}

#[test]
fn the_default_is_play_money() {
    assert_eq!(chosen("{}", &[(NETWORK, ""), (URL, " ")]), "testnet [https://blockstream.info]");
    let is_real = |name| parse("{}", &[(NETWORK, name)]).unwrap().networks()[0].mainnet;
    let names = ["mainnet", "testnet", "testnet4", "signet", "sandbox"];
    assert_eq!(names.map(is_real), [true, false, false, false, false]);
}

#[test]
fn spellings_mean_the_same() {
    for text in [
        r#"{"btc": {"network": "signet", "esploraUrl": "https://a.example,https://b.example"}}"#,
        r#"{"btc": {"network": "signet", "esploraUrl": ["https://a.example", "https://b.example/"]},
            "scrt": {"lcdUrl": "https://c.example"}, "xmr": {"network": "mainnet"}, "usdc": {}}"#,
        "\r\n{\"V\": 1,\r\n\"BTC\": {\"Network\": \" SigNet\",\r\n\
         \"esploraURL\": \"HTTPS://A.example , https://b.example,\"}}\r\n",
    ] {
        assert_eq!(chosen(text, &[]), "signet [https://a.example, https://b.example]");
    }
}

#[test]
fn variables_override_the_file() {
    let file = r#"{"btc": {"network": "signet", "esploraUrl": "https://a.example"}}"#;
    let url = (URL, "https://b.example");
    assert_eq!(chosen(file, &[url]), "signet [https://b.example]");
    assert_eq!(chosen(file, &[(NETWORK, "regtest"), url]), "regtest [https://b.example]");
    assert_eq!(chosen(file, &[(NETWORK, "SIGNET")]), "signet [https://a.example]");
    let refusal = parse(file, &[(NETWORK, "mainnet")]).unwrap_err();
    assert!(refusal.message.contains("selects mainnet, but"), "{refusal}");
    assert!(parse(file, &[(NETWORK, "sandbox")]).unwrap().warnings()[0].contains("unused"));
}

#[test]
fn refusals_name_the_cause_and_no_password() {
    for (text, cause) in [
        ("", "not valid JSON"),
        (r#"{"btc": {},}"#, "line 1"),
        (r#""https://me:hunter2@a.example""#, "not a JSON object"),
        (r#"{"bitcoin": {}}"#, r#"unknown key "bitcoin""#),
        (r#"{"btc": {"esplora": ""}}"#, r#"unknown key "btc.esplora""#),
        (r#"{"btc": {}, "BTC": {}}"#, r#""BTC" twice"#),
        (r#"{"btc": {"network": "signet", "network": "mainnet"}}"#, r#""btc.network" twice"#),
        (r#"{"btc": "https://me:hunter2@a.example"}"#, "is not an object"),
        (r#"{"btc": {"network": "main"}}"#, r#""main", which is not"#),
        (r#"{"btc": {"network": "https://me:hunter2@a.example"}}"#, "is a URL"),
        (r#"{"btc": {"network": "regtest"}}"#, "no public Esplora"),
        (r#"{"btc": {"esploraUrl": [1]}}"#, "list of strings"),
        (r#"{"btc": {"esploraUrl": ","}}"#, "holds no URL"),
        (r#"{"btc": {"esploraUrl": "https://a.example,me:hunter2@b.example"}}"#, "URL 2 of btc."),
        (r#"{"btc": {"esploraUrl": "https://me:hunter2@a.example:port"}}"#, "invalid port"),
        (r#"{"v": 2, "later": true}"#, "format version 2"),
    ] {
        let shown = parse(text, &[]).unwrap_err().to_string();
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{text}: {shown}");
    }
}

#[test]
fn plain_http_is_warned_of() {
    let settings = parse("{}", &[(URL, "http://127.0.0.1:1,http://me:hunter2@a.example")]);
    let warnings = settings.unwrap().warnings();
    assert!(matches!(&warnings[..], [only] if only.starts_with("http://a.example is plain HTTP")));
}

#[test]
fn a_sandbox_file_reads_back_after_an_editor_adds_a_byte_order_mark() {
    let Identity { dir, keys, home: _home } = Identity::new(false);
    std::fs::write(dir.file(FILE), WalletSettings::SANDBOX).unwrap();
    let text = std::fs::read_to_string(dir.file(FILE)).unwrap();
    std::fs::write(dir.file(FILE), format!("\u{feff}{text}")).unwrap();
    let wallets = crate::Wallets::open(&dir, &keys, &WalletSettings::load(&dir).unwrap()).unwrap();
    assert_eq!(wallets.all()[0].network().name, "sandbox");
    assert!(!dir.file("store").exists() && !dir.home().root().join("sandbox").exists());
}
