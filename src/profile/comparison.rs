//! Two profiles, and where the second one lost time.
//!
//! Causes are tried from the inside out, because each also shows in those after it: a slower engine
//! lengthens the queue, and both lengthen the job. The exception is a job that lost far more time
//! than its requests did.

use serde::Serialize;

use super::figures::{self, Change, FIGURES, Figure};
use super::{Profile, Unit};
use crate::text::number;

const MIN_REQUESTS: f64 = 10.0;
/// For an engine that does not count requests.
const MIN_TOKENS: f64 = 100.0;
/// Starting a process can vary by this much.
const WALL_NOISE_SECONDS: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Conclusion {
    None,
    Engine,
    Queueing,
    Outside,
    WorkloadsDiffer,
    TooThin,
}

impl Conclusion {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::Engine | Self::Queueing | Self::Outside)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub verdict: Conclusion,
    pub reasons: Vec<String>,
    /// As a share: 0.1 is 10%.
    pub threshold: f64,
    pub changes: Vec<Change>,
}

impl Comparison {
    pub fn of(base: &Profile, new: &Profile, threshold: f64) -> Self {
        let (verdict, reasons) = Pair { base, new, threshold }.judge();
        let rows = |figure: &Figure| [figure.change(base, new), figure.tail_change(base, new)];
        Self { verdict, reasons, threshold, changes: FIGURES.iter().flat_map(rows).flatten().collect() }
    }
}

struct Pair<'a> {
    base: &'a Profile,
    new: &'a Profile,
    threshold: f64,
}

/// A change, with how much worse it makes things: 0.1 for a tenth.
struct Loss {
    change: Change,
    share: f64,
}

impl Loss {
    fn of(change: Change) -> Self {
        Self { share: change.growth(), change }
    }
}

impl Pair<'_> {
    fn judge(&self) -> (Conclusion, Vec<String>) {
        let flaws: Vec<_> = [("base", self.base), ("new", self.new)]
            .into_iter()
            .filter_map(|(name, run)| Some(format!("the {name} run {}", flaw(run)?)))
            .collect();
        if !flaws.is_empty() {
            return (Conclusion::TooThin, flaws);
        }
        let work = self.work();
        if let Some(differences) = self.proven(&work) {
            return (Conclusion::WorkloadsDiffer, with(differences, "run the same requests in both"));
        }

        let (speeds, queue, latencies, pace) = (self.speeds(), self.queue(), self.latencies(), self.pace());
        let (slower, queued) = (self.proven(&speeds), self.proven(queue.as_slice()));
        if let Some(slow) = self.job_slowed_outside() {
            let lesser = slower.iter().chain(&queued).flatten().map(|lesser| format!("also, {lesser}"));
            return (Conclusion::Outside, with(slow, &self.outside()).into_iter().chain(lesser).collect());
        }
        // A fuller batch slows every token in it, and that is no fault of the engine.
        let load = self.heavier_load();
        if let (Some(slower), None) = (&slower, &load) {
            let queued = queued
                .into_iter()
                .flatten()
                .map(|queued| format!("{queued}, which a slower engine can cause"));
            return (Conclusion::Engine, slower.iter().cloned().chain(queued).collect());
        }
        if let Some(queued) = queued {
            return (
                Conclusion::Queueing,
                with(queued, load.as_deref().unwrap_or("the engine itself is no slower")),
            );
        }
        if let Some(late) = slower.or_else(|| self.proven(&latencies)) {
            return match load {
                Some(load) => (Conclusion::WorkloadsDiffer, with(late, &load)),
                None => self.inside(late),
            };
        }
        if speeds.is_empty() && latencies.is_empty() {
            return (
                Conclusion::TooThin,
                vec!["the two runs have none of the engine's own times in common".into()],
            );
        }
        if let (Some(slow), Some(pace)) = (self.proven(pace.as_slice()), &pace) {
            return match self.request_growth() {
                Some(growth) if growth > pace.share / 2.0 => self.inside(slow),
                _ => (Conclusion::Outside, with(slow, &self.outside())),
            };
        }

        let all = work.iter().chain(&speeds).chain(&queue).chain(&latencies).chain(&pace);
        let doubts: Vec<_> = all
            .filter(|loss| loss.share > self.threshold)
            .map(|loss| format!("{}, which is within its noise", loss.change))
            .collect();
        if doubts.is_empty() {
            (
                Conclusion::None,
                vec![format!("nothing is worse by more than {}%", number(self.threshold * 100.0))],
            )
        } else {
            (Conclusion::TooThin, with(doubts, "profile for longer"))
        }
    }

    fn change(&self, figure: Figure) -> Option<Change> {
        figure.change(self.base, self.new)
    }

    /// Those past both the threshold and their noise, in words; nothing if there is none.
    fn proven(&self, losses: &[Loss]) -> Option<Vec<String>> {
        let proven =
            losses.iter().filter(|loss| loss.share > self.threshold && loss.change.is_beyond_noise());
        Some(proven.map(|loss| loss.change.to_string()).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    }

    /// What was asked of the engine, where a change either way spoils the comparison.
    fn work(&self) -> Vec<Loss> {
        let mut changes = vec![self.change(figures::PROMPT_LENGTH), self.change(figures::GENERATED_LENGTH)];
        if self.change(figures::WALL).is_some() {
            changes.extend([self.change(figures::PROMPT_TOKENS), self.change(figures::GENERATED_TOKENS)]);
        } else if changes.iter().all(Option::is_none) {
            changes.push(self.token_mix());
        }
        changes.into_iter().flatten().map(|change| Loss { share: change.growth().abs(), change }).collect()
    }

    /// All that can be known of the requests' shape where the engine does not count them.
    fn token_mix(&self) -> Option<Change> {
        let mix =
            |run: &Profile| Some(run.prompt_tokens? / run.generation_tokens?).filter(|mix| mix.is_finite());
        let figure = "prompt tokens per generated token".into();
        Some(Change { figure, unit: Unit::Number, base: mix(self.base)?, new: mix(self.new)?, noise: None })
    }

    fn speeds(&self) -> Vec<Loss> {
        let figures = [figures::OUTPUT_TOKEN, figures::PROMPT_TOKEN];
        figures.into_iter().filter_map(|figure| self.change(figure)).map(Loss::of).collect()
    }

    /// Measured against what a request took before: a wait that doubles from 1 ms harms nobody.
    fn queue(&self) -> Option<Loss> {
        let Some(change) = self.change(figures::QUEUE) else { return self.waiting() };
        let before = self.base.time_to_first_token.or(self.base.end_to_end_latency);
        let before = before.map_or(change.base, |latency| latency.mean.max(change.base));
        Some(Loss { share: (change.new - change.base) / before, change })
    }

    fn waiting(&self) -> Option<Loss> {
        let change = self.change(figures::WAITING)?;
        Some(Loss { share: (change.new - change.base) / (1.0 + change.base), change })
    }

    /// Less what longer requests account for.
    fn latencies(&self) -> Vec<Loss> {
        let longer = |figure| self.change(figure).map_or(0.0, |length| length.growth().max(0.0));
        let (prompt, generated) = (longer(figures::PROMPT_LENGTH), longer(figures::GENERATED_LENGTH));
        [(figures::FIRST_TOKEN, prompt), (figures::END_TO_END, prompt.max(generated))]
            .into_iter()
            .filter_map(|(figure, longer)| {
                let change = self.change(figure)?;
                Some(Loss { share: (1.0 + change.growth()) / (1.0 + longer) - 1.0, change })
            })
            .collect()
    }

    /// How much longer the same work takes, as its sender sees it.
    fn pace(&self) -> Option<Loss> {
        match self.change(figures::WALL) {
            Some(wall) => Some(Loss::of(Change { noise: Some(WALL_NOISE_SECONDS), ..wall })),
            None => {
                self.change(figures::GENERATED_RATE).map(|change| Loss { share: -change.growth(), change })
            }
        }
    }

    /// A job's work is fixed, so its lost time can be shared out, and the larger share names the verdict.
    /// Without a job, a lull in traffic must not hide a slower engine.
    fn job_slowed_outside(&self) -> Option<Vec<String>> {
        let pace = self.change(figures::WALL).and(self.pace())?;
        let is_outside = self.request_growth()? <= pace.share / 2.0;
        self.proven(&[pace]).filter(|_| is_outside)
    }

    /// A slower engine also runs more at once, but it does not produce more for it.
    fn heavier_load(&self) -> Option<String> {
        let (batch, rate) = (self.change(figures::CONCURRENCY)?, self.change(figures::GENERATED_RATE)?);
        let per_server =
            (1.0 + rate.growth()) * f64::from(self.base.servers) / f64::from(self.new.servers) - 1.0;
        (batch.growth() > self.threshold && batch.is_beyond_noise() && per_server > self.threshold)
            .then(|| format!("each server carries more load: {batch}"))
    }

    /// How much longer a request stays in the engine, queue included.
    fn request_growth(&self) -> Option<f64> {
        let stretch = 1.0 + self.waiting().map_or(0.0, |waiting| waiting.share);
        let measured = self.change(figures::END_TO_END).map(|latency| latency.growth());
        measured.or_else(|| Some((1.0 + self.speed_growth()?) * stretch - 1.0))
    }

    /// How much longer the base run's tokens would take at the new run's speeds.
    fn speed_growth(&self) -> Option<f64> {
        let parts = [
            (figures::OUTPUT_TOKEN, self.base.generation_tokens),
            (figures::PROMPT_TOKEN, self.base.prompt_tokens),
        ];
        let seconds = parts.into_iter().filter_map(|(figure, tokens)| {
            let (speed, tokens) = (self.change(figure)?, tokens?);
            Some((speed.base * tokens, speed.new * tokens))
        });
        seconds.reduce(|a, b| (a.0 + b.0, a.1 + b.1)).map(|(base, new)| new / base - 1.0)
    }

    /// For time lost between a request's arrival and its end, when no one cause passed the threshold.
    fn inside(&self, symptoms: Vec<String>) -> (Conclusion, Vec<String>) {
        let added = |figure| self.change(figure).map(|change| change.new - change.base);
        let in_queue =
            match (added(figures::QUEUE), added(figures::END_TO_END).or(added(figures::FIRST_TOKEN))) {
                (Some(queue), Some(latency)) => queue > 0.0 && queue > latency / 2.0,
                _ => self.waiting().is_some_and(|waiting| {
                    waiting.share > self.speed_growth().map_or(0.0, |growth| growth.max(0.0))
                }),
            };
        if in_queue {
            (Conclusion::Queueing, with(symptoms, "most of that is spent in the queue"))
        } else {
            (Conclusion::Engine, with(symptoms, "most of that is spent in the engine, and not in its queue"))
        }
    }

    fn outside(&self) -> String {
        let idle = |run: &Profile| Some((run.job.as_ref()?.wall_seconds - run.busy_seconds?).max(0.0));
        match (idle(self.base), idle(self.new)) {
            (Some(base), Some(new)) => {
                let [base, new] = [base, new].map(|seconds| Unit::Seconds.show(seconds));
                format!("most of that is outside the engine, whose idle time went from {base} to {new}")
            }
            _ => "most of that is outside the engine: requests are sent more slowly, or fewer are".into(),
        }
    }
}

fn with(mut reasons: Vec<String>, last: &str) -> Vec<String> {
    reasons.push(last.to_owned());
    reasons
}

/// Why nothing can be concluded from a run.
fn flaw(run: &Profile) -> Option<String> {
    let too_few = |have: f64, least: f64, what: &str| {
        (have < least).then(|| {
            format!(
                "has {} of the {least} {what} that a verdict needs; profile for longer, under load",
                number(have)
            )
        })
    };
    match (&run.job, run.requests, run.generation_tokens) {
        (Some(_), ..) if run.interrupted => Some("was interrupted before its command ended".into()),
        (Some(job), ..) if job.exit_code != 0 => {
            Some(format!("had its command fail with status {}", job.exit_code))
        }
        _ if run.restarts > run.servers.saturating_mul(2) => Some(format!(
            "saw its counters start again {} times; a URL must lead to one server, not to a balancer",
            run.restarts
        )),
        (_, Some(requests), _) => too_few(requests, MIN_REQUESTS, "requests"),
        (_, None, Some(tokens)) => too_few(tokens, MIN_TOKENS, "generated tokens"),
        (_, None, None) => Some("counts neither requests nor tokens".into()),
    }
}
