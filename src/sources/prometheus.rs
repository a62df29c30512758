//! An instant query against Prometheus, or anything that speaks its HTTP API.

use serde_json::Value;
use url::Url;

use super::Failure;
use super::http::{Http, Link, Request, Terms, success};
use crate::metrics::{Absence, Query};
use crate::text::clip;

const ERROR_KINDS: [&str; 6] = ["bad_data", "execution", "timeout", "canceled", "unavailable", "internal"];

pub fn url(mut url: Url, query: &Query) -> Url {
    url.query_pairs_mut().append_pair("query", &query.name);
    url
}

pub struct Answer {
    pub total: f64,
    /// Why series may have been left out. Thanos and remote read report a store that did not answer
    /// as a warning, and VictoriaMetrics with `isPartial`.
    pub doubt: Option<String>,
}

pub async fn read(http: &Http, link: &mut Link, terms: &Terms, query: &Query) -> Result<Answer, Failure> {
    let (head, body) =
        http.reply(link, terms, Request::get("application/json"), http.timeout_of(terms)).await?;
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    if reply["status"] != "error" {
        success(&head)?;
    }
    answer(&reply, query)
}

fn answer(reply: &Value, query: &Query) -> Result<Answer, Failure> {
    if reply["status"] == "error" {
        let kind = ERROR_KINDS.into_iter().find(|kind| reply["errorType"] == *kind).unwrap_or("error");
        return Err(Failure::Query { kind, detail: clip(reply["error"].as_str().unwrap_or_default(), 300) });
    }
    let malformed = Failure::Malformed("a Prometheus vector or scalar");
    let number = |sample: &Value| {
        let value = sample[1].as_str().and_then(|text| text.parse().ok()).ok_or(malformed.clone())?;
        Ok::<_, Failure>(Absence::check(value)?)
    };
    let result = &reply["data"]["result"];
    let total = match (reply["data"]["resultType"].as_str(), result.as_array()) {
        (Some("scalar"), _) => number(result)?,
        (Some("vector"), Some(series)) => {
            let chosen = |one: &&Value| {
                query
                    .match_labels
                    .iter()
                    .all(|(key, value)| one["metric"][key].as_str().unwrap_or("") == value)
            };
            let values = series
                .iter()
                .filter(chosen)
                .map(|one| number(&one["value"]))
                .collect::<Result<Vec<_>, _>>()?;
            let total = query.aggregation.unwrap_or_default().of(values);
            Absence::check(total.or(query.absent_is_zero.then_some(0.0)).ok_or(Failure::EmptyResult)?)?
        }
        _ => return Err(malformed),
    };
    let mut warnings = reply["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    // Prometheus 2 lists remarks on a query's style among its warnings.
    let warning = warnings.find(|text| !text.starts_with("PromQL info"));
    let marked = (reply["isPartial"] == true).then_some("the server marked the result as partial");
    Ok(Answer { total, doubt: warning.or(marked).map(|text| clip(text, 300)) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn total(kind: &str, result: Value) -> Result<f64, Failure> {
        let reply = json!({"status": "success", "data": {"resultType": kind, "result": result}});
        answer(&reply, &Query::named("q")).map(|answer| answer.total)
    }

    #[test]
    fn a_vector_is_summed_and_an_empty_one_is_missing() {
        assert_eq!(total("vector", json!([{"value": [1, "2"]}, {"value": [1, "3.5"]}])), Ok(5.5));
        assert_eq!(total("scalar", json!([1, "7"])), Ok(7.0));
        assert_eq!(total("vector", json!([])), Err(Failure::EmptyResult));
        assert_eq!(total("vector", json!([{"value": [1, "NaN"]}])), Err(Absence::NotANumber.into()));
        assert!(matches!(total("matrix", json!([{"values": []}])), Err(Failure::Malformed(_))));
    }

    #[test]
    fn a_result_with_a_warning_or_marked_as_partial_is_in_doubt() {
        for (field, value, in_doubt) in [
            ("isPartial", json!(true), true),
            ("isPartial", json!(false), false),
            ("warnings", json!(["a store did not answer"]), true),
            ("warnings", json!(["PromQL info: metric might not be a counter"]), false),
        ] {
            let reply = json!({"status": "success", field: value, "data": {"resultType": "scalar", "result": [1, "7"]}});
            assert_eq!(answer(&reply, &Query::named("q")).unwrap().doubt.is_some(), in_doubt, "{reply}");
        }
    }

    #[test]
    fn the_servers_words_stay_out_of_the_message() {
        let reply = json!({"status": "error", "errorType": "hunter2", "error": "hunter2"});
        let failure = answer(&reply, &Query::named("q")).err().unwrap();
        assert!(!failure.to_string().contains("hunter2"));
        assert_eq!(failure.detail(), Some("hunter2"));
    }
}
