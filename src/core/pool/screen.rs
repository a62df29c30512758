//! Keeps one bad sample from changing anything that lasts.
//!
//! Windows, cooldowns and learnt costs all remember, so a sample is judged before it reaches any of
//! them. One that is far above all that has been seen waits for a second, and the server's last value
//! stands meanwhile. A real rise seldom waits, because other pods see it in the same round.

use std::time::Duration;

use crate::core::window::Extreme;
use crate::core::{Gap, Reading, Sample, TargetValue};

/// Times the usual: past this a sample needs another pod, or the next round, to bear it out.
const SURPRISING: f64 = 2.0;
/// Past this only the next round will do.
const ABSURD: f64 = 10.0;
/// How long a height, once seen, counts as usual. A lumpy load then loses only its first lump.
const USUAL_FOR: Duration = Duration::from_secs(60);
/// No ratio is this large, even one that overshoots a little.
const LARGEST_RATIO: f64 = 2.0;
/// The samples in a row above that which show a server to report percentages.
const PERCENT_SAMPLES: u8 = 3;
/// Readings past this are broken, and sums of their squares could overflow.
const LARGEST_READING: f64 = 1e24;

/// One signal's screen.
#[derive(Clone, Debug)]
pub struct Screen {
    highest: Extreme<f64>,
    /// Stays set: an idle server that reports percentages is also under 2.
    pub percent: bool,
}

/// What one server has said lately.
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    /// The time of its last sample, with what was let through for it.
    last: Option<(Duration, ScreenedSample)>,
    /// Its last sample that was in a known unit, unless it has been silent since.
    previous: Option<Sample>,
    above_any_ratio: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct ScreenedSample {
    pub reading: Reading,
    /// The server said more than this, and has yet to say it again.
    pub unconfirmed: bool,
}

impl Screen {
    pub fn new(percent: bool) -> Self {
        Self { highest: Extreme::highest(), percent }
    }

    /// A verdict on each pod's reading.
    pub fn pods(
        &mut self,
        now: Duration,
        target: TargetValue,
        readings: &[Reading],
        records: &mut [Record],
    ) -> Vec<ScreenedSample> {
        let mut verdicts: Vec<_> = readings.iter().map(|reading| ScreenedSample::of(*reading)).collect();
        if matches!(target, TargetValue::Percent(_)) && !self.percent {
            self.settle_unit(&mut verdicts, records);
        }
        self.judge(now, target.value(self.percent), &mut verdicts, records);
        verdicts
    }

    /// A verdict on a fleet total, of which `capacity` would be just right.
    pub fn total(
        &mut self,
        now: Duration,
        capacity: f64,
        reading: Reading,
        record: &mut Record,
    ) -> ScreenedSample {
        let mut verdict = [ScreenedSample::of(reading)];
        self.judge(now, capacity, &mut verdict, std::slice::from_mut(record));
        verdict[0]
    }

    /// The fleet's unit is that of most pods. Until they agree, the others' values are converted.
    fn settle_unit(&mut self, verdicts: &mut [ScreenedSample], records: &mut [Record]) {
        let (mut answered, mut in_percent) = (0, 0);
        for (verdict, record) in verdicts.iter().zip(records.iter_mut()) {
            let Ok(sample) = verdict.reading else { continue };
            if !record.reports_percent() && record.verdict_on(&sample).is_none() {
                let above = sample.largest > LARGEST_RATIO;
                record.above_any_ratio = if above { record.above_any_ratio + 1 } else { 0 };
            }
            answered += 1;
            in_percent += usize::from(record.reports_percent());
        }
        self.percent = 2 * in_percent > answered;
        for (verdict, record) in verdicts.iter_mut().zip(records).filter(|_| !self.percent) {
            match &mut verdict.reading {
                Ok(sample) if record.reports_percent() => sample.value /= 100.0,
                Ok(_) => verdict.unconfirmed = record.above_any_ratio > 0,
                Err(_) => {}
            }
        }
    }

    fn judge(&mut self, now: Duration, target: f64, verdicts: &mut [ScreenedSample], records: &mut [Record]) {
        let (mut first, mut second) = (0.0_f64, 0.0_f64);
        for sample in verdicts.iter().filter(|one| !one.unconfirmed).flat_map(|one| &one.reading) {
            (first, second) = (first.max(sample.value), second.max(first.min(sample.value)));
        }
        let usual = self.highest.peek(now, USUAL_FOR).map_or(target, |highest| highest.max(target));
        let believable = (SURPRISING * usual.max(second)).min(ABSURD * usual);
        let values = verdicts.iter().flat_map(|one| &one.reading).map(|sample| sample.value);
        let believed = values.filter(|value| *value <= believable).reduce(f64::max);
        // An absurd sample must not make a second one look usual.
        let height = if second > ABSURD * usual { first } else { first.min(ABSURD * usual) };
        self.highest.record(now, height, USUAL_FOR);

        for (verdict, record) in verdicts.iter_mut().zip(records) {
            let Ok(sample) = verdict.reading else {
                record.previous = None;
                continue;
            };
            if let Some(standing) = record.verdict_on(&sample) {
                *verdict = standing;
                continue;
            }
            let previous =
                if verdict.unconfirmed { record.previous } else { record.previous.replace(sample) };
            if verdict.unconfirmed || sample.value > believable {
                // With its own time, so that what built up since is not taken for a sudden rise.
                let stand_in =
                    |previous: Sample| if previous.value < sample.value { previous } else { sample };
                // An absurd sample says nothing, and the pod's share may have shrunk since its last.
                let most =
                    if sample.value > ABSURD * usual { believed.unwrap_or(f64::MAX) } else { f64::MAX };
                let capped = |sample: Sample| Sample { value: sample.value.min(most), ..sample };
                *verdict = ScreenedSample {
                    reading: previous.map(stand_in).map(capped).ok_or(Gap::Pending),
                    unconfirmed: true,
                };
            }
            record.last = Some((sample.at, *verdict));
        }
    }
}

impl Record {
    /// A sample that merely stands for another round does not bear itself out.
    fn verdict_on(&self, sample: &Sample) -> Option<ScreenedSample> {
        self.last.filter(|(at, _)| *at == sample.at).map(|(_, verdict)| verdict)
    }

    fn reports_percent(&self) -> bool {
        self.above_any_ratio >= PERCENT_SAMPLES
    }
}

impl ScreenedSample {
    fn of(reading: Reading) -> Self {
        let usable = |sample: Sample| (0.0..LARGEST_READING).contains(&sample.value).then_some(sample);
        Self { reading: reading.and_then(|sample| usable(sample).ok_or(Gap::Unknown)), unconfirmed: false }
    }
}
