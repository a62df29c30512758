//! `inferscale compare`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::{Format, Styled, Tone, columns, print_json, say};
use crate::profile::{Change, Comparison, Conclusion, Profile};

/// As with `diff`, so that a script can tell a missing file from a regression.
const UNREADABLE: u8 = 2;

/// Compare two profiles, and place a regression in the engine, in queueing or outside the engine
///
/// The exit status is 1 for a regression, 2 if a profile cannot be read, and otherwise 0.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  inferscale compare base.json new.json
  inferscale compare base.json new.json --threshold 5% --strict -o json")]
pub struct Args {
    /// The profile to compare against
    base: PathBuf,
    /// The profile to judge
    new: PathBuf,
    /// How much worse a figure may get
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = threshold)]
    threshold: f64,
    /// Also exit with 1 if the workloads differ or the evidence is too thin
    #[arg(long)]
    strict: bool,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

fn threshold(text: &str) -> Result<f64, String> {
    let text = text.trim();
    match text.trim_end_matches('%').trim_end().parse::<f64>() {
        Ok(bare) if bare > 0.0 && bare < 1.0 && !text.ends_with('%') => Err(format!(
            "this could be a share or a percentage; write {}% or {bare}%",
            crate::text::number(bare * 100.0)
        )),
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("write a percentage, such as 10%".into()),
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (base, new) = match Profile::load(&args.base).and_then(|base| Ok((base, Profile::load(&args.new)?))) {
        Ok(both) => both,
        Err(error) => {
            say(&format!("error: {error:#}"));
            return Ok(UNREADABLE.into());
        }
    };
    let comparison = Comparison::of(&base, &new, args.threshold);
    let printed = match args.output {
        Format::Json => print_json(&comparison),
        Format::Text => text(&comparison).print(),
    };
    let verdict = comparison.verdict;
    // A closed pipe must not turn a regression into a success.
    if verdict.is_regression() || (args.strict && verdict != Conclusion::None) {
        Ok(ExitCode::FAILURE)
    } else {
        printed
    }
}

fn text(comparison: &Comparison) -> Styled {
    let (tone, verdict) = match comparison.verdict {
        Conclusion::None => (Tone::Good, "no regression"),
        Conclusion::Engine => (Tone::Bad, "regression in the engine"),
        Conclusion::Queueing => (Tone::Bad, "regression in queueing"),
        Conclusion::Outside => (Tone::Bad, "regression outside the engine, in the client or pipeline"),
        Conclusion::WorkloadsDiffer => (Tone::Caution, "the workloads differ"),
        Conclusion::TooThin => (Tone::Caution, "the evidence is too thin"),
    };
    let heading = ["FIGURE", "BASE", "NEW", "CHANGE", "NOISE"].map(String::from).into();
    let table = columns("", std::iter::once(heading).chain(comparison.changes.iter().map(row)));
    let reasons: String = comparison.reasons.iter().map(|reason| format!("  {reason}\n")).collect();
    let mut text = Styled::default();
    text += &format!("{table}\nVerdict: ");
    text.paint(tone, verdict);
    text += &format!("\n{reasons}");
    text
}

fn row(change: &Change) -> Vec<String> {
    let noise = change.noise.map(|noise| noise / change.base * 100.0).filter(|percent| percent.is_finite());
    let [base, new] = [change.base, change.new].map(|value| change.unit.show(value));
    let noise = noise.map(|percent| format!("±{percent:.1}%")).unwrap_or_default();
    vec![change.figure.clone(), base, new, change.percent(), noise]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_a_percentage_and_a_bare_fraction_is_not_guessed_at() {
        assert_eq!(["10%", "10", " 10 % ", "0.5%", "0"].map(threshold), [0.1, 0.1, 0.1, 0.005, 0.0].map(Ok));
        assert!(threshold("0.1").unwrap_err().ends_with("write 10% or 0.1%"));
        assert!(["-5%", "NaN", "inf", "ten", ""].iter().all(|text| threshold(text).is_err()));
    }
}
