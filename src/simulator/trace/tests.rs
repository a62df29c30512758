use std::io::Write;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::test_support::{seeded, shared_files};

const PLAIN: &str = "timestamp,prompt_tokens,output_tokens\n0,374,44\n4.5,1396,109\n70,879,55\n";
const EXPECTED: [(f64, u32, u32); 3] = [(0.0, 374, 44), (4.5, 1396, 109), (70.0, 879, 55)];

fn rows(bytes: impl AsRef<[u8]>, options: Options) -> Result<Vec<(f64, u32, u32)>> {
    let requests = read(bytes.as_ref(), options)?.traffic.to_vec();
    Ok(requests.iter().map(|r| ((r.at * 1e3).round() / 1e3, r.prompt, r.output)).collect())
}

fn with_times([a, b, c]: [&str; 3]) -> String {
    format!("Time;Prompt;Output\n{a};374;44\n{b};1396;109\n{c};879;55\n")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_way_of_saving_a_table_reads_the_same() {
    let utf16 = [0xfeff]
        .into_iter()
        .chain(PLAIN.replace(',', "\t").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        PLAIN.to_owned(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r\r\n").replace("44", "\"44\""),
        PLAIN.replace(',', " | "),
        PLAIN.replace('\n', "\n,,\n\n"),
        PLAIN.to_uppercase().replace('_', " "),
        PLAIN.replace(',', ";").replace("4.5", "4,5").replace("1396", "1.396"),
        PLAIN.replace("1396", "\"1,396\"").replace("374", "374.0").replace("879", "8.79E+02"),
        PLAIN.replace("1396", "1\u{a0}396"),
        format!("\u{feff}{PLAIN}Total,2649,208\n"),
        format!("sep=,\nRequests, May,,\n\n{PLAIN}"),
        PLAIN.replace("70,", "timestamp,prompt_tokens,output_tokens\n# second file\n70,"),
        "Output,model,Arrival (ms),Input\n55,a,70000,879\n44,b,0,374\n109,c,4500,1396".to_owned(),
        "Date,Time,Input,Output\n5/1/24,23:59:00,374,44\n5/1/24,23:59:04.5,1396,109\n6/1/24,0:00:10,879,55"
            .to_owned(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, gzip(PLAIN)]) {
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(rows(&bytes, Options::default()).expect(&text), EXPECTED, "{text}");
    }
}

#[test]
fn every_spelling_of_a_time_reads_the_same() {
    for times in [
        ["2024-02-29 23:59:00.0000000", "2024-02-29 23:59:04.5000000", "2024-03-01 00:00:10.0000000"],
        ["2024-03-31T01:59:00+01:00", "2024-03-31T00:59:04.5Z", "2024-03-31T03:00:10+0200"],
        ["2024/5/1 8:00:00", "2024/5/1 8:00:04.5", "2024/5/1 8:01:10 UTC"],
        ["1/2/2024 11:59:00 PM", "1/2/2024 11:59:04.5 PM", "1/3/2024 12:00:10 AM"],
        ["01.02.2024 23:59:00", "01.02.2024 23:59:04,5", "02.02.2024 00:00:10"],
        ["31-Dec-23 23:59:00", "Dec 31st, 2023 23:59:04.5", "Mon, 1 January 2024 00:00:10 GMT"],
        ["24/05/01 9:00:00+02", "2024 May 1 7:00:04.5", "May 1, 2024 at 7:01:10\u{202f}AM"],
        ["23:59:00", "23:59:04.5", "00:00:10"],
        ["59:00.0", "59:04.5", "00:10.0"],
        ["1700000000", "1700000004.5", "1700000070"],
        ["1700000000000", "1700000004500", "1700000070000"],
        ["999.5", "1,004.0", "1,069.5"],
        ["999,5", "1.004,0", "1.069,5"],
    ] {
        assert_eq!(rows(with_times(times), Options::default()).expect(times[0]), EXPECTED, "{times:?}");
    }
}

#[test]
fn the_order_of_day_and_month_holds_for_a_whole_file() {
    for (dates, days) in [
        (["01/02/2024", "02/02/2024", "01/03/2024"], [0.0, 1.0, 29.0]),
        (["01/02/2024", "01/03/2024", "02/02/2024"], [0.0, 1.0, 31.0]),
    ] {
        let times = dates.map(|date| format!("{date} 10:00:00"));
        let rows = rows(with_times(times.each_ref().map(String::as_str)), Options::default()).unwrap();
        assert_eq!(rows.iter().map(|row| row.0 / 86_400.0).collect::<Vec<_>>(), days, "{dates:?}");
    }
}

#[test]
fn mooncake_lines_count_in_milliseconds() {
    let lines = EXPECTED.map(|(at, prompt, output)| {
        format!(
            r#"{{"timestamp": {}, "input_length": {prompt}, "output_length": {output}, "hash_ids": [1]}}"#,
            at * 1e3
        )
    });
    assert_eq!(rows(gzip(&lines.join("\r\n\r\n")), Options::default()).unwrap(), EXPECTED);
}

#[test]
fn serial_dates_need_their_unit_stated() {
    let text = with_times(["45246.5", "45246.50005208333", "45246.50081018519"]);
    assert!(rows(&text, Options::default()).unwrap_err().to_string().contains("--time-unit days"));
    assert_eq!(
        rows(&text, Options { time_unit: Some(TimeUnit::Days), ..Options::default() }).unwrap(),
        EXPECTED
    );
}

#[test]
fn times_without_seconds_are_spread_over_their_minute_and_the_report_says_so() {
    let text = format!("time,prompt,output\n{}", "11/16/2023 18:15,10,10\n".repeat(200));
    let trace = read(text.as_bytes(), Options::default()).unwrap();
    assert!((55.0..60.0).contains(&trace.traffic.seconds()));
    assert!(trace.notes[0].contains("spread"));
}

#[test]
fn a_duration_keeps_the_start_of_a_trace() {
    assert_eq!(rows(PLAIN, Options { seconds: Some(60.0), ..Options::default() }).unwrap(), EXPECTED[..2]);
}

#[test]
fn a_bad_trace_is_refused_with_the_place_and_the_fix() {
    let cut_short = gzip(PLAIN)[..30].to_vec();
    let cases: [(Vec<u8>, &str); 18] = [
        ("\n\n".into(), "the trace is empty"),
        ("time,prompt,output\n".into(), "no requests"),
        ("1,2,3\n".into(), "found no header in a file that starts \"1,2,3\""),
        ("time,prompt,size\n1,2,3".into(), "has no output_tokens column"),
        ("time,prompt,output,Output\n1,2,3,4".into(), "has \"output\" twice"),
        (format!("Title\n{}", PLAIN.replace("879", "-879")).into(), "line 5: the prompt length is \"-879\""),
        (PLAIN.replace("44\n", "44\n\n").replace("109", "").into(), "line 4: the output length is empty"),
        (PLAIN.replace("4.5", "#REF!").into(), "line 3: the time is \"#REF!\""),
        (PLAIN.replace("4.5", "NaN").into(), "line 3: the time is \"NaN\""),
        (PLAIN.replace("1396", "1,396").into(), "line 3: 4 cells under a header of 3"),
        (PLAIN.replace("70", "1e300").into(), "more than 31 days"),
        (with_times(["1", "1,250", "2,500"]).into(), "could group digits or mark decimals"),
        (
            "{\"timestamp\": 0, \"input_length\": 1, \"output_length\": 1}\n{".into(),
            "line 2: not a JSON object",
        ),
        (PLAIN.replace("4.5", "?").replace('\n', "\r\n").into(), "line 3: the time is \"?\""),
        (PLAIN.replace('\n', "\r").into(), "with LF or CRLF line ends"),
        (b"PK\x03\x04\x14\0".to_vec(), "a workbook"),
        (cut_short, "cut short"),
        (vec![b'x'; 3 << 20], "longer than 1 MiB"),
    ];
    for (bytes, expected) in cases {
        let error = format!("{:#}", rows(bytes, Options::default()).unwrap_err());
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
#[ignore = "reads ../shared"]
fn the_public_traces_read_in_full() {
    let files = shared_files("traces");
    for (name, requests, seconds) in [
        ("AzureLLMInferenceTrace_code.csv.gz", 8819, 3436.0),
        ("AzureLLMInferenceTrace_conv.csv.gz", 19_366, 3502.0),
        ("mooncake_conversation_trace.jsonl.gz", 12_031, 3537.0),
    ] {
        let file = std::fs::File::open(files.iter().find(|file| file.ends_with(name)).unwrap()).unwrap();
        let traffic = read(file, Options::default()).unwrap().traffic;
        assert_eq!((traffic.len(), traffic.seconds().round()), (requests, seconds), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_cell_gives_ordered_finite_times_or_an_error(
        cells in prop::array::uniform3("([0-9]{1,4}[-/:.,T +é]?){1,8}(Z|pm|é)?"),
    ) {
        if let Ok(rows) = rows(with_times(cells.each_ref().map(String::as_str)), Options::default()) {
            prop_assert!(rows.is_sorted_by(|a, b| a.0 <= b.0) && rows.iter().all(|row| row.0.is_finite()));
        }
    }
}

type Row = (f64, u32, u32);

fn read_with(text: &str, model: Option<&str>) -> anyhow::Result<(Vec<Row>, String)> {
    let trace = read(text.as_bytes(), Options { model: model.map(str::to_owned), ..Options::default() })?;
    let requests =
        trace.traffic.to_vec().into_iter().map(|request| (request.at, request.prompt, request.output));
    Ok((requests.collect(), trace.notes.join(" ")))
}

#[test]
fn each_tools_log_gives_the_same_requests_without_its_failed_calls() {
    let litellm = |at, tokens: &str| {
        format!(
            r#"{{"startTime": "2026-01-05T10:00:0{at}Z", "model": "m", "metadata": {{"a": 1}}, {tokens}}}"#
        )
    };
    let tokens =
        |prompt: &str, output: &str| format!(r#""prompt_tokens": {prompt}, "completion_tokens": {output}"#);
    let calls =
        [litellm(0, &tokens("10", "1")), litellm(1, &tokens("0", "0")), litellm(2, &tokens("20", "2"))];
    let envoy = |at, prompt: &str, output: &str| {
        format!(
            r#"{{"start_time": "2026-01-05T10:00:0{at}Z", "gen_ai.usage.input_tokens": {prompt}, "gen_ai.usage.output_tokens": {output}}}"#
        )
    };
    for text in [
        format!("[{}]", calls.join(",")),
        format!(r#"{{"data": [{}], "total": 3}}"#, calls.join(",")),
        [envoy(0, "10", "1"), "[2026-01-05 10:00:01.000][1][info] draining".into(), envoy(1, "null", "null"), envoy(2, "20", "2")].join("\n"),
        format!("[\n{}\n]\n", calls.join(",\n")),
        [envoy(0, "10", "1"), envoy(1, "null", "null"), envoy(2, "\"20\"", "2")].join("\n"),
        [r#"{"path": "/health"}"#.to_owned(), envoy(0, "10", "1"), envoy(2, "20", "2")].join("\n"),
        [(0, "10", "1"), (1, "null", "null"), (2, "20", "2")].map(|(at, i, o)| format!(r#"{{"ts": {at}, "usage": {{{}}}}}"#, tokens(i, o))).join("\n"),
        "Timestamp,Model,Request tokens,Response tokens\n5,GPT,10,1\n6,GPT,99,0\n7,GPT,20,2\n".to_owned(),
        r#"{"date": "x", "input_lens": [10, 99, 20], "output_lens": [1, 0, 2], "start_times": [912.5, 0.0, 914.5]}"#.to_owned(),
    ] {
        let (requests, notes) = read_with(&text, None).unwrap();
        assert_eq!(requests, [(0.0, 10, 1), (2.0, 20, 2)], "{text}");
        assert!(notes.contains("Left out: 1 row of failed calls"), "{notes}");
    }
    let aibrix = r#"{"timestamp": 0, "requests": [{"prompt": "hi", "prompt_length": 10, "output_length": 1}]}
        {"timestamp": 2000, "requests": [{"prompt_length": 20, "output_length": null}, {"prompt_length": 5, "output_length": 5}]}"#;
    assert_eq!(read_with(aibrix, None).unwrap().0, [(0.0, 10, 1), (2.0, 20, 250), (2.0, 5, 5)]);
}

#[test]
fn a_gateways_cache_hits_are_no_load_and_a_newest_first_log_can_be_cut() {
    let log = "time,prompt_tokens,output_tokens,cache_hit\n90,1,1,False\n85,2,2,True\n80,3,3,\n0,4,4,None\n";
    let cut = rows(log, Options { seconds: Some(30.0), ..Options::default() });
    assert_eq!(cut.unwrap(), [(0.0, 3, 3), (10.0, 1, 1)]);
    assert!(read_with(log, None).unwrap().1.contains("1 row that a gateway answered from its cache"));
}

#[test]
fn one_model_can_be_picked_from_a_log() {
    let log = "time,model,prompt_tokens,completion_tokens\n0,a,1,1\n1,b,2,2\n2,a,3,3\n";
    assert!(read_with(log, None).unwrap().1.contains(r#"several models ("a", "b")"#));
    let (requests, notes) = read_with(log, Some("a")).unwrap();
    assert!(requests == [(0.0, 1, 1), (2.0, 3, 3)] && notes.contains("1 row for other models"), "{notes}");
    assert!(read_with(log, Some("c")).unwrap_err().to_string().contains(r#"the trace has "a", "b""#));
}

#[test]
fn a_file_that_would_be_misread_is_refused() {
    let rows = |count: u32| (0..count).map(|second| format!("{second},5,5,x\n")).collect::<String>();
    let header = "time,prompt_tokens,output_tokens,note\n0,5,5,x\n";
    for (text, expected) in [
        (format!("timestamp,input_length,output_length,note\n{}", rows(100)), "pass --time-unit s"),
        (
            "time,requests,prompt_tokens,output_tokens\n0,40,5,5\n".to_owned(),
            "line 2: this row counts \"40\" requests",
        ),
        ("time,requests\n0,40\n".to_owned(), "give it to --rates"),
        ("{\"input_lens\": []}\n".repeat(2), "keep one run"),
        ("{\n\"data\": {\"resultType\": \"matrix\"}}".to_owned(), "give it to --rates"),
        ("{\"num_prompts\": 3}".to_owned(), "--save-detailed"),
        (format!("{header}1,5,5,\"a\n{}", rows(3)), "line 3: a quote opens here"),
        (format!("{header}1,5,5,\"a\n{}9,5,5,b\"\n", rows(3)), "line 3: a quote opens here"),
        (format!("{header}1,5,5,\"a\n{}", rows(200_000)), "line 3: a quote opens here"),
    ] {
        let error = format!("{:#}", read_with(&text, None).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(read_with(&format!("{header}1,5,5,\"two\nlines, of prose\"\n"), None).unwrap().0.len(), 2);
}

#[test]
fn replies_of_the_openai_api_are_read_however_they_are_wrapped() {
    let shapes: [fn(u32, u32, u32) -> serde_json::Value; 4] = [
        |at, i, o| json!({"id": "a", "created": at, "choices": [], "usage": {"prompt_tokens": i, "completion_tokens": o}}),
        |at, i, o| json!({"created": at, "prompt": "hi", "usage": {"prompt_tokens": i, "completion_tokens": o, "prompt_tokens_details": {"cached_tokens": 7}}}),
        |at, i, o| json!({"created_at": at, "output": [{"text": "hi"}], "usage": {"input_tokens": i, "output_tokens": o}}),
        |at, i, o| json!({"custom_id": "a", "response": {"body": {"created": at, "usage": {"prompt_tokens": i, "completion_tokens": o}}}}),
    ];
    for shape in shapes {
        let [a, b] = [shape(1_767_607_200, 10, 1), shape(1_767_607_202, 20, 2)];
        for text in [format!("{a}\n{b}\n"), format!("{a:#}\n{b:#}\n"), format!("[{a}, {b}]")] {
            assert_eq!(
                read_with(&text, None).expect(&text),
                (vec![(0.0, 10, 1), (2.0, 20, 2)], String::new())
            );
        }
    }
}

#[test]
fn a_log_that_lacks_some_of_its_pages_gets_a_note() {
    let data = |second: u32| json!([{"startTime": format!("2026-01-05T10:00:0{second}Z"), "prompt_tokens": 5, "completion_tokens": 5}]);
    let page =
        |page: u32| json!({"data": data(page), "total": 4, "page": page, "page_size": 1, "total_pages": 4});
    let pages = |numbers: &[u32], between: &str| {
        numbers.iter().map(|number| page(*number).to_string()).collect::<Vec<_>>().join(between)
    };
    for (text, requests, note) in [
        (pages(&[1], ""), 1, "only 1 of the log's 4 pages"),
        (format!("{:#}\n", page(1)), 1, "only 1 of the log's 4 pages"),
        (pages(&[1, 2, 4], "\n"), 3, "only 3 of the log's 4 pages"),
        (format!("[{}]", pages(&[3, 4], ",")), 2, "only 2 of the log's 4 pages"),
        (json!({"total": 9, "data": data(1)}).to_string(), 1, "only 1 of the log's 9 rows"),
        (json!({"data": data(1), "has_more": true}).to_string(), 1, "only the log's first pages"),
        (pages(&[1, 2, 3, 4], "\n"), 4, ""),
        (pages(&[4, 3, 2, 1], ""), 4, ""),
    ] {
        let (rows, notes) = read_with(&text, None).expect(&text);
        assert!(
            rows.len() == requests && notes.contains(note) && notes.is_empty() == note.is_empty(),
            "{text}: {notes}"
        );
    }
}

#[test]
fn a_load_starts_at_its_earliest_row_however_the_time_is_spelt() {
    use start::Dating::{Ambiguous, Exact, NoDate, NoZone};
    let paris = Options { zone: TimeZone::get("Europe/Paris").ok(), ..Options::default() };
    let (plain, days) =
        (Options::default(), Options { time_unit: Some(TimeUnit::Days), ..Options::default() });
    for (times, options, start, dating) in [
        (["2027-11-26 09:00:00", "2027-11-26 09:01:00"], &plain, "2027-11-26T09:00:00Z", NoZone),
        (["2027-11-26 09:01:00", "2027-11-26 09:00:00"], &paris, "2027-11-26T08:00:00Z", Exact),
        (["2027-11-26T09:00:00-05:00", "2027-11-26T14:01:00Z"], &paris, "2027-11-26T14:00:00Z", Exact),
        (["1827219600000", "1827219660000"], &paris, "2027-11-26T09:00:00Z", Exact),
        (["46717.375", "46717.5"], &days, "2027-11-26T09:00:00Z", NoZone),
        (["05.01.2026 09:00:00", "06.01.2026 09:00:00"], &paris, "2026-01-05T08:00:00Z", Exact),
        (["05.01.2026 09:00:00", "05.01.2026 10:00:00"], &plain, "2024-01-01T00:00:00Z", Ambiguous),
        (["09:00:00", "09:01:00"], &paris, "2024-01-01T08:00:00Z", NoDate),
        (["500", "560"], &plain, "2024-01-01T00:00:00Z", NoDate),
    ] {
        let expected = Start { time: start.parse().unwrap(), dating };
        let table =
            |header: &str, cells: &str| format!("{header}\n{},{cells}\n{},{cells}\n", times[0], times[1]);
        let trace = read(table("time,prompt,output", "1,1").as_bytes(), options.clone()).unwrap();
        let curve =
            Rates::read(table("Time,rate", "1").as_bytes(), options).unwrap().into_curve(1.0).unwrap();
        assert_eq!([trace.start, curve.start], [expected; 2], "{times:?}");
    }
    let reply =
        r#"{"data": {"result": [{"values": [[1827219540, "NaN"], [1827219600, "1"], [1827219660, "1"]]}]}}"#;
    let curve = Rates::read(reply.as_bytes(), &plain).unwrap().into_curve(1.0).unwrap();
    assert_eq!(curve.start, Start::exact("2027-11-26T09:00:00Z".parse().unwrap()));
}

#[test]
fn a_request_counts_once_whatever_its_pages_and_chunks_and_an_embedding_has_no_output() {
    let row = |id: &str, at: u32, more: &str| format!(r#"{{"id":"{id}","created":{at},{more}}}"#);
    let usage = |output: u32| format!(r#""usage":{{"prompt_tokens":9,"completion_tokens":{output}}}"#);
    let chunk = |choices: &str, usage: &str| {
        row("a", 0, &format!(r#""object":"chat.completion.chunk","choices":[{choices}],{usage}"#))
    };
    let (open, ended) = (r#"{"finish_reason":null}"#, r#"{"finish_reason":"stop"}"#);
    let page = |rows: &[String]| format!(r#"{{"data":[{}]}}"#, rows.join(","));
    let [first, second] = [row("a", 0, &usage(3)), row("a", 1, &usage(0))];
    let embedding = row("b", 1, r#""data":[{"index":0}],"usage":{"prompt_tokens":9,"total_tokens":9}"#);
    for (lines, repeats) in [
        (vec![chunk(open, &usage(1)), chunk(ended, &usage(3)), chunk("", &usage(3)), second.clone()], 2),
        (vec![chunk(ended, r#""usage":null"#), chunk("", &usage(3)), second.clone()], 1),
        (vec![page(std::slice::from_ref(&first)), page(&[first.clone(), second])], 1),
        (vec![first, embedding], 0),
    ] {
        let trace = read(lines.join("\n").as_bytes(), Options::default()).unwrap();
        let outputs: Vec<_> = trace.traffic.to_vec().iter().map(|request| request.output).collect();
        assert_eq!(outputs, [3, 0], "{lines:?}");
        let says = |note: &String| note.starts_with(&format!("Left out: {repeats} row"));
        assert_eq!(trace.notes.iter().any(says), repeats > 0, "{:?}", trace.notes);
    }
}
