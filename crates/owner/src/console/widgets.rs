//! Badges, bars, the chart and QR codes. None has an inline style, which the content policy forbids.

use maud::{Markup, html};
use qrcode::{Color, QrCode};
use sovr_core::{Amount, DAY_MS, Error, Network, Result, Unit, format_time};
use sovr_gate::Freeze;

const CHART_HEIGHT: f64 = 60.0;
/// The blank border that scanners need, in modules.
const QUIET_ZONE: usize = 4;

/// The script puts it in the reader's own time zone.
pub(super) fn time(ms: i64) -> Markup {
    html! { time datetime=(format_time(ms)) { (format_time(ms)) } }
}

pub(super) fn state_badge(freeze: Option<&Freeze>) -> Markup {
    html! { @if freeze.is_some() { span.badge.bad { "Frozen" } } @else { span.badge.good { "Active" } } }
}

pub(super) fn network_badge(name: &str, mainnet: bool) -> Markup {
    html! { span.badge.warn[mainnet] { (name) @if mainnet { " · real money" } } }
}

/// Both are in whole units.
pub(super) fn budget_bar(unit: Unit, spent: &str, cap: Option<&str>) -> Markup {
    let base = |text: &str| unit.parse(text).unwrap_or_default().0;
    html! {
        @match cap {
            Some(cap) => {
                progress.nearly[base(spent) >= base(cap) / 10 * 8] value=(base(spent)) max=(base(cap).max(1)) {}
                p.usage { strong { (spent) } " of " (cap) " " (unit.ticker) }
            },
            None => p.usage { strong { (spent) } " " (unit.ticker) ", with no cap" },
        }
    }
}

/// One chart for each network. Days are UTC, and the last is `today`.
pub(super) fn chart(networks: &[(Network, Vec<Amount>)], today: i64) -> Markup {
    let date = |day: i64| format_time(day * DAY_MS).chars().take(10).collect::<String>();
    html! {
        @if networks.is_empty() { p.muted { "No chain is in use." } }
        @for (network, days) in networks {
            @let (unit, first) = (network.asset.unit, today + 1 - days.len() as i64);
            @let most = days.iter().max().copied().unwrap_or_default();
            @let total = format!("{} in {} days", unit.label(days.iter().copied().sum()), days.len());
            figure {
                figcaption { strong { (total) } " " (network_badge(&network.name, network.mainnet)) }
                svg.chart role="img" aria-label=(total) preserveAspectRatio="none"
                    viewBox={ "0 0 " (days.len() * 10) " " (CHART_HEIGHT) } {
                    @for (at, spent) in days.iter().enumerate() {
                        @let height = (spent.0 as f64 / most.0.max(1) as f64 * CHART_HEIGHT).max(0.8);
                        rect.none[spent.0 == 0] x=(at * 10 + 1) width="8"
                            y=(format!("{:.1}", CHART_HEIGHT - height)) height=(format!("{height:.1}")) {
                            title { (date(first + at as i64)) ": " (unit.label(*spent)) }
                        }
                    }
                }
                div.axis { span { (date(first)) } span { "peak " (unit.format(most)) } span { "today" } }
            }
        }
    }
}

pub(super) fn qr_code(text: &str) -> Result<Markup> {
    let code = QrCode::new(text).map_err(Error::internal)?;
    let width = code.width();
    let dark =
        code.into_colors().into_iter().enumerate().filter(|(_, color)| *color == Color::Dark);
    let square =
        |(at, _)| format!("M{} {}h1v1h-1z", at % width + QUIET_ZONE, at / width + QUIET_ZONE);
    let side = width + 2 * QUIET_ZONE;
    Ok(html! {
        svg.qr role="img" aria-label="QR code of the address" viewBox={ "0 0 " (side) " " (side) } {
            path d=(String::from_iter(dark.map(square))) {}
        }
    })
}
