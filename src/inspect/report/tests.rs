use jiff::ToSpan;
use serde_json::{Value, json};

use super::*;
use crate::api::status::UsageRecord;
use crate::core::usage::{Usage, UsageMeter};

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

/// An hour at 2.00 a GPU-hour, with 1,000 requests of which 5 are late.
fn hour(gpus: f64) -> Usage {
    let gpu_seconds = gpus * 3600.0;
    Usage {
        seconds: 3600.0,
        gpu_seconds,
        replica_seconds: gpu_seconds,
        cost: 2.0 * gpus,
        requests: 1000.0,
        late_requests: 5.0,
        ..Usage::default()
    }
}

fn as_shadow(gpus: f64, proposed: f64) -> Usage {
    Usage {
        shadow_seconds: 3600.0,
        shadow_gpu_seconds: gpus * 3600.0,
        proposed_gpu_seconds: proposed * 3600.0,
        ..hour(gpus)
    }
}

/// An autoscaler of the Deployment `target`, with what `usage` gives for each hour of 1 to 5 January.
fn autoscaler(name: &str, target: &str, usage: impl Fn(i64) -> Option<Usage>) -> Value {
    let since = at("2027-01-01T00:00Z");
    let (mut record, mut is_shadow) = (UsageRecord { since: Some(since), ..UsageRecord::default() }, false);
    for (hour, usage) in (0..120).filter_map(|hour| Some((hour, usage(hour)?))) {
        let end = (since.as_second() + (hour + 1) * 3600) as f64;
        record.history.record(end, usage);
        (record.meter, is_shadow) = (UsageMeter::resume(end, 0.0), usage.shadow_seconds > 0.0);
    }
    let annotations = json!({"autoscaling.aibrix.ai/shadow": is_shadow.to_string()});
    json!({"metadata": {"namespace": "prod", "name": name, "annotations": annotations}, "status": {"usage": record.stored()},
        "spec": {"scaleTargetRef": {"kind": "Deployment", "name": target}, "maxReplicas": 100, "scalingStrategy": "SLO",
            "objective": {"timeToFirstToken": "2s", "percentile": 99}}})
}

/// At the end of 5 January.
fn report(hours: i64, autoscalers: &[Value]) -> UsageReport {
    let (now, zone) = (at("2027-01-06T00:00Z"), TimeZone::get("Europe/Paris").unwrap());
    let options =
        ReportOptions { period: now - hours.hours()..now, now, zone, baseline: None, gpu_price: None };
    UsageReport::new(serde_json::from_value(json!(autoscalers)).unwrap(), &options)
}

/// Eight GPUs for six hours of each day, and otherwise two.
fn daily(hour_number: i64) -> Option<Usage> {
    Some(hour(if (9..15).contains(&(hour_number % 24)) { 8.0 } else { 2.0 }))
}

#[test]
fn a_period_gives_its_hours_money_and_saving_against_a_fleet_for_the_busiest_hour() {
    let chat = [autoscaler("chat", "chat", daily)];
    for (hours, expected) in [
        (720, ["420.0", "840.00", "120,000", "99.50%", "540.0 (56%)", "1,080.00", "-"]),
        (40, ["168.0", "336.00", "48,000", "99.50%", "216.0 (56%)", "432.00", "-"]),
        (6, ["12.0", "24.00", "6,000", "99.50%", "0.00 (0%)", "0.00", "-"]),
    ] {
        assert_eq!(report(hours, &chat).rows[0].figures.cells(), expected, "{hours}");
    }
    assert_eq!(
        report(40, &chat).period().unwrap(),
        "From Mon 4 Jan 2027, 01:00 CET to Wed 6 Jan 2027, 01:00 CET"
    );
}

#[test]
fn days_with_no_controller_are_missing_and_save_nothing() {
    let with_gap = autoscaler("gap", "gap", |number| daily(number).filter(|_| !(24..60).contains(&number)));
    let stopped = autoscaler("stopped", "stopped", |number| daily(number).filter(|_| number < 48));
    let report = report(720, &[with_gap, stopped.clone(), autoscaler("upgraded", "upgraded", |_| None)]);
    let json = json!(report);
    let each = |row: usize, field: &str| {
        json["rows"][row]["days"]
            .as_array()
            .unwrap()
            .iter()
            .map(|day| day[field].as_f64())
            .collect::<Vec<_>>()
    };
    assert_eq!(each(0, "gpuHours"), [Some(84.0), None, Some(42.0), Some(84.0), Some(84.0)]);
    assert_eq!(each(0, "missingHours"), [0.0, 24.0, 12.0, 0.0, 0.0].map(Some));
    assert_eq!(report.rows[0].figures.saving.unwrap().baseline_gpu_hours, 8.0 * 84.0);
    assert_eq!(report.rows[1].figures.missing_hours, 72.0);
    assert_eq!(report.rows[2].figures.cells(), ["-", "-", "-", "-", "-", "-", "all"]);
    assert_eq!(self::report(24, &[stopped]).rows[0].figures.cells(), ["-", "-", "-", "-", "-", "-", "all"]);
}

#[test]
fn a_blind_day_has_its_cost_and_no_requests() {
    let blind = |number| {
        Some(Usage { blind_seconds: 3600.0, requests: 0.0, late_requests: 0.0, ..hour(2.0) })
            .filter(|_| number >= 96)
    };
    let report = report(720, &[autoscaler("chat", "chat", |number| blind(number).or(Some(hour(2.0))))]);
    let last = report.rows[0].days.last().unwrap();
    assert_eq!((last.cost, last.requests, last.within_objective), (Some(96.0), None, None));
    assert!(report.remarks(&report.rows[0]).contains(&(
        "Requests not counted",
        "for 24h, when its pods were silent or showed no count of requests".into()
    )));
}

#[test]
fn a_shadows_saving_is_an_estimate_and_its_pods_are_in_the_totals_once() {
    let shadow = |_| Some(as_shadow(8.0, 6.0));
    let autoscalers = [
        // The other autoscaler comes on the last day.
        autoscaler("a", "chat", |number| {
            Some(Usage { shared_seconds: if number < 96 { 0.0 } else { 3600.0 }, ..as_shadow(8.0, 6.0) })
        }),
        autoscaler("b", "chat", |number| (number >= 96).then(|| hour(8.0))),
        autoscaler("c", "code", shadow),
    ];
    let report = report(720, &autoscalers);
    assert_eq!(report.rows[0].figures.cells()[4..6], ["est. 240.0 (25%)", "est. 480.00"]);
    assert_eq!((report.total.gpu_hours, report.total.saving.unwrap().gpu_hours), (Some(1920.0), 0.0));
    assert_eq!(
        report.summary()[3],
        "By estimate, the shadows would have used 432.0 GPU-hours fewer (25%), worth 864.00."
    );
}

#[test]
fn a_fleet_that_has_grown_since_it_went_live_shows_a_loss() {
    let chat =
        autoscaler("chat", "chat", |number| Some(if number < 24 { as_shadow(4.0, 5.0) } else { hour(5.0) }));
    let report = report(720, &[chat]);
    assert_eq!(report.rows[0].figures.cells()[4..6], ["-96.0 (-25%)", "-192.00"]);
    assert_eq!(
        report.rows[0].baseline.as_ref().unwrap().description,
        "the 4 GPUs that it held before it went live, measured over 24h"
    );
}

#[test]
fn gpu_time_with_no_price_is_named_and_takes_a_price_that_is_given_later() {
    let mut free =
        autoscaler("free", "free", |_| Some(Usage { cost: 0.0, unpriced_gpu_seconds: 3600.0, ..hour(1.0) }));
    let both = report(720, &[autoscaler("chat", "chat", daily), free.clone()]);
    assert_eq!((both.rows[1].figures.cost, &*both.total.cells()[1]), (None, "840.00+"));
    assert!(both.notes()[0].starts_with("120.0 GPU-hours have no price (free)"));
    free["status"]["usage"]["gpuPrice"] = json!(3);
    assert_eq!(report(720, &[free]).total.cost, Some(360.0));
}

#[test]
fn names_stay_text_in_the_page_and_in_a_spreadsheet() {
    let report = report(
        720,
        &["\"><script>a</script>", "007", "=1+1,\"x\""].map(|name| autoscaler(name, "chat", daily)),
    );
    let page = report.to_html();
    assert!(!page.contains("<script") && page.contains("&quot;&gt;&lt;script&gt;"));
    let text = report.to_csv().unwrap();
    let names: Vec<_> =
        ::csv::Reader::from_reader(text.as_bytes()).records().map(|row| row.unwrap()[1].to_owned()).collect();
    assert_eq!(names, ["\"><script>a</script>", "'007", "'=1+1,\"x\""]);
}

#[test]
fn a_short_trial_that_a_long_silence_follows_makes_a_short_page() {
    let since = at("2026-12-10T00:00Z");
    let (mut record, end) =
        (UsageRecord { since: Some(since), ..UsageRecord::default() }, since.as_second() as f64 + 60.0);
    record.history.record(end, Usage { seconds: 60.0, ..hour(1.0) });
    record.meter = UsageMeter::resume(end, 0.0);
    let mut trial = autoscaler("chat", "chat", daily);
    trial["status"]["usage"] = json!(record.stored());
    assert_eq!(report(720, &[trial]).to_html().matches(r#"class="missing""#).count(), 3 * 26);
}

#[test]
fn a_fleet_that_was_halved_for_good_shows_its_saving_and_the_stricter_baseline_beside_it() {
    let chat =
        autoscaler("chat", "chat", |number| Some(if number < 24 { as_shadow(16.0, 8.0) } else { hour(8.0) }));
    let report = report(720, &[chat]);
    assert_eq!(report.rows[0].figures.cells()[4], "768.0 (50%)");
    let other = "a fixed fleet of 8 GPUs, which is what its busiest hour used; against that, 0.00 GPU-hours fewer (0%), worth 0.00";
    assert!(report.remarks(&report.rows[0]).contains(&("Other baseline", other.into())));
}
