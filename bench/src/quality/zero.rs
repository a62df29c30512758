//! Quiet clients, each with a model to itself: SLO behind the activator with a minimum of 0, against a minimum of 1.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use inferscale::harness::{
    Autoscaler, Cluster, DEFAULT_BOUNDS, Design, Event, Metric, Observer, ProxyGauge, RequestImpact, Setup,
    Traffic, aligned, in_parallel, percent, replay_until, seconds,
};

use super::production::{DAY, Production};

/// A quiet client's requests in the day: under one a minute, and enough to give a share.
const QUIET: Range<f64> = 10.0..1440.0;
/// Of each model, evenly spaced by their requests.
const CLIENTS: usize = 6;
const COOLDOWN_SECONDS: [f64; 2] = [300.0, 1800.0];
/// Rounds take all of a quiet day's run time, and this adds little to a start-up of minutes.
const INTERVAL_SECONDS: f64 = 10.0;
/// Held requests for each replica of the first order.
const HELD_TARGET: f64 = 50.0;
const COLUMNS: [&str; 10] = [
    "CLIENT",
    "REQUESTS",
    "COOLDOWN",
    "MINIMUM 1",
    "MINIMUM 0",
    "SAVED",
    "WAITED",
    "LONGEST",
    "PEAKS",
    "LOST",
];

/// One client's day, or the sum of several.
#[derive(Clone, Copy, Default)]
struct ClientScore {
    requests: u64,
    hours: f64,
    peak: u32,
    lost: u64,
    impact: RequestImpact,
}

impl Observer for ClientScore {
    fn request(&mut self, event: &Event, _: bool) {
        self.requests += 1;
        self.lost += u64::from(matches!(event, Event::GaveUp { .. }));
    }

    fn round(&mut self, _: f64, cluster: &Cluster) {
        self.peak = self.peak.max(cluster.replicas());
    }

    fn impact(&mut self, impact: RequestImpact) {
        self.impact.add(impact);
    }
}

impl ClientScore {
    /// The fleet stands at `min` from the day's `start` to its first request.
    fn of(traffic: &Traffic, start: f64, setup: &Setup, min: u32, cooldown: f64) -> Result<Self> {
        let mut design = Design::pursuing(setup.goal.objective(), min, DEFAULT_BOUNDS.1);
        design.settings.down.cooldown = Duration::from_secs_f64(cooldown);
        if min == 0 {
            design = design.with_source(Metric::Proxy(ProxyGauge::Held), HELD_TARGET);
            design.limits.may_reach_zero = true;
        }
        let (before, mut outcome) = (traffic.origin - start, Self::default());
        let score =
            replay_until(DAY - before, traffic, setup, &mut Autoscaler::new(&design, min), &mut outcome)?;
        Ok(Self { hours: score.replica_hours + f64::from(min) * before / 3600.0, ..outcome })
    }

    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.hours += other.hours;
        self.peak = self.peak.max(other.peak);
        self.lost += other.lost;
        self.impact.add(other.impact);
    }
}

/// The table, and whether going to zero saved GPU-hours and lost no request at every cooldown.
pub fn run(models: &[Production], seed: u64, progress: &ProgressBar) -> Result<(String, bool)> {
    let setup = &Setup { interval_seconds: INTERVAL_SECONDS, seed, ..Setup::default() };
    let mut text = format!(
        "Simulated GPU-hours on each model's last whole day. A quiet client has from {} to under {} requests in it.\n\
         Start-up: {}. A round every {}. Objective: {}.\n",
        QUIET.start,
        QUIET.end,
        seconds(setup.startup_seconds),
        seconds(INTERVAL_SECONDS),
        setup.goal
    );
    let (mut rows, mut totals) = (Vec::new(), [[ClientScore::default(); 2]; COOLDOWN_SECONDS.len()]);
    for model @ Production { name, .. } in models {
        let start = ((model.end() / DAY).floor() - 1.0) * DAY;
        ensure!(start >= 0.0, "{name} has no whole day");
        let day = model.during(start..start + DAY);
        let requests = |client| (client, day.of_clients(client, &[client]).requests());
        let quiet = quiet_clients(day.clients().into_iter().map(requests));
        let chosen = spaced(&quiet);
        text += &format!("{name}: {} of {} quiet clients.\n", chosen.len(), quiet.len());
        for client in chosen {
            let own = day.of_clients(client, &[client]);
            let name = &own.name;
            progress.set_message(name.clone());
            let Some(traffic) = own.draw(1.0, seed.wrapping_add(client.into()))? else {
                text += &format!("{name} drew no request, and is left out.\n");
                continue;
            };
            let pairs = in_parallel(&COOLDOWN_SECONDS, |cooldown| {
                let under = |min| ClientScore::of(&traffic, start, setup, min, *cooldown);
                Ok([under(1)?, under(0)?])
            })?;
            for ((pair, total), cooldown) in pairs.into_iter().zip(&mut totals).zip(COOLDOWN_SECONDS) {
                total.iter_mut().zip(pair).for_each(|(total, outcome)| total.add(outcome));
                rows.push(cells(name, cooldown, pair));
            }
        }
    }
    ensure!(!rows.is_empty(), "no model has a quiet client on its last whole day");
    rows.extend(
        totals.into_iter().zip(COOLDOWN_SECONDS).map(|(pair, cooldown)| cells("all", cooldown, pair)),
    );
    let passed = totals.iter().all(|[awake, sleepy]| sleepy.hours < awake.hours && sleepy.lost == 0);
    text += &format!(
        "\n{}\n\n{}: at each cooldown, a minimum of 0 is to save GPU-hours and lose no request.\n",
        aligned(&COLUMNS.map(str::to_owned), rows.into_iter()),
        if passed { "PASS" } else { "MISS" }
    );
    Ok((text, passed))
}

/// The quietest first.
fn quiet_clients(requests: impl Iterator<Item = (u32, f64)>) -> Vec<u32> {
    let mut quiet: Vec<_> = requests.filter(|(_, sum)| QUIET.contains(sum)).collect();
    quiet.sort_by(|a, b| a.1.total_cmp(&b.1));
    quiet.into_iter().map(|(client, _)| client).collect()
}

/// The middle one of each of `CLIENTS` equal parts.
fn spaced(clients: &[u32]) -> Vec<u32> {
    let parts = CLIENTS.min(clients.len());
    (0..parts).map(|part| clients[(2 * part + 1) * clients.len() / (2 * parts)]).collect()
}

fn cells(name: &str, cooldown: f64, [awake, sleepy]: [ClientScore; 2]) -> Vec<String> {
    vec![
        name.to_owned(),
        sleepy.requests.to_string(),
        seconds(cooldown),
        format!("{:.1}", awake.hours),
        format!("{:.1}", sleepy.hours),
        percent(1.0 - sleepy.hours / awake.hours),
        percent(sleepy.impact.cold_start_requests as f64 / sleepy.requests as f64),
        seconds(sleepy.impact.longest_cold_start_seconds.round()),
        format!("{}, {}", awake.peak, sleepy.peak),
        sleepy.lost.to_string(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_clients_are_chosen_by_their_requests_alone() {
        assert_eq!(spaced(&quiet_clients((0..).zip([1440.0, 1439.0, 9.0, 10.0, f64::NAN]))), [3, 1]);
        assert_eq!(spaced(&(0..60).collect::<Vec<_>>()), [5, 15, 25, 35, 45, 55]);
    }
}
