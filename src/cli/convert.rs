//! `inferscale convert`

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::print;
use crate::files;
use crate::inspect::convert::{Conversion, Level, convert};
use crate::text::count;

/// Turn a KEDA ScaledObject or a HorizontalPodAutoscaler into a PodAutoscaler
///
/// Manifests go to standard output, and whatever is not carried over to standard error. Exits 1 if
/// an object gave no manifest. Needs no cluster.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  inferscale convert -f scaledobject.yaml\n  kubectl get scaledobjects,triggerauthentications,hpa -o yaml | inferscale convert -f -"
)]
pub struct Args {
    /// A YAML or JSON file, or - for standard input; repeatable
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut input = Vec::new();
    for path in &args.files {
        let unreadable =
            || format!("{} is not valid YAML; if it is a template, render it first", path.display());
        input.extend(files::objects(&files::read_text(path)?).with_context(unreadable)?);
    }
    let (conversions, passed_over) = convert(&input);
    let mut stderr = super::output::Stderr;
    for origin in passed_over {
        writeln!(stderr, "passed over {origin}")?;
    }
    ensure!(
        !conversions.is_empty(),
        "the input holds no ScaledObject or HorizontalPodAutoscaler; check its `kind`"
    );
    for conversion in &conversions {
        write!(stderr, "{}", report(conversion))?;
    }
    let manifests: Vec<_> =
        conversions.iter().filter_map(|conversion| conversion.manifest.as_deref()).collect();
    if !manifests.is_empty() {
        print(&manifests.join("---\n"))?;
    }
    let all = count(conversions.len() as u64, "autoscaler");
    writeln!(stderr, "{} of {all} converted", manifests.len())?;
    Ok(if manifests.len() == conversions.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn report(conversion: &Conversion) -> String {
    let verdict = if conversion.manifest.is_some() { "converted" } else { "not converted" };
    let lines = conversion.notes.iter().map(|note| {
        let level = match note.level {
            Level::Error => "error",
            Level::Dropped => "dropped",
            Level::Warning => "warning",
            Level::Note => "note",
        };
        format!("  {level}: {}: {}\n", note.field, note.message)
    });
    format!("{}: {verdict}\n{}", conversion.origin, lines.collect::<String>())
}
