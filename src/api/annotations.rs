//! The tuning annotations, in their current and older spellings.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::Findings;
use crate::core::{Pin, Settings};
use crate::text::{clip, nearest, parse_duration};

const DOMAIN: &str = "autoscaling.aibrix.ai";

/// Each setting's spellings; the first one present wins.
type Keys = &'static [&'static str];
const UP_RATE: Keys = &["autoscaling.aibrix.ai/max-scale-up-rate"];
const DOWN_RATE: Keys = &["autoscaling.aibrix.ai/max-scale-down-rate"];
const UP_TOLERANCE: Keys = &[
    "autoscaling.aibrix.ai/scale-up-tolerance",
    "autoscaling.aibrix.ai/up-fluctuation-tolerance",
    "kpa.autoscaling.aibrix.ai/tolerance",
];
const DOWN_TOLERANCE: Keys = &[
    "autoscaling.aibrix.ai/scale-down-tolerance",
    "autoscaling.aibrix.ai/down-fluctuation-tolerance",
    "kpa.autoscaling.aibrix.ai/tolerance",
];
const UP_COOLDOWN: Keys =
    &["autoscaling.aibrix.ai/scale-up-cooldown-window", "kpa.autoscaling.aibrix.ai/scale-up-cooldown"];
const DOWN_COOLDOWN: Keys =
    &["autoscaling.aibrix.ai/scale-down-cooldown-window", "kpa.autoscaling.aibrix.ai/scale-down-delay"];
const PANIC_THRESHOLD: Keys =
    &["autoscaling.aibrix.ai/panic-threshold", "kpa.autoscaling.aibrix.ai/panic-threshold"];
const WINDOW: Keys = &["apa.autoscaling.aibrix.ai/window", "kpa.autoscaling.aibrix.ai/stable-window"];
const KPA_WINDOW: Keys = &[WINDOW[1], WINDOW[0]];
const PANIC_WINDOW: Keys = &["kpa.autoscaling.aibrix.ai/panic-window"];
pub const SCALE_TO_ZERO: Keys = &["autoscaling.aibrix.ai/scale-to-zero"];
const STORM_MODE: Keys = &["autoscaling.aibrix.ai/storm-service-mode"];

pub const PAUSED: Keys = &["autoscaling.aibrix.ai/paused", "autoscaling.keda.sh/paused"];
pub const PINNED_REPLICAS: Keys =
    &["autoscaling.aibrix.ai/pinned-replicas", "autoscaling.keda.sh/paused-replicas"];
pub const PINNED_UNTIL: Keys = &["autoscaling.aibrix.ai/pinned-until"];
pub const SHADOW: Keys = &["autoscaling.aibrix.ai/shadow"];
/// More is a slip of the finger.
const MOST_PINNED: u32 = 10_000;

const ALL: [Keys; 15] = [
    SHADOW,
    PAUSED,
    PINNED_REPLICAS,
    PINNED_UNTIL,
    UP_RATE,
    DOWN_RATE,
    UP_TOLERANCE,
    DOWN_TOLERANCE,
    UP_COOLDOWN,
    DOWN_COOLDOWN,
    PANIC_THRESHOLD,
    WINDOW,
    PANIC_WINDOW,
    SCALE_TO_ZERO,
    STORM_MODE,
];

/// What the annotations say besides the settings.
pub struct Extras {
    pub panic_window: Option<Duration>,
    pub scale_to_zero: bool,
    pub storm_replica_mode: bool,
    pub paused: bool,
    pub is_shadow: bool,
    pub pin: Option<Pin>,
}

pub fn field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

struct Reader<'a> {
    annotations: &'a BTreeMap<String, String>,
    findings: &'a mut Findings,
}

impl Reader<'_> {
    /// Every spelling present must parse, including one that loses.
    fn get<T>(&mut self, keys: Keys, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let present = keys.iter().filter_map(|key| Some((key, self.annotations.get(*key)?)));
        let values: Vec<T> =
            present.filter_map(|(key, text)| self.findings.take(field(key), parse(text.trim()))).collect();
        values.into_iter().next()
    }
}

pub fn apply(
    annotations: &BTreeMap<String, String>,
    settings: &mut Settings,
    findings: &mut Findings,
) -> Extras {
    warn_of_unknown(annotations, findings);
    let mut reader = Reader { annotations, findings };
    if let Some(rate) = reader.get(UP_RATE, factor) {
        settings.set_up_rate(rate);
    }
    if let Some(rate) = reader.get(DOWN_RATE, factor) {
        settings.set_down_rate(rate);
    }
    let cooldown = |text: &str| span(text, 0, 86_400);
    let window = |text: &str| span(text, 1, 3600);
    let window_keys = if settings.strategy.has_panic_window { KPA_WINDOW } else { WINDOW };
    settings.up.tolerance = reader.get(UP_TOLERANCE, tolerance).unwrap_or(settings.up.tolerance);
    settings.down.tolerance = reader.get(DOWN_TOLERANCE, tolerance).unwrap_or(settings.down.tolerance);
    settings.up.cooldown = reader.get(UP_COOLDOWN, cooldown).unwrap_or(settings.up.cooldown);
    settings.down.cooldown = reader.get(DOWN_COOLDOWN, cooldown).unwrap_or(settings.down.cooldown);
    settings.panic_threshold = reader.get(PANIC_THRESHOLD, factor).unwrap_or(settings.panic_threshold);
    settings.window = reader.get(window_keys, window).unwrap_or(settings.window);
    let until = reader.get(PINNED_UNTIL, instant);
    if until.is_some() && !PINNED_REPLICAS.iter().any(|key| annotations.contains_key(*key)) {
        reader.findings.warn(field(PINNED_UNTIL[0]), format!("has no effect without {}", PINNED_REPLICAS[0]));
    }
    Extras {
        paused: reader.get(PAUSED, boolean).unwrap_or(false),
        is_shadow: reader.get(SHADOW, boolean).unwrap_or(false),
        pin: reader.get(PINNED_REPLICAS, pinned_replicas).map(|replicas| Pin { replicas, until }),
        panic_window: reader.get(PANIC_WINDOW, window),
        scale_to_zero: reader.get(SCALE_TO_ZERO, boolean).unwrap_or(false),
        storm_replica_mode: reader
            .get(STORM_MODE, |text| either(text, &["replica"], &["pool"]))
            .unwrap_or(false),
    }
}

fn known() -> impl Iterator<Item = &'static str> {
    ALL.iter().flat_map(|keys| keys.iter().copied())
}

fn is_in_our_domain(key: &str) -> bool {
    let subdomain = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(DOMAIN));
    subdomain.is_some_and(|sub| sub.is_empty() || sub.ends_with('.'))
}

fn warn_of_unknown(annotations: &BTreeMap<String, String>, findings: &mut Findings) {
    fn name(key: &str) -> &str {
        key.rsplit('/').next().unwrap_or(key)
    }
    // A shadow that is live by mistake moves replicas, so that name is caught under any prefix.
    let is_meant_for_us = |key: &str| is_in_our_domain(key) || name(key) == name(SHADOW[0]);
    for key in annotations.keys().filter(|key| is_meant_for_us(key) && !known().any(|known| known == *key)) {
        let near = nearest(name(key), known().map(name));
        let near = known().find(|key| Some(name(key)) == near).unwrap_or_default();
        findings.warn(field(key), format!("is not known and has no effect; the nearest is {near}"));
    }
}

pub fn warn_of_labels(labels: &BTreeMap<String, String>, findings: &mut Findings) {
    for key in labels.keys().filter(|key| is_in_our_domain(key)) {
        let message = "is a label, and so has no effect; move it under metadata.annotations";
        findings.warn(format!("metadata.labels[{}]", clip(key, 320)), message);
    }
}

pub fn pinned_replicas(text: &str) -> Result<u32, String> {
    let replicas = text.parse().ok().filter(|replicas| *replicas <= MOST_PINNED);
    replicas
        .ok_or_else(|| format!("`{}` is not a number of replicas; write 0 to {MOST_PINNED}", clip(text, 40)))
}

fn instant(text: &str) -> Result<Timestamp, String> {
    text.parse().map_err(|_| {
        format!("`{}` is not an RFC 3339 time; write one like 2027-01-05T18:00:00Z", clip(text, 40))
    })
}

fn factor(text: &str) -> Result<f64, String> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 1.0);
    value.ok_or_else(|| format!("`{}` is not a factor of 1 or more; write one like 2 or 1.5", clip(text, 40)))
}

pub fn tolerance(text: &str) -> Result<f64, String> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.trim_end().parse::<f64>().ok().map(|percent| percent / 100.0),
        None => super::parse_quantity(text),
    };
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| format!("`{}` is not a share from 0 to 1; write 0.1 for 10%", clip(text, 40)))
}

pub fn span(text: &str, least: u64, most: u64) -> Result<Duration, String> {
    let span = parse_duration(text)?;
    let range = Duration::from_secs(least)..=Duration::from_secs(most);
    range
        .contains(&span)
        .then_some(span)
        .ok_or_else(|| format!("`{}` is out of range; write {least}s to {most}s", clip(text, 40)))
}

pub fn boolean(text: &str) -> Result<bool, String> {
    either(text, &["true", "t", "1"], &["false", "f", "0"])
}

fn either(text: &str, yes: &[&str], no: &[&str]) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        word if yes.contains(&word) => Ok(true),
        word if no.contains(&word) => Ok(false),
        _ => Err(format!("`{}` is not known; write {} or {}", clip(text, 40), yes[0], no[0])),
    }
}
