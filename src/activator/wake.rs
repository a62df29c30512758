//! Which requests ask for the model, and so are held and wake it.

use std::str::FromStr;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Uri, header};

/// The last segment of a path that monitors poll.
const PROBES: [&str; 13] = [
    "health",
    "healthz",
    "healthcheck",
    "health_generate",
    "live",
    "livez",
    "liveness",
    "ready",
    "readyz",
    "readiness",
    "ping",
    "metrics",
    "loads",
];
/// The extensions of a web site's files. A list is needed because a model's name may hold a dot too.
const FILES: [&str; 22] = [
    "asp", "aspx", "bak", "cgi", "css", "env", "gif", "htm", "html", "ico", "jpg", "js", "json", "jsp",
    "php", "png", "sql", "svg", "txt", "xml", "yml", "zip",
];
/// Parts of the paths that serve or describe a model, such as SGLang's `/get_model_info`.
const MODEL_WORDS: [&str; 8] =
    ["model", "generate", "predict", "infer", "chat", "completion", "embed", "responses"];

/// A path that never wakes the model, and what to answer there while the upstream is down.
#[derive(Clone, Debug)]
pub struct NoWake {
    path: String,
    stand_in: Option<Bytes>,
}

impl FromStr for NoWake {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (path, stand_in) =
            text.split_once('=').map_or((text, None), |(path, body)| (path, Some(body.to_owned().into())));
        path.starts_with('/')
            .then(|| Self { path: path.to_owned(), stand_in })
            .ok_or("write a path such as /v1/models, or /health=ok")
    }
}

/// What becomes of a request while the model has no pod.
#[derive(Clone, Debug, PartialEq)]
pub enum WhileAsleep {
    Wake,
    Refuse,
    Answer(Bytes),
    /// A browser asks whether it may send a request that would wake the model. A refusal would stop that request.
    AllowPreflight(HeaderMap),
}

/// The user's exceptions, which come before the built-in rule.
pub struct WakeRules {
    pub no_wake: Vec<NoWake>,
    /// Every request whose path begins with one of these wakes the model.
    pub wake: Vec<String>,
}

impl WakeRules {
    pub fn apply<B>(&self, request: &Request<B>) -> WhileAsleep {
        let (uri, headers) = (request.uri(), request.headers());
        let names_it = |entry: &&NoWake| entry.path.trim_end_matches('/') == uri.path().trim_end_matches('/');
        if let Some(entry) = self.no_wake.iter().find(names_it) {
            return entry.stand_in.clone().map_or(WhileAsleep::Refuse, WhileAsleep::Answer);
        }
        if self.wake.iter().any(|prefix| uri.path().starts_with(prefix))
            || asks_for_the_model(request.method(), uri, headers)
        {
            return WhileAsleep::Wake;
        }
        let allowed = (request.method() == Method::OPTIONS).then(|| preflight_reply(uri, headers));
        allowed.flatten().map_or(WhileAsleep::Refuse, WhileAsleep::AllowPreflight)
    }
}

/// Engines take work by POST on paths of their own choice, so a write asks for the model unless its path shows
/// otherwise. Most reads come from browsers, monitors and scanners, so a read must show that it does.
fn asks_for_the_model(method: &Method, uri: &Uri, headers: &HeaderMap) -> bool {
    let path = uri.path().trim_end_matches('/');
    let last = path.rsplit('/').next().unwrap_or_default();
    let is_among = |list: &[&str], word: &str| list.iter().any(|entry| entry.eq_ignore_ascii_case(word));
    let is_file = path.contains("/.")
        || path.starts_with("/cgi-bin/")
        || last.rsplit_once('.').is_some_and(|(_, extension)| is_among(&FILES, extension));
    if is_file || is_among(&PROBES, last) {
        return false;
    }
    match *method {
        Method::POST | Method::PUT | Method::PATCH | Method::DELETE => true,
        Method::GET => {
            let is_versioned =
                path.strip_prefix("/v").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
            let is_probe = headers
                .get(header::USER_AGENT)
                .is_some_and(|agent| agent.as_bytes().starts_with(b"kube-probe/"));
            !is_probe && (is_versioned || MODEL_WORDS.iter().any(|word| path.contains(word)))
        }
        _ => false,
    }
}

/// It allows no cookies, and the browser may not remember it. The engine's own reply to the request that follows
/// still decides whether the page may read that reply.
fn preflight_reply(uri: &Uri, headers: &HeaderMap) -> Option<HeaderMap> {
    let (origin, method) =
        (headers.get(header::ORIGIN)?, headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?);
    if !asks_for_the_model(&Method::from_bytes(method.as_bytes()).ok()?, uri, headers) {
        return None;
    }
    let mut reply = HeaderMap::from_iter([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone()),
        (header::ACCESS_CONTROL_ALLOW_METHODS, method.clone()),
        (header::ACCESS_CONTROL_MAX_AGE, 0.into()),
    ]);
    for names in headers.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        reply.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUILT_IN: WakeRules = WakeRules { no_wake: Vec::new(), wake: Vec::new() };

    fn request(line: &str, headers: &[(&str, &str)]) -> Request<()> {
        let (method, uri) = line.split_once(' ').unwrap();
        let builder = Request::builder().method(method).uri(uri);
        headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, *value)).body(()).unwrap()
    }

    #[test]
    fn requests_for_the_model_wake_it() {
        for line in [
            "POST /v1/chat/completions",
            "POST /",
            "POST /invocations",
            "POST /a/path/of/my/own",
            "POST /v1/models/llama-3.1:predict",
            "POST /v2/models/qwen2.5/infer",
            "PUT /generate",
            "DELETE /v1/responses/resp_1",
            "GET /v1/models",
            "GET /v1/responses/resp_1?stream=true",
            "GET /openai/v1/models",
            "GET /get_model_info",
            "GET /generate?prompt=a.txt",
        ] {
            assert_eq!(BUILT_IN.apply(&request(line, &[])), WhileAsleep::Wake, "{line}");
        }
    }

    #[test]
    fn browsers_monitors_and_scanners_do_not() {
        for line in [
            "GET /favicon.ico",
            "GET /robots.txt",
            "GET /apple-touch-icon.png",
            "GET /",
            "GET /?utm_source=a",
            "GET /docs",
            "GET /version",
            "GET /admin/login",
            "GET /api/v1/pods",
            "GET /v1/.env",
            "GET /.well-known/security.txt",
            "GET /healthz",
            "GET /health/",
            "GET /health_generate",
            "GET /v2/models/qwen/ready",
            "POST /ping",
            "POST /xmlrpc.PHP",
            "POST /cgi-bin/luci",
            "HEAD /v1/models",
            "OPTIONS /v1/completions",
            "PROPFIND /",
        ] {
            assert_eq!(BUILT_IN.apply(&request(line, &[])), WhileAsleep::Refuse, "{line}");
        }
        let probe = request("GET /v1/models", &[("user-agent", "kube-probe/1.34")]);
        assert_eq!(BUILT_IN.apply(&probe), WhileAsleep::Refuse);
    }

    #[test]
    fn a_preflight_is_allowed_only_for_a_request_that_would_wake_the_model() {
        let asking = [("origin", "https://app.example"), ("access-control-request-method", "POST")];
        let allowed = BUILT_IN.apply(&request("OPTIONS /v1/completions", &asking));
        assert!(matches!(allowed, WhileAsleep::AllowPreflight(_)));
        assert_eq!(BUILT_IN.apply(&request("OPTIONS /index.php", &asking)), WhileAsleep::Refuse);
    }

    #[test]
    fn no_wake_comes_before_wake_and_that_before_the_built_in_rule() {
        let no_wake = ["/ui/status=up", "/v1/models"].map(|entry| entry.parse().unwrap()).into();
        let rules = WakeRules { no_wake, wake: vec!["/ui".into()] };
        for (line, expected) in [
            ("GET /ui/status", WhileAsleep::Answer("up".into())),
            ("GET /v1/models?all", WhileAsleep::Refuse),
            ("GET /v1/models/", WhileAsleep::Refuse),
            ("HEAD /ui/index.html", WhileAsleep::Wake),
            ("GET /index.html", WhileAsleep::Refuse),
        ] {
            assert_eq!(rules.apply(&request(line, &[])), expected, "{line}");
        }
    }
}
