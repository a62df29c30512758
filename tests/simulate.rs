//! `simulate` and `tune` as a user runs them. No cluster is needed.

use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

const SLO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/samples/slo.yaml");

fn inferscale(arguments: &str, more: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inferscale"));
    command.args(arguments.split(' ')).args(more);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early closes its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(output: Output) -> Value {
    serde_json::from_str(&stdout(output)).unwrap()
}

#[test]
fn with_no_file_at_all_it_compares_two_strategies_and_the_baselines() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    let table = stdout(inferscale("simulate --rate 5 --duration 5m --html", &[page.to_str().unwrap()], ""));
    let page = std::fs::read_to_string(page).unwrap();
    for row in ["kpa-cache-0.5", "slo", "fixed fleet", "perfect foresight"] {
        assert!(table.contains(&format!("\n{row}  ")) && page.contains(row), "{row}: {table}");
    }
    assert!(table.ends_with("All figures are simulated.\n"));
}

#[test]
fn a_piped_trace_is_scored_against_the_manifests_objective_and_the_engines_flags() {
    let trace = "Time;Prompt;Output\n0;1000;2\n1800;3000;2\n";
    let flags = "simulate --trace - -o json --prefill-rate 1000 --gpus-per-replica 4 --initial-replicas 1 -f";
    let report = json(inferscale(flags, &[SLO], trace));
    assert_eq!(report["setup"]["objective"]["share"], 0.95);
    // One replica of four GPUs for half an hour, and the prompt that takes 3 s is late.
    assert_eq!(
        (&report["rows"][0]["gpuHours"], &report["rows"][0]["withinObjective"]),
        (&2.0.into(), &0.5.into())
    );
}

#[test]
fn what_tune_prints_is_a_valid_manifest_that_meets_the_objective() {
    let load = "--shape daily --rate 2 --duration 3m --prefill-rate 2500 --ttft 5s --percentile p95";
    let manifest = stdout(inferscale(&format!("tune {load}"), &[], ""));
    stdout(inferscale("check --offline -f -", &[], &manifest));
    let report = json(inferscale(&format!("simulate -f - -o json {load}"), &[], &manifest));
    assert_eq!(report["rows"][0]["meetsObjective"], true, "{manifest}");
}

#[test]
fn a_mistake_is_refused_with_its_fix() {
    for (arguments, input, expected) in [
        ("simulate --trace - -f -", "", "standard input can be read only once"),
        ("simulate -f -", "kind: Service", "holds no PodAutoscaler"),
        ("simulate --trace -", "time,prompt,output\n0,1,x", "line 2: the output length is \"x\""),
        ("simulate --rate 100000 --duration 24h", "", "more than 100 million requests"),
        ("simulate --percentile 0.99", "", "write a number from 50 to 100"),
        ("simulate --multiply NaN", "", "write a number from"),
        ("tune --rate 1 --duration 1m --ttft 1ms", "", "No fleet can meet the objective"),
    ] {
        let output = inferscale(arguments, &[], input);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{arguments}: {error}");
    }
}

#[test]
fn a_dated_schedule_opens_where_the_files_own_dates_reach_it() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("chat.yaml");
    let schedule = "  schedules: [{name: sale, startDate: 2027-11-26, endDate: 2027-11-26, startTime: '09:10', endTime: '09:20', minReplicas: 7}]";
    let spec = "  scaleTargetRef: {kind: Deployment, name: chat}\n  maxReplicas: 8\n  scalingStrategy: KPA\n  \
        metricsSources: [{metricSourceType: pod, port: '8000', targetMetric: num_requests_running, targetValue: '50'}]";
    let head =
        "apiVersion: autoscaling.aibrix.ai/v1alpha1\nkind: PodAutoscaler\nmetadata: {name: chat}\nspec:";
    std::fs::write(&manifest, format!("{head}\n{spec}\n{schedule}\n")).unwrap();
    let simulate = |flags: &str, load: &str| {
        inferscale(&format!("simulate -o json {flags} -f"), &[manifest.to_str().unwrap()], load)
    };
    // It opens with ten minutes of silence, and its requests end at 09:20.
    let curve = "Time,rate\n2027-11-26 09:00:00,0\n2027-11-26 09:10:00,0.5\n2027-11-26 09:15:00,0.5\n";
    let trace = "time,prompt,output\n2027-11-26T10:15:00+01:00,9,9\n2027-11-26T10:05:00+01:00,9,9\n";
    for (flags, load, peak) in [
        ("--rates -", curve, 7),
        ("--trace -", trace, 7),
        ("--rates - --timezone Asia/Tokyo", curve, 1),
        ("--rates - --start 2027-11-27T09:00:00Z", curve, 1),
        ("--rates - --start 2027-11-26T09:00:00Z", "Time,rate\n0,0\n600,0.5\n900,0.5\n", 7),
    ] {
        let report = json(simulate(flags, load));
        assert_eq!(report["rows"][0]["peakReplicas"], peak, "{flags}");
        assert!(report["notes"].to_string().contains("clock starts at 2027-11-2"), "{flags}");
    }
    let unsure = simulate("--rates -", "Time,rate\n05/01/2027 09:00,1\n05/01/2027 09:01,1\n");
    assert!(
        String::from_utf8_lossy(&unsure.stderr).contains("could be in either order; give it as in --start")
    );
}

#[test]
fn tune_leaves_a_manifest_alone_where_it_finds_nothing_cheaper() {
    let given = include_str!("../config/samples/kpa.yaml");
    let tuned = json(inferscale("tune -o json --rate 0.2 --duration 3m -f -", &[], given));
    assert_eq!(tuned, serde_saphyr::from_str::<Value>(given).unwrap());
}

#[test]
fn a_manifest_that_is_scored_against_another_objective_than_its_own_is_named() {
    for (flags, is_named) in [("--ttft 2s", false), ("--ttft 1s", true)] {
        let text =
            stdout(inferscale(&format!("simulate --duration 1m --output-tokens 0 {flags} -f"), &[SLO], ""));
        assert_eq!(text.contains("sizes for its own objective"), is_named, "{text}");
    }
}

#[test]
fn variants_cost_less_than_their_main_pool_alone_as_far_as_spot_is_on_offer() {
    let (sample, folder) = (SLO.replace("slo.yaml", "variants.yaml"), tempfile::tempdir().unwrap());
    let spot_hours = |replicas: u32| {
        let file = folder.path().join("spot.csv");
        std::fs::write(&file, format!("seconds,replicas\n0,{replicas}\n600,{replicas}\n")).unwrap();
        let more = [file.to_str().unwrap(), "-f", &sample];
        let rows =
            json(inferscale("simulate --rate 20 --duration 1h -o json --spot-capacity", &more, ""))["rows"]
                .take();
        assert!(
            rows[0]["cost"].as_f64().unwrap() < 2.95 * rows[1]["gpuHours"].as_f64().unwrap() || replicas == 0
        );
        rows[0]["replicaHours"]["spot"].as_f64().unwrap()
    };
    assert!(spot_hours(0) == 0.0 && spot_hours(8) > 1.0);
    let wrong = inferscale("simulate --rate 1 --variant-profile h100=x.json -f", &[&sample], "");
    assert!(
        String::from_utf8_lossy(&wrong.stderr)
            .contains("no manifest has a variant `h100`; they have: l40s, spot")
    );
}

#[test]
fn what_convert_writes_for_a_sum_or_a_mean_of_an_engines_metric_is_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("converted.yaml");
    let replay = |query: &str, kind: &str| {
        let trigger = serde_json::json!({"type": "prometheus", "metricType": kind,
            "metadata": {"serverAddress": "http://prometheus:9090", "query": query, "threshold": "10"}});
        let object = serde_json::json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "chat"},
            "spec": {"scaleTargetRef": {"name": "chat"}, "minReplicaCount": 1, "maxReplicaCount": 30, "triggers": [trigger]}});
        std::fs::write(&file, stdout(inferscale("convert -f -", &[], &object.to_string()))).unwrap();
        inferscale(
            "simulate --rate 12 --duration 20m --initial-replicas 4 -o json -f",
            &[file.to_str().unwrap()],
            "",
        )
    };
    let hours = |query, kind| json(replay(query, kind))["rows"][0]["gpuHours"].as_f64().unwrap();
    let sum = hours("sum(vllm:num_requests_running{model_name=\"chat\"})", "AverageValue");
    let mean = hours("avg(vllm:num_requests_running)", "Value");
    // A mean that is taken for a total asks for too few, as it does under KEDA.
    let mistaken = hours("avg(vllm:num_requests_running)", "AverageValue");
    assert!((mean / sum - 1.0).abs() < 0.1 && mistaken < 0.9 * sum, "{sum} {mean} {mistaken}");
    assert!(hours("sum(rate(vllm:request_success_total[1m]))", "AverageValue") < sum);
    let refused = replay("sum(vllm:num_requests_running) / 2", "AverageValue");
    assert!(String::from_utf8_lossy(&refused.stderr).contains("with no arithmetic around it"));
}
